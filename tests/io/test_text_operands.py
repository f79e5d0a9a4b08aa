"""Text that looks like numbers, dates or gaps means in an expression what it means to DuckDB."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import corefit
from corefit import CorefitWarning, Table

TEXT = pa.table(
    {
        "a": ["007", "7", "3.10", "3.1", "10", "9"],
        "b": ["7", "7", "3.1", "3.1", "9", "10"],
        "word": ["x", "7", "y", "z", "10", "w"],
        "country": ["NA", "US", "?", "DE", "null", "US"],
        "padded": [" a", " ?", " b", " a", " ?", " b"],
        "x": np.arange(6) + 0.5,
    }
)


@pytest.mark.filterwarnings("ignore:.*as text, in which")
@pytest.mark.parametrize(
    "where",
    [
        "a = b",
        "a IS DISTINCT FROM b",
        "a < b",
        "a < '3'",
        "a BETWEEN '1' AND '5'",
        "b = word",
        "coalesce(a, 'none') = '7'",
        "CASE WHEN x > 2 THEN a ELSE 'other' END = '3.10'",
        "if(x < 2, a, 'other') = '007'",
        "country = 'NA'",
        "country <> 'US'",
        "country LIKE 'N%'",
        "padded <> ' ?'",
        "padded IN (' a', ' ?')",
    ],
)
def test_a_filter_on_stored_text_keeps_the_rows_that_duckdb_keeps(read, where):
    expected = [x for (x,) in duckdb.from_arrow(TEXT).filter(where).project("x").fetchall()]
    assert 0 < len(expected) < 6 and read(Table(TEXT, where=where, features=["x"]))["x"] == expected


def test_a_gap_stays_a_gap_unless_it_is_quoted(read):
    derive = {"is_us": "country = 'US'", "is_namibia": "country = 'NA'"}
    rows = read(Table(TEXT, derive=derive, features=list(derive)))
    assert rows["is_us"][:3] == ["(missing)", "true", "(missing)"]
    assert rows["is_namibia"][:3] == ["true", "false", "(missing)"]
    assert read(Table(TEXT, where="country IS NULL", features=["x"])).positions == [0, 2, 4]
    assert read(Table(TEXT, where="country <> 'US'", na="?", features=["x"])).positions == [0, 3, 4]


def test_numbers_in_the_order_of_text_are_pointed_out(read):
    with pytest.warns(CorefitWarning, match='"b"::DOUBLE'):
        read(Table(TEXT, where="b < '9'", features=["x"]))
    assert read(Table(TEXT, where="b::DOUBLE < '9'", features=["x"])).positions == [0, 1, 2, 3]


def test_in_a_csv_file_only_numbers_with_leading_zeros_are_compared_as_text(read, write):
    path = write("a,b,c,d,x\n007,07,10,9,0.5\n07,07,9,10,1.5\n")
    for where in ("a = b", "c < d", "c > '9'"):
        expected = [x for (x,) in duckdb.sql(f"SELECT x::DOUBLE FROM '{path}' WHERE {where}").fetchall()]
        assert len(expected) == 1 and read(Table(path, where=where, features=["x"]))["x"] == expected


def test_a_saved_model_compares_as_in_training_whatever_the_format(write, tmp_path):
    table = Table(TEXT, derive={"same": "a = b"}, features=["same"])
    corefit.fit(table, [0, 5, 0, 5, 0, 0], loss="squared", alpha=1e-9).save(tmp_path / "model.json")
    predicted = corefit.load(tmp_path / "model.json").predict(write("a,b\n3.10,3.1\n3.1,3.1\n"))
    assert predicted == pytest.approx([0, 5], abs=1e-6)


def test_a_code_that_is_used_only_as_text_need_not_be_a_number(read, write):
    path = write("zip,x\n02134,0.5\n10001,1.5\nK1A 0B1,2.5\n")
    assert read(Table(path, where="zip LIKE '0%' OR zip = 'K1A 0B1'", features=["x"]))["x"] == [0.5, 2.5]


def test_offsets_count_in_a_difference_but_not_in_the_hour(read, write):
    path = write(
        "left_at,came_at\n2024-03-31T01:30:00+01:00,2024-03-31T03:30:00+02:00\n"
        "2024-06-01T10:00:00-04:00,2024-06-01T20:00:00Z\n"
    )
    derive = {"took": "epoch(came_at - left_at)", "hour": "hour(left_at)"}
    rows = read(Table(path, derive=derive))
    assert rows["took"] == [took for (took,) in duckdb.sql(f"SELECT {derive['took']} FROM '{path}'").fetchall()]
    assert rows["took"] == [3600, 6 * 3600] and rows["hour"] == [1, 10]


def test_try_cast_makes_a_gap_of_a_cell_that_is_no_number(read, write):
    path = write("dose,x\n1.5,0.5\n<0.1,1.5\n2,2.5\n")
    rows = read(Table(path, derive={"known": "try_cast(dose AS DOUBLE)"}, features=["known"]))
    np.testing.assert_array_equal(rows["known"], [1.5, np.nan, 2])
