"""A valid column of any type, in any role, ends in a result or in a `CorefitError`."""

import datetime as dt
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import corefit
from corefit import CorefitError, Table
from tests.io.arrow_types import TYPES, drawn

pytestmark = pytest.mark.filterwarnings("ignore::corefit.CorefitWarning")
ROWS = 12
NUMBERS = dict(zip("xy", np.random.default_rng(0).normal(size=(2, ROWS)), strict=True))
STEPS = np.arange(ROWS) % 3
PANDAS = {
    "period": pd.period_range("2024-01", periods=3, freq="M")[STEPS],
    "interval": pd.cut(STEPS, 2),
    "sparse": pd.arrays.SparseArray(STEPS),
    "complex": STEPS * 1j,
    "long double": STEPS.astype(np.longdouble),
    "big-endian": STEPS.astype(">f8"),
    "objects": [[1], {"k": 2}, "three"] * 4,
    "huge integers": [10**30 * step for step in STEPS.tolist()],
    "surrogates": pd.Series(["\udcff", "b"] * 6, dtype=object),
    "categorical dates": pd.Categorical([dt.date(2024, 1, 1 + step) for step in STEPS]),
}
POLARS = {
    "enum": pl.Series(["a", "b"] * 6, dtype=pl.Enum(["a", "b"])),
    "int128": pl.Series(STEPS.tolist(), dtype=pl.Int128),
    "list of text": pl.Series([["a"], ["b", "c"]] * 6),
    "struct of categories": pl.Series([{"k": "a"}] * ROWS, dtype=pl.Struct({"k": pl.Categorical})),
    "objects": pl.Series([object()] * ROWS, dtype=pl.Object),
}
EXTREMES = {
    "dates past 9999": pa.array(STEPS * 4_000_000, pa.int32()).view(pa.date32()),
    "timestamps past 9999": pa.array(STEPS * 2**62 // 2).view(pa.timestamp("s")),
    "durations past Python's": pa.array(STEPS * 2**61).view(pa.duration("s")),
    "nanoseconds": pa.array(STEPS).view(pa.time64("ns")),
    "a fixed offset": pa.array(STEPS).view(pa.timestamp("s", "+05:30")),
    "an unknown zone": pa.array(STEPS).view(pa.timestamp("s", "Mars/Olympus")),
    "a negative scale": pa.array(STEPS * 100).cast(pa.decimal128(22, 0)).cast(pa.decimal128(5, -2)),
    "a dictionary of lists": pa.DictionaryArray.from_arrays(STEPS, pa.array([[1], [2], [3]])),
}
FRAMES = {
    **{
        kind: pa.table(NUMBERS | {"a": drawn(pool, ROWS, np.random.default_rng(0))})
        for kind, (_, pool) in TYPES.items()
    },
    **{kind: pa.table(NUMBERS | {"a": column}) for kind, column in EXTREMES.items()},
    **{f"pandas {kind}": pd.DataFrame(NUMBERS | {"a": column}) for kind, column in PANDAS.items()},
    **{f"polars {kind}": pl.DataFrame(NUMBERS | {"a": column}) for kind, column in POLARS.items()},
}


@pytest.fixture(scope="module")
def model():
    return corefit.fit(NUMBERS, "y")


@pytest.mark.parametrize("kind", FRAMES)
def test_no_type_ends_in_a_traceback(read, model, tmp_path, kind):
    rows = FRAMES[kind]
    assert read(rows, "y")["x"] == NUMBERS["x"].tolist()
    filtered = Table(rows, where="a IS NOT NULL OR x > 0", features=["x"])
    uses = [
        lambda: read(Table(rows, features=["a"])),
        lambda: read(Table(rows, categorical=["a"])),
        lambda: read(Table(rows, derive={"v": "a"}, features=["v"])),
        lambda: read(rows, "a"),
        lambda: read(rows, "y", weights="a"),
        lambda: corefit.build(filtered, "y").save(tmp_path / "core.csv"),
        lambda: model.write_predictions(filtered, tmp_path / "kept.parquet", keep=["a"]),
        lambda: corefit.evaluate(model, rows, by="a"),
    ]
    is_primitive = kind.startswith(
        ("integer:int", "integer:uint", "fraction:", "time:", "timestamp:", "date:", "duration:duration")
    )
    for use in uses[: 5 if is_primitive else None]:  # every writer takes those
        with suppress(CorefitError):
            use()


def test_a_structured_array_is_a_table(read, tmp_path):
    records = np.zeros(3, [("x", ">f4"), ("day", "M8[D]"), ("line", "S2"), ("pair", "f8", 2), ("y", "i2")])
    records["x"], records["line"], records["pair"], records["y"] = [1.5, 2, 3], ["a", "b", "a"], [7, 8], [4, 5, 6]
    np.save(tmp_path / "rows.npy", records)
    for data in (records, tmp_path / "rows.npy"):
        rows = read(Table(data, derive={"second": "pair[2]"}), "y")
        assert (rows["x"], rows["line"], rows["second"]) == ([1.5, 2, 3], ["a", "b", "a"], [8, 8, 8])
        assert rows.target == [4, 5, 6] and rows.spec.left_out["day"] == "timestamp"


def test_a_polars_list_is_kept_through_a_filter(model, tmp_path):
    FRAMES["polars list of text"].write_ipc(tmp_path / "rows.arrow")
    model.write_predictions(Table(tmp_path / "rows.arrow", where="x > 0"), tmp_path / "kept.parquet", keep=["a"])
    expected = FRAMES["polars list of text"].filter(pl.col("x") > 0)["a"]
    assert pl.read_parquet(tmp_path / "kept.parquet")["a"].to_list() == expected.to_list()
