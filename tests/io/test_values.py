"""Values that are easy to misread without a word: codes, ids, indexes, bytes, old timestamps and gaps."""

import datetime as dt
import warnings
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corefit import CorefitError, CorefitWarning, Table


@pytest.fixture(autouse=True)
def _no_other_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", CorefitWarning)
        yield


def test_distinct_codes_stay_distinct(read, write):
    codes = ["3.1", "3.10", "007", "7", "+7", "1e3", "1000", "-0", "0"]
    path = write("code,y\n" + "".join(f"{code},{code}\n" for code in codes))
    for data in (path, {"code": codes, "y": codes}):
        rows = read(Table(data, categorical=["code", "y"]), "y")
        assert rows["code"] == rows.target == codes


def test_a_number_and_its_plain_text_match_across_files(read, write, tmp_path):
    write("size\n3\n2.5\n", "parts/0.csv"), write("size\n3.0\n2.5\n", "parts/1.csv")
    decimals = pa.array([Decimal("3.00"), Decimal("2.50")])
    for part, values in enumerate([[3.0, 2.5], np.float32([3, 2.5]), ["3", "2.5"], decimals], 2):
        pq.write_table(pa.table({"size": values}), tmp_path / f"parts/{part}.parquet")
    assert read(Table(tmp_path / "parts", categorical=["size"]))["size"] == ["3", "2.5"] * 6


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({}, "categorical="), ({"where": "version > 3", "features": ["x"]}, "VARCHAR")],
)
def test_codes_that_are_read_as_one_number_are_pointed_out(read, options, remedy):
    rows = {"version": ["3.1", "3.10", "3.2"] * 10, "x": np.arange(30) / 7}
    with pytest.warns(CorefitWarning, match=f"both '3.1' and '3.10'.*{remedy}"):
        read(Table(rows, **options))


@pytest.mark.parametrize(
    "where",
    [
        "usr <> 1152921504606846977",
        "usr % 2 = 1",
        "zip = '007'",
        "zip LIKE '0%'",
        "price <= 0.35",
        "shipped - ordered > 2",
        "shipped > '2024-01-03'",
    ],
)
def test_a_filter_on_text_keeps_the_rows_that_duckdb_keeps(read, write, where):
    lines = [
        f"{2**60 + at % 3},{('007', '7', '010')[at % 3]},0.{33 + at},2024-01-01,2024-01-0{1 + at},{at}.5"
        for at in range(6)
    ]
    path = write("\n".join(["usr,zip,price,ordered,shipped,x", *lines]))
    expected = [x for (x,) in duckdb.sql(f"SELECT x::DOUBLE FROM '{path}' WHERE {where}").fetchall()]
    assert 0 < len(expected) < 6 and read(Table(path, where=where, features=["x"]))["x"] == expected


def test_only_the_rows_that_overflow_are_computed_in_double(read):
    rows = {"a": [2**60 + 1, 2**62], "x": [0.5, 1.5]}
    assert read(Table(rows, derive={"v": "a * 4 - 4611686018427387904"}, features=["v"]))["v"] == [4, 3 * 2.0**62]


def test_a_repeated_name_matters_only_if_it_is_used(read, write):
    path = write("polls,x,polls,y\n1,2.5,3,4\n5,6.5,7,8\n")
    table = pa.Table.from_arrays([[1, 5], [2.5, 6.5], [3, 7], [4, 8]], ["polls", "x", "polls", "y"])
    for data in (path, table, table.to_pandas()):
        for options in ({"features": ["x"]}, {"exclude": ["polls"]}):
            assert read(Table(data, **options), "y")["x"] == [2.5, 6.5]
        for options in ({}, {"features": ["x"], "where": "polls > 1"}):
            with pytest.raises(CorefitError, match="2 columns named 'polls'"):
                read(Table(data, **options), "y")


def test_text_stored_as_bytes(read):
    rows = pa.table({"line": [b"a", "é".encode(), None, b"a"], "blob": [b"\xff", b"\xfe", b"\xff", b"a"]})
    derive = {"upper": "upper(line)", "decoded": "decode(line)"}
    found = read(Table(rows, derive=derive, categorical=["blob"]))
    assert found["line"] == found["decoded"] == ["a", "é", "(missing)", "a"] and found["upper"][:2] == ["A", "É"]
    assert found["blob"] == ["\\xff", "\\xfe", "\\xff", "a"]


@pytest.mark.parametrize("name", [None, "row", "__null_dask_index__"])
@pytest.mark.parametrize("form", ["parquet", "feather", "arrow", "reader"])
def test_a_stored_index_is_no_feature(read, tmp_path, name, form):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5]}, pd.Index([7, 3, 7, 3], name=name))
    data = {"arrow": pa.Table.from_pandas(frame), "reader": pa.Table.from_pandas(frame).to_reader()}.get(form)
    if data is None:
        getattr(frame, f"to_{form}")(data := tmp_path / f"rows.{form}")
    assert read(data).spec.numeric == ("x",)


def test_a_named_index_can_be_asked_for(read, tmp_path):
    pd.DataFrame({"x": [0.5, 1.5]}, pd.Index([7, 3], name="age")).to_parquet(tmp_path / "rows.parquet")
    assert read(Table(tmp_path / "rows.parquet", features=["age"]))["age"] == [7, 3]


def test_int96_timestamps_keep_their_year(read, tmp_path):
    ends = pa.table({"ends": [dt.datetime(year, 12, 31) for year in (9999, 2020, 1500)]})
    pq.write_table(ends, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(Table(tmp_path / "spark.parquet", derive={"year": "year(ends)"}))["year"] == [9999, 2020, 1500]


def test_a_list_column_is_left_out_with_a_word(read):
    rows = {"emb": [[0.5, 1.5], [2.5, 3.5]], "x": [1.5, 2.5]}
    with pytest.warns(CorefitWarning, match="left out 'emb' .*Derive numbers"):
        assert read(rows).spec.numeric == ("x",)
    assert read(Table(rows, exclude=["emb"], derive={"first": "emb[1]"}))["first"] == [0.5, 2.5]


GAPS = {"delay": [np.nan, -3.0, 5.0], "x": [0.5, 1.5, 2.5]}


@pytest.mark.parametrize(
    "target",
    ["greatest(delay, 0)", "if(delay > 0, 1, 0)", "CASE WHEN delay > 0 THEN 1 ELSE 0 END", "concat(delay, 'm')"],
)
def test_a_value_made_from_a_missing_one_is_pointed_out(read, target):
    with pytest.warns(CorefitWarning, match="gives a value in rows where 'delay' is missing"):
        read(GAPS, target)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("abs(delay)", [np.nan, 3, 5]),
        ("coalesce(delay, 0)", [0, -3, 5]),
        ("CASE WHEN delay IS NOT NULL THEN greatest(delay, 0) END", [np.nan, 0, 5]),
    ],
)
def test_a_gap_that_is_kept_or_filled_on_purpose_is_not(read, target, expected):
    np.testing.assert_array_equal(read(GAPS, target).target, expected)


def test_whole_numbers_that_are_named_like_a_code_get_a_hint(read):
    many, few = np.arange(60) % 20, np.arange(60) % 3
    for name in ("store_id", "ZipCode", "area code"):
        with pytest.warns(CorefitWarning, match=f"{name!r} is used as a quantity.*categorical="):
            read({name: many})
        read(Table({name: many}, categorical=[name]))
    read({"store_id": few, "code_share": many / 7, "paid": many, "barcodes_scanned": many})


def test_a_name_with_a_hyphen_is_told_to_be_quoted(read):
    rows = {"capital-gain": [0.0, 3.0]}
    with pytest.raises(CorefitError, match='needs double quotes: "capital-gain"'):
        read(Table(rows, derive={"v": "ln(1+capital-gain)"}))
    assert read(Table(rows, derive={"v": 'ln(1+"capital-gain")'}))["v"] == pytest.approx([0, np.log(4)])
