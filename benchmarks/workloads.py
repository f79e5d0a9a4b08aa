"""The inputs and objectives of the speed benchmark."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import synthetic
from benchmarks.options import scaled
from benchmarks.reference import Objective, OneHot
from benchmarks.tables import CASES, frame

TARGETS = {"logistic": synthetic.labels, "poisson": synthetic.counts}
DENSE_WIDTH = 1000  # a wider made-up table is sparse
GROUP_ROWS = 2**18
MODELS = {
    "logistic l2": ("logistic", "l2"),
    "logistic l1": ("logistic", "l1"),
    "Poisson": ("poisson", "l2"),
    "ridge": ("squared", "l2"),
    "lasso": ("squared", "l1"),
    "RLAD": ("absolute", "l1"),
}


@dataclass(frozen=True)
class Workload:
    rows: Any  # a matrix or a frame
    objective: Objective
    path: Path | None = None  # a Parquet file of the rows and a target "y", which every side is given in their place
    has_heats: bool = False  # whether it is large, and its first rows are like the rest

    @property
    def arguments(self) -> tuple[Any, Any]:
        """corefit's data and target."""
        return (self.rows, self.objective.y) if self.path is None else (self.path, "y")

    def read(self) -> Any:
        """The rows as a peer needs them."""
        if self.path is None:
            return self.rows
        if isinstance(self.rows, pd.DataFrame):
            return pd.read_parquet(self.path).drop(columns="y")
        return pl.read_parquet(self.path).drop("y").to_numpy()

    def head(self, count: int) -> "Workload":
        """The first rows, in memory."""
        return Workload(self.rows[:count], self.objective.head(count))


_latest: dict[tuple[Any, ...], Any] = {}


def _shared(make: Callable[..., Any], *arguments: Any) -> Any:
    """Keep the latest input for the next row, and let go of it before another is made: two may not fit."""
    if (key := (make, *arguments)) not in _latest:
        _latest.clear()
        _latest[key] = make(*arguments)
    return _latest[key]


def _count(rows: int) -> str:
    return f"{rows / 1e6:g}M" if rows >= 1e6 else f"{rows:,}"


def _name(rows: int, width: int, dtype: type, correlated: bool) -> str:
    kind = " sparse" if width > DENSE_WIDTH else " float32" if dtype is np.float32 else ""
    return f"{_count(rows)} × {width:,}{kind}{', correlated' if correlated else ''}"


def _matrix(rows: int, width: int, dtype: type, correlated: bool) -> Any:
    if width > DENSE_WIDTH:
        return synthetic.sparse_counts(rows, width)
    return synthetic.heavy_tailed(rows, width, dtype, correlated)


def _made(shape: tuple[int, int, type, bool], model: str, has_heats: bool) -> Workload:
    """Under l1, alpha is a thousandth of the rows, which sets the unused half of the coefficients to 0."""
    x, (plain, _, option) = _shared(_matrix, *shape), model.partition(", ")
    loss, penalty = MODELS[plain]
    alpha = 0.5 if penalty == "l2" else shape[0] / 1000
    weights = synthetic.row_weights(shape[0]) if option == "weights" else None
    objective = Objective(x, TARGETS.get(loss, synthetic.responses)(x), loss, penalty, alpha, weights)
    return Workload(x, objective.standardised() if option == "standardize" else objective, has_heats=has_heats)


def _mixed(count: int, text: bool = False) -> Workload:
    rows, y = _shared(synthetic.mixed_frame, count)
    return Workload(synthetic.as_text(rows) if text else rows, Objective(OneHot(rows), y), has_heats=True)


def _stored(make: Callable[[], Workload], path: Path) -> Workload:
    """Written a row group at a time, so that no second copy of the rows is made."""
    workload = make()

    def group(start: int) -> pa.Table:
        rows, y = (values[start : start + GROUP_ROWS] for values in workload.arguments)
        named = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows).add_prefix("x")
        return pa.Table.from_pandas(named.assign(y=y), preserve_index=False, nthreads=1)

    with pq.ParquetWriter(path, group(0).schema) as writer:
        for start in range(0, len(workload.objective.y), GROUP_ROWS):
            writer.write_table(group(start))
    return replace(workload, path=path)


def _real(name: str, **settings: Any) -> Workload:
    rows, y = _shared(frame, name)
    numbers, text = rows.select_dtypes("number"), rows.select_dtypes(exclude="number")
    rows = pd.concat([numbers.astype(float), text.astype("category")], axis=1)
    loss = settings.pop("loss", CASES[name].loss)
    if loss == "poisson":  # a rate weighted by its exposure has the objective of a count with that exposure
        settings["weights"] = pd.read_csv(CASES[name].path, usecols=["Exposure"])["Exposure"].to_numpy()
        y = y / settings["weights"]
    return Workload(rows, Objective(OneHot(rows), y.astype(float), loss, **settings))


@dataclass(frozen=True)
class Contest:
    """A row of the speed table."""

    input: str
    model: str
    make: Callable[[], Workload]
    is_regular: bool = True  # the others run only when they are asked for, to keep the section short

    @property
    def title(self) -> str:
        return f"{self.input}: {self.model}"


LOGISTIC = "logistic l2"
# A shape, its regular models, and its other models.
MADE = [
    (
        (10**7, 32, np.float64, False),
        [LOGISTIC, f"{LOGISTIC}, weights", f"{LOGISTIC}, standardize"],
        ["logistic l1", "Poisson", "ridge", "lasso"],
    ),
    ((10**7, 32, np.float64, True), [], [LOGISTIC, "lasso"]),
    ((10**7, 32, np.float32, False), [], [LOGISTIC]),
    ((10**7, 32, np.float32, True), [], [LOGISTIC]),
    ((10**6, 256, np.float64, False), [LOGISTIC], []),
    ((10**6, 256, np.float64, True), [], [LOGISTIC]),
    ((10**6, 10_000, np.float64, False), [], [LOGISTIC]),
    ((10**5, 32, np.float64, False), [LOGISTIC], []),
    ((50_000, 30, np.float64, False), [], ["RLAD"]),
    ((10**6, 30, np.float64, False), [], ["RLAD"]),
]
# A table, a model, its settings, and whether it is regular.
REAL = [
    ("flights", LOGISTIC, {}, True),
    ("flights", "logistic l1", {"penalty": "l1", "alpha": 20.0}, True),
    ("flights delay", "ridge", {}, True),
    ("flights delay", "lasso", {"penalty": "l1", "alpha": 1e4}, True),
    ("flights delay", "0.9 quantile", {"loss": "quantile:0.9", "penalty": "l1"}, False),
    ("KDD", LOGISTIC, {}, True),
    ("freMTPL2freq", "Poisson", {}, True),
]


def contests(scale: float, folder: Path) -> Iterator[Contest]:
    """Yield every row whose input is present. `scale` shrinks the made-up inputs, and files are written to `folder`."""
    count, path = scaled(5e6, scale), folder / "rows.parquet"
    yield Contest(f"{_count(count)} frame", LOGISTIC, partial(_mixed, count))
    yield Contest(f"{_count(count)} frame, text", LOGISTIC, partial(_mixed, count, text=True))
    yield Contest(f"{_count(count)} frame, Parquet", LOGISTIC, partial(_stored, partial(_mixed, count), path))
    for (rows, *form), regular, others in MADE:
        shape = (scaled(rows, scale), *form)
        # On a sixteenth of the sparse rows most columns are barely determined, which is another problem.
        has_heats = rows >= 10**6 and form[0] <= DENSE_WIDTH
        for model in regular + others:
            yield Contest(_name(*shape), model, partial(_made, shape, model, has_heats), model in regular)
        if form == [32, np.float32, False]:
            make = partial(_stored, partial(_made, shape, LOGISTIC, True), path)
            yield Contest(f"{_name(*shape)}, Parquet", LOGISTIC, make, False)
    for name, model, settings, is_regular in REAL:
        if CASES[name].path.exists():
            yield Contest(name, model, partial(_real, name, **settings), is_regular)
