import csv
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import corefit
from corefit import CorefitError, CorefitWarning
from corefit.engines.dask import connected, local_cluster
from corefit.models.writing import write_predictions


def cells(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.tsv", "out.parquet"])
def test_a_file_holds_labels_and_probabilities(frame, fitted, tmp_path, name):
    model, path = fitted("sold"), tmp_path / name
    assert model.write_predictions(frame, path, keep=["city"]) == len(frame)
    found = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep="\t" if "tsv" in name else ",")
    assert list(found) == ["city", "prediction", "probability_yes"]
    assert_array_equal(found.city, frame.city)
    assert_array_equal(found.prediction, model.predict(frame))
    assert_allclose(found.probability_yes, model.predict_proba(frame)[:, 1], rtol=1e-12)


@pytest.mark.parametrize(
    ("target", "loss", "columns"),
    [
        ("grade", "multinomial", ["prediction", "probability_3", "probability_4", "probability_5"]),
        ("price > 0", "squared_hinge", ["prediction", "score"]),
        (["price", "claims"], "squared", ["prediction_price", "prediction_claims"]),
    ],
)
def test_the_columns_suit_the_loss_even_for_no_rows(frame, fitted, tmp_path, target, loss, columns):
    model = fitted(target, loss=loss)
    model.write_predictions(frame[:0], tmp_path / "none.csv")
    model.write_predictions(frame, tmp_path / "all.parquet")
    assert cells(tmp_path / "none.csv") == [columns]
    found = pd.read_parquet(tmp_path / "all.parquet")
    assert_array_equal(found.filter(like="prediction").squeeze(), model.predict(frame))


@pytest.mark.parametrize("where", [None, "id > 0"])
def test_kept_cells_are_unchanged_even_if_the_model_reads_them(fitted, tmp_path, where):
    rows = [
        ["007", "01.50", "2", "Bern"],
        ["9223372036854775807", "1e0", "2", "Oslo"],
        ["0x" * (not where) + "8", "-3", "2", "Rome"],
    ]
    (tmp_path / "new.csv").write_text("id,a,b,city\n" + "".join(",".join(row) + "\n" for row in rows))
    data = corefit.Table(tmp_path / "new.csv", where=where)
    fitted("price").write_predictions(data, tmp_path / "out.csv", keep=["id", "a"])
    assert [row[:2] for row in cells(tmp_path / "out.csv")] == [["id", "a"], *(row[:2] for row in rows)]


def test_text_stays_text_in_csv(frame, fitted, tmp_path):
    notes = ["=1+1", 'say "hi", twice', "two\nlines", "@home", None]
    rows = frame[:5].assign(**{"=note": notes, "big": 2**63 - 1})
    fitted("price").write_predictions(rows, tmp_path / "out.csv", keep=["=note", "big"])
    found = cells(tmp_path / "out.csv")
    assert [row[0] for row in found] == ["'=note", "'=1+1", notes[1], notes[2], "'@home", ""]
    assert found[1][1] == str(2**63 - 1)


def test_a_gap_is_never_a_blank_line(frame, fitted, tmp_path, capsys):
    model, holed = fitted("price"), frame[:3].assign(a=[1.0, None, 2.0])
    with pytest.warns(CorefitWarning, match="1 of 3 rows"):
        write_predictions(model._record, holed, None)
    (tmp_path / "shown.csv").write_text(capsys.readouterr().out)
    assert pd.read_csv(tmp_path / "shown.csv").prediction.isna().tolist() == [False, True, False]


def test_a_late_fault_leaves_the_old_file(frame, fitted, tmp_path):
    many = pd.concat([frame] * 120, ignore_index=True)
    many.loc[len(many) - 1, "a"] = np.inf
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(CorefitError, match="row 72,000: inf"):
        fitted("price").write_predictions(many, tmp_path / "out.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


def test_mistakes_are_refused(frame, fitted, tmp_path):
    model, source = fitted("price"), tmp_path / "new.csv"
    frame.assign(prediction=1).to_csv(source, index=False)
    for path, keep, message in [
        (source, [], "would replace the input"),
        (tmp_path / "out.xlsx", [], "End its name with"),
        (tmp_path / "out.csv", ["prediction"], "name of one of the outputs"),
        (tmp_path / "out.csv", ["citty"], "no column 'citty'. Did you mean 'city'"),
    ]:
        with pytest.raises(CorefitError, match=message):
            model.write_predictions(source, path, keep=keep)


def test_inputs_that_differ_in_type_never_change_a_kept_value(frame, fitted, tmp_path):
    frame[:1].assign(id=7).to_parquet(tmp_path / "a.parquet")
    frame[:1].assign(id="007").to_parquet(tmp_path / "b.parquet")
    model, files = fitted("price"), [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    with pytest.raises(CorefitError, match="'id' holds int64 in one input and string in another"):
        model.write_predictions(files, tmp_path / "out.parquet", keep=["id"])
    model.write_predictions(files[::-1], tmp_path / "out.parquet", keep=["id"])
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == ["007", "7"]


def test_memory_does_not_grow_with_the_rows(frame, tmp_path):
    model, block = corefit.fit(frame[["a", "price"]], "price"), pa.record_batch({"a": np.arange(65536.0)})

    def peak(blocks):
        arrow = []

        def stream():
            for _ in range(blocks):
                arrow.append(pa.total_allocated_bytes())
                yield block

        tracemalloc.start()
        reader = pa.RecordBatchReader.from_batches(block.schema, stream())
        assert model.write_predictions(reader, tmp_path / "out.csv", engine="threads:1") == blocks * 65536
        traced = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return traced + max(arrow) - arrow[0]

    assert peak(24) < 1.5 * peak(6)


def test_a_cluster_writes_a_folder_and_evaluates_as_threads_do(frame, fitted, tmp_path):
    model, out = fitted("sold"), tmp_path / "scores"
    for part in range(3):
        frame[200 * part : 200 * part + 200].to_parquet(tmp_path / f"in-{part}.parquet", index=False)
    files = str(tmp_path / "in-*.parquet")
    with local_cluster(1) as cluster, connected(cluster.scheduler_address):
        assert model.write_predictions(files, out, keep=["a"], engine="dask") == 600
        found = pd.concat(map(pd.read_parquet, sorted(out.iterdir())))
        assert_array_equal(found.a, frame.a)
        assert_allclose(found.probability_yes, model.predict_proba(frame)[:, 1])
        model.write_predictions(tmp_path / "in-0.parquet", out, engine="dask")
        assert len(list(out.iterdir())) == 1
        with pytest.raises(CorefitError, match="holds other files"):
            model.write_predictions(frame, tmp_path, engine="dask")
        remote = corefit.evaluate(model, files, by="grade", prove=True, engine="dask")
    local = corefit.evaluate(model, files, by="grade", prove=True)
    assert remote.metrics == pytest.approx(local.metrics)
    assert remote.groups["4"] == pytest.approx(local.groups["4"])
    assert remote.gap_bound == pytest.approx(local.gap_bound, abs=1e-12)
