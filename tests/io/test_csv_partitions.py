"""Text that several threads or workers read gives the rows, and the errors, of one reading in order."""

import csv
import gzip
import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corefit import CorefitError, CorefitWarning, Table
from corefit.io.formats import csv as csv_format
from corefit.io.formats import text as chunks


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "FIRST_CHUNK", 50)
    monkeypatch.setattr(chunks, "CHUNK", 300)
    monkeypatch.setattr(csv_format, "PARTITION_CHARACTERS", 700)


def elsewhere(work, items):
    return [pickle.loads(pickle.dumps(work(pickle.loads(pickle.dumps(item))))) for item in items]


WAYS = [{"spread": elsewhere}, {"threads": 1}, {"threads": 3}]
NOTES = ["plain", "Köln €", "two\nlines", 'a "quote"', "x,\n1,2\n3", "long\n" * 90 + "end"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("cp1252", "\r\n")])
def test_quoted_line_breaks_blank_lines_and_a_title(read, write, way, encoding, ending):
    notes, text = np.random.default_rng(0).choice(NOTES, 300, p=[0.19] * 5 + [0.05]).tolist(), io.StringIO()
    text.write(f"A title{ending}")
    writer = csv.writer(text, lineterminator=ending)
    writer.writerow(["x", "note", "y"])
    for row, note in enumerate(notes):
        writer.writerows([[row + 0.5, note, row % 2]] + [[]] * (row % 17 == 0))
    rows = read(Table(write(text.getvalue().encode(encoding)), encoding=encoding, skip_rows=1), "y", **way)
    assert len(rows.reading.partitions) > 5
    assert (rows["x"], rows["note"], rows.positions) == ([row + 0.5 for row in range(300)], notes, list(range(300)))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("line", "message"), [("oops,1", "row 1,901: 'oops'"), ("1.5,1,7", "row 1,901 has 3 cells")])
def test_a_fault_in_a_late_partition_has_its_row(read, write, monkeypatch, way, line, message):
    monkeypatch.setattr("corefit.io.probing.probe_rows", lambda width: 100)
    with pytest.raises(CorefitError, match=message):
        read(write("x,y\n" + "1.5,0\n" * 1900 + line + "\n" + "2.5,1\n" * 500), "y", **way)


def test_a_total_is_noticed_only_at_the_end_of_the_file(read, write, recwarn):
    text = "name,x,y\n" + "Total,1.5,0\n" * 500
    read(write(text + "a,2.5,1\n"), "y", spread=elsewhere)
    assert not recwarn
    with pytest.warns(CorefitWarning, match="looks like a total"):
        read(write(text), "y", spread=elsewhere)


def test_a_compressed_file_is_counted_for_an_array_of_targets(read, write):
    path = write(gzip.compress(b"x\n" + b"1.5\n" * 2000), "rows.csv.gz")
    assert read(path, np.arange(2000.0), spread=elsewhere).target == list(range(2000))
    with pytest.raises(CorefitError, match="1,999 values for 2,000 rows"):
        read(path, np.arange(1999.0), spread=elsewhere)


def test_one_large_row_group_is_read_in_order_by_several_threads(read, tmp_path):
    values = np.arange(200_000) + 0.5
    pq.write_table(pa.table({"x": values, "y": -values}), tmp_path / "rows.parquet", row_group_size=len(values))
    rows = read(tmp_path / "rows.parquet", "y", threads=64)
    assert (rows["x"], rows.target, rows.positions) == (values.tolist(), (-values).tolist(), list(range(len(values))))
