import bz2
import csv
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from corefit.errors import CorefitError, CorefitWarning
from corefit.io.formats import text as chunks
from corefit.io.table import Table

CLEAN = "n,cost,city,y\n3,1520.5,Oslo,no\n4,-0.25,Bern,yes\n7,12,Oslo,no\n9,8.75,Köln,yes\n"
SEMICOLONS = CLEAN.replace(",", ";")
FORMS = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("no\n", 'no\n\n   \n,,,\n"","","",""\n'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("no\n", "no,\n").replace("yes\n", "yes,\n"),
    "one trailing separator": CLEAN.replace("no\n", "no,,\n", 1),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   ").replace("\n4", "\n  4"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",", ", ").replace("Oslo", '"Oslo"'),
    "title": "Costs by city,,,\nMade in May\n,,,\n" + CLEAN,
    "comment": "# costs, by city\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "decimal comma": SEMICOLONS.replace(".", ","),
    "decimal comma and thousands": SEMICOLONS.replace(".", ",").replace("1520", "1.520"),
    "thousands": CLEAN.replace("1520.5", '"1,520.5"'),
    "thousands with a space": CLEAN.replace("1520", "1\u202f520"),
    "minus sign": CLEAN.replace("-", "−"),
    "accounts": CLEAN.replace("-0.25", "($0.25)").replace("12", "$12"),
    "percent": CLEAN.replace("-0.25", "-25%"),
}


def assert_clean(rows):
    assert rows["n"] == [3, 4, 7, 9]
    assert rows["cost"] == [1520.5, -0.25, 12, 8.75]
    assert rows["city"] == ["Oslo", "Bern", "Oslo", "Köln"]
    assert rows.target == ["no", "yes", "no", "yes"]
    assert rows.positions == [0, 1, 2, 3]
    assert rows.spec.left_out == {"y": "used by the target"}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "FIRST_CHUNK", 500)
    monkeypatch.setattr(chunks, "CHUNK", 700)


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(read, write, form):
    assert_clean(read(write(FORMS[form]), "y"))


def test_a_row_of_units_is_skipped_with_a_warning(read, write):
    with pytest.warns(CorefitWarning, match="line 2.*units"):
        assert_clean(read(write(CLEAN.replace("y\n", "y\n-,EUR,,\n", 1)), "y"))


def test_a_total_is_pointed_out(read, write):
    with pytest.warns(CorefitWarning, match="total"):
        read(write("city,n,y\nOslo,1,0\nBern,2,1\nTotal,3,1\n"), "y")


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("README.txt", "notes")
        archive.writestr("rows.csv", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, zipped, lambda data: pa.compress(data, "zstd", asbytes=True)]
)
def test_compressed_whole_and_cut_short(read, write, pack):
    packed = pack(CLEAN.encode())
    assert_clean(read(write(packed), "y"))
    with pytest.raises(CorefitError, match="cannot be read"):
        read(write(packed[:-12]), "y")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings_are_named_not_guessed(read, write, encoding):
    path = write(CLEAN.encode(encoding))
    with pytest.raises(CorefitError, match="--encoding"):
        read(path, "y")
    assert_clean(read(Table(path, encoding=encoding), "y"))


def test_options_override_inference(read, write):
    path = write("a:b:c:d\n1:2:3:4\n" + CLEAN.replace(",", ":"))
    assert_clean(read(Table(path, sep=":", skip_rows=2), "y"))


def test_without_a_header(read, write):
    path = write(CLEAN.split("\n", 1)[1])
    assert read(path, "column3")["column0"] == [3, 4, 7, 9]
    assert_clean(read(Table(path, names=["n", "cost", "city", "y"]), "y"))
    with pytest.raises(CorefitError, match=r"2 names.*4 columns"):
        read(Table(path, names=["a", "b"]), "b")


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,2021"])
def test_a_header_of_numbers(read, write, header):
    assert read(write(f"{header}\n5,6,7\n8,9,3\n")).spec.numeric == tuple(header.split(","))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("state,2022", lambda row: f"s{row % 3},{row - 3.25}"),
        ("country,1990,2005", lambda row: f"c{row},{10**6 + row},{row}"),
        ("age,2022,2010", lambda row: f"{row},{1500 + 90 * row},{2000 + row}"),
    ],
)
def test_a_header_with_years(read, write, header, cells):
    path = write("\n".join([header, *map(cells, range(12))]))
    with warnings.catch_warnings(action="error"):
        rows = read(Table(path, features=header.split(",")))
    assert rows.positions == list(range(12))


@pytest.mark.parametrize("cells", [lambda row: f"n{row},{1990 + row}", lambda row: f"s{row % 3},{row or 2022}"])
def test_a_first_row_with_a_year_is_a_row(read, write, cells):
    with warnings.catch_warnings(action="error"):
        assert len(read(write("\n".join(map(cells, range(12)))))["column1"]) == 12


def test_a_first_line_that_may_be_either_is_asked_about(read, write):
    path = write("\n".join(["town,2022", *(f"t{row % 4},{900 + 700 * row}" for row in range(12))]))
    with pytest.warns(CorefitWarning, match="is line 1 a header.*skip_rows=1"):
        assert len(read(path)["column1"]) == 13
    with warnings.catch_warnings(action="error"):
        assert len(read(Table(path, names=["town", "people"]))["people"]) == 13
        assert len(read(Table(path, names=["town", "people"], skip_rows=1))["people"]) == 12


def test_new_rows_without_a_header_are_told_to_give_names_again(read, write):
    path = write("1.5,3\n2.5,4\n")
    with pytest.raises(CorefitError, match=r"no column 'size'.*no header.*names= \(--names\), each time"):
        read(path, spec=read(Table(path, names=["size", "price"]), "price").spec)


def test_an_ambiguous_comma_needs_the_option(read, write):
    path = write("a;y\n1,234;0\n5,678;1\n")
    with pytest.raises(CorefitError, match=r"'1,234'.*--decimal"):
        read(path, "y")
    assert read(Table(path, decimal=","), "y")["a"] == [1.234, 5.678]
    assert read(Table(path, decimal="."), "y")["a"] == [1234, 5678]


def test_a_point_among_decimal_commas_is_refused(read, write):
    with pytest.raises(CorefitError, match=r"row 3: '2\.5'"):
        read(write("a;y\n1,5;0\n3,25;1\n2.5;1\n"), "y")


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "NaN", "null", "?", " ? "])
def test_missing_cells(read, write, marker):
    rows = read(write(CLEAN.replace("12,Oslo", f"{marker},{marker}")), "y")
    np.testing.assert_array_equal(rows["cost"], [1520.5, -0.25, np.nan, 8.75])
    assert rows["city"][2] == "(missing)"


def test_a_missing_cell_in_a_file_of_one_column(read, write):
    np.testing.assert_array_equal(read(write('a\n1\n""\n3\n\n'))["a"], [1, np.nan, 3])


def test_own_missing_markers_travel_with_the_spec(read, write):
    path = write("a,land,y\n-999,NA,0\n2,-,1\nNA,DE,1\n4,DE,0\n")
    for rows in (first := read(Table(path, na=["-999", "-"]), "y"), read(path, spec=first.spec)):
        np.testing.assert_array_equal(rows["a"], [np.nan, 2, np.nan, 4])
        assert rows["land"] == ["NA", "(missing)", "DE", "DE"]


@pytest.mark.parametrize("keeps", [True, False])
def test_a_dirty_cell_far_down(read, write, keeps):
    path = write("a,y\n" + "1.5,0\n" * 200_000 + "#DIV/0!,1\n2,1\n")
    with pytest.raises(CorefitError, match=r"rows.csv, column 'a', row 200,001: '#DIV/0!'"):
        read(path, "y", spool=keeps)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,y\n", "no rows"),
        ("a,a,y\n1,2,3\n", "2 columns named 'a'"),
        (CLEAN + "5,6\n", "row 5 has 2 cells where 4"),
        (CLEAN + "5,6,Oslo,no,extra\n", "row 5 has 5 cells where 4"),
        (CLEAN + '5,6,"Oslo,no\n6,7,Bern,no\n', "never closes"),
    ],
)
def test_refusals(read, write, text, message):
    with pytest.raises(CorefitError, match=message):
        read(write(text), "y")


def test_quoted_line_ends_across_chunks(read, write, small_chunks):
    notes = [["one\ntwo\nthree", 'a "b", c', "plain"][row % 3] for row in range(600)]
    text = io.StringIO()
    csv.writer(text).writerows([("a", "note"), *enumerate(notes)])
    rows = read(write(text.getvalue()), "a")
    assert rows["note"] == notes
    assert rows.target == list(range(600))


def test_a_quote_inside_a_cell_is_text(read, write, small_chunks):
    assert read(write("size,y\n" + '5" disk,1\n' * 301), "y")["size"] == ['5" disk'] * 301


def test_spooled_and_lazy_parts_agree_and_pickle(read, write, small_chunks, monkeypatch, tmp_path):
    monkeypatch.setattr("corefit.io.budget.DEFAULT_MEMORY", 2000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    table = Table(write("a,y\n" + "".join(f"{row}.5,{row % 2}\n" for row in range(900))), where="a > 100")
    spooled, lazy = read(table, "y"), read(table, "y", spool=False)
    assert len(spooled.reading.partitions) > len(lazy.reading.partitions) == 1
    for rows in (spooled, lazy):
        assert rows.positions == list(range(100, 900))
        parts = pickle.loads(pickle.dumps(rows.reading.partitions))
        again = np.concatenate([np.asarray(batch.numbers)[:, 0] for part in parts for batch in part.batches()])
        assert rows["a"] == again.tolist() == [row + 0.5 for row in range(100, 900)]
    assert list(tmp_path.glob("corefit-*"))
    del spooled
    assert not list(tmp_path.glob("corefit-*"))


@pytest.mark.parametrize("keeps", [True, False])
def test_standard_input(read, monkeypatch, keeps):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(gzip.compress(CLEAN.encode())))))
    rows = read("-", "y", spool=keeps)
    assert_clean(rows)
    assert (rows.reading.sources, rows.reading.once) == (("stdin",), not keeps)
    if not keeps:
        with pytest.raises(CorefitError, match="only once"):
            list(rows.reading.partitions[0].batches())


def test_heavy_libraries_load_only_when_needed(write):
    script = f"""
import sys, numpy
from corefit.io.opening import Roles, open_rows
def read(*arguments):
    [list(part.batches()) for part in open_rows(*arguments).partitions]
read(numpy.eye(3), Roles(["a", "b", "a"]))
assert "pyarrow" not in sys.modules
read({write(CLEAN)!r}, Roles("y"))
assert not {{"duckdb", "pandas", "polars"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_stray_quotes_do_not_swallow_the_rows_between_them(read, write):
    with pytest.raises(CorefitError, match="runs over several lines"):
        read(write('a,b,y\n1,x,2\n2,"big,3\n3,z,4\n4,"small,5\n5,x,9\n'), "y")


def test_a_blank_line_inside_quotes_stays(read, write):
    rows = read(write('a,b,y\n1,x,2\n\n2,"p\n\n,\nq",3\n,,\n3,x,4\n'), "y")
    assert rows["b"] == ["x", "p\n\n,\nq", "x"]


def test_nul_bytes_are_refused_with_the_encoding_that_reads_them(read, write):
    path = write("a,b\n1.5,2\n2.5,4\n".encode("utf-16-le"))
    with pytest.raises(CorefitError, match=r"holds NUL bytes.*encoding= \(--encoding\)"):
        read(path)
    assert read(Table(path, encoding="utf-16-le"))["a"] == [1.5, 2.5]
