"""Damaged files, wrong files and interrupted writes."""

import csv
import errno
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corefit
from corefit import CorefitError, Stream, Table
from corefit.io.output import as_text
from corefit.models import envelope
from corefit.models.envelope import saved_kind
from corefit.models.storage import _canonical

ROWS = pa.table({"x": [1.0, 2, 4, 8], "@city": ["=1+1", "b", "-b", "b"], "y": [0, 1, 0, 1]})
LOADERS = {"coreset": corefit.load, "model": corefit.load, "stream": Stream.load}


@pytest.fixture(scope="module")
def things():
    core = corefit.build(Table(ROWS, derive={"root": "sqrt(x)"}), "y", seed=0)
    return {"coreset": core, "model": core.fit(), "stream": Stream(seed=0).update(ROWS, "y")}


@pytest.mark.parametrize("kind", LOADERS)
def test_every_cut_and_every_changed_byte_is_refused(kind, things, tmp_path):
    path = tmp_path / "saved"
    things[kind].save(path)
    assert saved_kind(path) == kind
    content = path.read_bytes()
    for at in range(0, len(content) - 1, 23):
        changed = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        for spoilt in (content[:at], changed):
            path.write_bytes(spoilt)
            with pytest.raises(CorefitError, match=r"saved.* (damaged|version)"):
                LOADERS[kind](path)


@pytest.mark.parametrize("kind", LOADERS)
def test_a_newer_version_says_to_upgrade(kind, things, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(envelope, "VERSION", 99)
        things[kind].save(tmp_path / "saved")
    with pytest.raises(CorefitError, match=f"version 99 of the {kind} format.*Upgrade"):
        LOADERS[kind](tmp_path / "saved")


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(kind, fault, things, tmp_path, monkeypatch):
    def fail(descriptor):
        raise fault

    (tmp_path / "saved").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(KeyboardInterrupt if isinstance(fault, KeyboardInterrupt) else CorefitError):
        things[kind].save(tmp_path / "saved")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_wrong_kind_of_file_is_named(things, tmp_path):
    for kind, thing in things.items():
        thing.save(tmp_path / kind)
    things["coreset"].save(tmp_path / "export.csv")
    pq.write_table(pq.read_table(tmp_path / "coreset")[:2].replace_schema_metadata(), tmp_path / "rewritten")
    for reader, name, message in [
        (corefit.load, "stream", "Stream.load"),
        (Stream.load, "coreset", "a saved coreset, where a stream is needed"),
        (Stream().update, "coreset", "a saved coreset, not a table"),
        (lambda path: Stream().update(path, "y"), "export.csv", "without their weights"),
        (lambda path: corefit.build(path, "y"), "export.csv", "_corefit_weight"),
        (corefit.load, "export.csv", "CSV export"),
        (corefit.load, "rewritten", "written again by another tool"),
        (corefit.load, "absent", "There is no file"),
        (things["coreset"].save, "core.json", "saved as .parquet"),
    ]:
        with pytest.raises(CorefitError, match=message):
            reader(tmp_path / name)


def test_a_model_survives_being_reformatted(things, tmp_path):
    path = tmp_path / "model.json"
    things["model"].save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=8).replace(".0,", ","), newline="\r\n")
    np.testing.assert_array_equal(corefit.load(path).coef, things["model"].coef)


@pytest.mark.parametrize(
    "expression",
    [
        "(SELECT length(content) FROM read_text('{0}/private.txt'))",
        "length(read_text('{0}/private.txt'))",
        "x); COPY (SELECT 1) TO '{0}/written.csv'; SELECT (1",
    ],
)
def test_a_loaded_models_expressions_cannot_touch_files(expression, things, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    path = tmp_path / "model.json"
    things["model"].save(path)
    document = json.loads(path.read_text())
    document["recipe"]["derive"]["root"] = expression.format(tmp_path)
    path.write_text(json.dumps(document | {"checksum": envelope.digest(_canonical(json.dumps(document)))}))
    model = corefit.load(path)
    with pytest.raises(CorefitError, match="cannot be used"):
        model.predict(ROWS)
    assert not (tmp_path / "written.csv").exists()


def test_an_export_keeps_text_as_text(things, tmp_path):
    things["coreset"].save(tmp_path / "core.csv")
    with (tmp_path / "core.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["'@city"] for row in rows] == ["'=1+1", "b", "'-b", "b"]
    assert [float(row["_corefit_feature:root"]) for row in rows] == np.sqrt([1, 2, 4, 8]).tolist()


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_only_formulas_are_marked(kind):
    cells = {"=A1": True, " +A1": True, "\tx": True, "@x": True, "-2+3": True, "-2.5": False, "a=b": False, None: False}
    guarded = as_text(pa.table({"text": pa.array(list(cells), kind), "number": [-1] * len(cells)}))
    assert guarded["text"].to_pylist() == [f"'{cell}" if marked else cell for cell, marked in cells.items()]
    assert guarded["number"].to_pylist() == [-1] * len(cells)


@pytest.mark.parametrize("kind", LOADERS)
def test_a_private_file_stays_private(kind, things, tmp_path):
    (tmp_path / "saved").touch(0o600)
    things[kind].save(tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.parametrize("path", [None, "folder/", "a\0b", "a" * 300, "~no-such-user/file"], ids=range(5))
def test_what_cannot_name_a_file_is_refused(kind, path, things, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for action in (things[kind].save, LOADERS[kind]):
        with pytest.raises(CorefitError):
            action(path)
    assert not list(tmp_path.iterdir())


def test_a_column_that_parquet_cannot_hold_is_named(tmp_path):
    with pytest.raises(CorefitError, match="'tags'"):
        Stream().update(ROWS.append_column("tags", pa.array([{}] * 4)), "y").save(tmp_path / "stream.zip")
