"""Tables as columns and codes: the same fit from every form, numbers left in place, and files decoded once."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather
from sklearn.linear_model import LogisticRegression

import corefit
from corefit import plan
from corefit.io.budget import checked_memory
from corefit.io.formats.parquet import ParquetPartition
from corefit.io.opening import Roles, open_rows

ROWS, GROUP = 150_000, 40_000


@pytest.fixture(scope="module")
def frame():
    """The last level of `shop` turns up only late, one is never used, and some cells are missing."""
    random = np.random.default_rng(0)
    codes = random.integers(-1, 3 + (np.arange(ROWS) > 120_000))
    a, b = random.standard_normal(ROWS).astype(np.float32), random.integers(0, 9, ROWS, np.int16)
    shop = pd.Categorical.from_codes(codes, ["p", "q", "r", "s", "unused"])
    return pd.DataFrame({"a": a, "b": b, "shop": shop, "y": random.logistic(size=ROWS) < a + (codes - b) / 4})


@pytest.fixture(scope="module")
def expected(frame):
    levels = np.eye(5)[frame.shop.cat.codes + 1]
    x = np.column_stack([frame.a, frame.b, levels])
    return x, LogisticRegression(C=0.005, solver="newton-cholesky", tol=1e-12).fit(x, frame.y)


def as_text(frame):
    return frame.assign(shop=frame.shop.astype(object))


def parquet(frame, folder):
    frame.to_parquet(folder / "rows.parquet", row_group_size=GROUP)
    return folder / "rows.parquet"


def in_chunks(frame):
    """Each chunk has a dictionary of its own."""
    tables = [pa.table(as_text(frame[start : start + 7001]), None).select(range(4)) for start in range(0, ROWS, 7001)]
    return pa.concat_tables(table.set_column(2, "shop", table["shop"].dictionary_encode()) for table in tables)


FORMS = {
    "categorical": lambda frame, folder: frame,
    "objects": lambda frame, folder: as_text(frame),
    "strings": lambda frame, folder: frame.astype({"shop": "string[pyarrow]", "b": "Int16"}),
    "polars": lambda frame, folder: pl.from_pandas(frame),
    "polars text": lambda frame, folder: pl.from_pandas(frame).with_columns(pl.col("shop").cast(pl.String)),
    "arrow": lambda frame, folder: in_chunks(frame),
    "parquet": parquet,
    "parquet text": lambda frame, folder: parquet(as_text(frame), folder),
    "ipc": lambda frame, folder: feather.write_feather(frame, folder / "rows.arrow") or folder / "rows.arrow",
    "csv": lambda frame, folder: frame.to_csv(folder / "rows.csv", index=False) or folder / "rows.csv",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_scikit_learns_fit_and_predictions(form, frame, expected, tmp_path):
    data, (x, peer) = FORMS[form](frame, tmp_path), expected
    with plan.forced(compiled=True):
        model = corefit.fit(data, "y", alpha=100, tol=1e-12, seed=0)
        chances = model.predict_proba(data)
    by_name = dict(zip(model.features, model.coef, strict=True))
    names = ["a", "b", *(f"shop={level}" for level in ["(missing)", *"pqrs"])]
    assert by_name == pytest.approx(dict(zip(names, peer.coef_[0], strict=True)), abs=1e-5)
    np.testing.assert_allclose(chances, peer.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize("form", ["categorical", "polars text", "parquet text"])
def test_a_coresets_rows_hold_the_cells_and_not_their_codes(form, frame, tmp_path):
    core = corefit.build(FORMS[form](frame, tmp_path), "y", seed=0)
    assert core.rows["shop"].type == pa.string()
    assert core.rows["shop"].to_pylist() == [None if pd.isna(cell) else cell for cell in frame.shop[core.indices]]


def test_a_frames_numbers_and_codes_are_read_where_they_lie(frame):
    whole = frame.assign(shop=frame.shop.fillna("p"))
    for partition in open_rows(whole, Roles("y")).partitions:
        for batch in partition.batches():
            assert all(map(np.shares_memory, batch.numbers.columns, (whole.a.to_numpy(), whole.b.to_numpy())))
            assert np.shares_memory(batch.categories[0].codes, whole.shop.array.codes)


def test_codes_beyond_their_dictionary_are_refused():
    shop = pa.DictionaryArray.from_arrays(pa.array([0, 1, 7] * 20, pa.int8()), pa.array(["p", "q"]), safe=False)
    with pytest.raises(corefit.CorefitError, match="codes that its dictionary lacks"):
        corefit.fit(pa.table({"shop": shop, "y": [0, 1] * 30}), "y")


def test_a_file_is_decoded_once_as_far_as_the_budget_goes(frame, tmp_path, monkeypatch):
    path, decode, reads = parquet(frame, tmp_path), ParquetPartition.batches, []
    monkeypatch.setattr(ParquetPartition, "batches", lambda self: reads.append(self.groups) or decode(self))
    counts, coefficients = {}, []
    for memory in (None, "700kB", 0):
        reads.clear()
        model = corefit.fit(path, "y", memory=memory, seed=0, engine="threads:1")
        counts[memory] = [reads.count(range(group, group + 1)) for group in range(3)]
        coefficients.append(model.coef.tolist())
    assert counts[None] == [1, 1, 1]
    assert counts["700kB"] == [1, 1, model.passes]
    assert counts[0] == [model.passes] * 3
    assert coefficients[0] == coefficients[1] == coefficients[2]


def test_the_command_takes_a_budget(frame, tmp_path):
    frame[:3000].to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-m", "corefit", "fit", tmp_path / "rows.csv", "--target=y", "--json", "--seed=0"]
    plain, spilled, bad = (
        subprocess.run([*command, *more], capture_output=True, text=True)
        for more in ([], ["--memory=0"], ["--memory=lots"])
    )
    assert json.loads(plain.stdout) == json.loads(spilled.stdout)
    assert "--memory" in bad.stderr
    assert bad.returncode == 2


@pytest.mark.parametrize(("written", "size"), [("2GB", 2e9), ("1.5 gib", 1.5 * 2**30), ("300M", 3e8), (4096, 4096)])
def test_sizes_as_people_write_them(written, size):
    assert checked_memory(written) == size


@pytest.mark.parametrize("written", ["-1GB", "2 buckets", "", -1, True, float("nan"), [1]])
def test_what_is_no_size_is_refused(written):
    with pytest.raises(corefit.CorefitError, match="memory="):
        corefit.fit(np.eye(3), [1, 2, 3], memory=written)
