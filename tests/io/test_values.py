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

import corefit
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
    assert read(Table(rows, derive={"first": "emb[1]"}))["first"] == [0.5, 2.5]
    assert read(Table(rows, exclude=["emb"])).spec.numeric == ("x",)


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


def test_leading_zeros_get_a_hint(read):
    with pytest.warns(CorefitWarning, match="'county' is used as a quantity.*'01001'.*categorical="):
        read({"county": ["13001", "01001"] * 3})
    read({"month": ["01", "12"] * 3, "share": ["100", "0.25"] * 3})


def test_codes_in_a_target_or_in_folder_names_are_pointed_out(read, write, tmp_path):
    with pytest.warns(CorefitWarning, match="'y' holds both '3.1' and '3.10'.*categorical="):
        read({"x": np.arange(20) / 7, "y": ["3.1", "3.10"] * 10}, "y")
    write("x\n1.5\n", "parts/shop=007/0.csv"), write("x\n2.5\n", "parts/shop=7/0.csv")
    with pytest.warns(CorefitWarning, match="'shop' holds both '7' and '007'"):
        read(tmp_path / "parts")


def test_long_ids_never_become_one_class():
    rows = {"x": np.arange(12) / 7, "shop": [2**60, 2**60 + 1, 2**61] * 4}
    with pytest.raises(CorefitError, match=r"lose digits.*categorical="):
        corefit.fit(rows, "shop")
    classes = corefit.fit(Table(rows, categorical=["shop"]), "shop").classes
    assert sorted(map(int, classes)) == rows["shop"][:3]


def test_whole_numbers_beyond_64_bits_keep_their_digits(read, write):
    ids, x = [10**22 + 1, 10**22], [0.5, 1.5]
    for data in (write(f"sim,x\n{ids[0]},0.5\n+{ids[1]},1.5\n"), pd.DataFrame({"sim": ids, "x": x})):
        assert read(Table(data, where=f"sim = {10**22}", features=["x"]))["x"] == [1.5]


def test_a_long_marker_of_a_gap_marks_only_itself(read):
    rows = {"user": [2**63 - 1, 2**63 - 2], "x": [0.5, 1.5]}
    assert read(Table(rows, na=[2**63 - 1], where="user IS NOT NULL", features=["x"]))["x"] == [1.5]


def test_every_level_of_an_index_in_a_csv_file_is_left_out(read, tmp_path):
    pd.DataFrame({"x": [0.5, 1.5, 2.5]}, [[0, 0, 1], [4, 5, 4]]).to_csv(tmp_path / "rows.csv")
    for data in (tmp_path / "rows.csv", pd.read_csv(tmp_path / "rows.csv")):
        assert read(data).spec.numeric == ("x",)


def test_a_matrix_in_a_dict_is_a_column_of_lists(read):
    rows = {"emb": np.arange(60.0).reshape(30, 2), "x": np.arange(30) / 7}
    assert read(Table(rows, derive={"second": "emb[2]"}))["second"] == rows["emb"][:, 1].tolist()


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_an_array_of_times_means_what_its_column_means(read, unit):
    spans = np.array([90, 86_400, "NaT"], "m8[s]").astype(f"m8[{unit}]")
    for values, expected in [(spans, [90, 86_400]), (np.datetime64("1970-01-03") + spans, [2 + 90 / 86_400, 3])]:
        rows = {"x": [0.5, 1.5, 2.5], "y": values}
        for found in (read(rows, "y"), read(np.ones((3, 1)), values)):
            np.testing.assert_allclose(found.target, [*expected, np.nan])


def test_a_series_of_lists_is_several_targets(read):
    assert read(np.ones((2, 1)), pd.Series([[1.5, 2], [3, 4]])).target == [[1.5, 2], [3, 4]]
    with pytest.raises(CorefitError, match="a number or a label for each row"):
        read(np.ones((2, 1)), pd.Series([{"a": 1}, {"a": 2}]))


@pytest.mark.parametrize("header", ["class,400,410", "state,202201,202202", "state,2022.1,2022.2"])
def test_a_first_line_that_is_unlike_the_rows_is_asked_about(read, write, header):
    body = "".join(f"{'ab'[at % 2] if 'class' in header else f's{at}'},{at / 7},{at % 5}\n" for at in range(20))
    with pytest.warns(CorefitWarning, match="is line 1 a header"):
        read(write(f"{header}\n{body}"))
    assert len(read(write(body)).positions) == 20


def nested_gaps(gap):
    """Three rows, cut from four, of which the first has a gap inside each nested column."""
    values = [9.0, gap, -3.0, 5.0]
    lists = [[value, 1.0] for value in values]
    columns = {
        "a": pa.array(lists),
        "fixed": pa.array(lists, pa.list_(pa.float32(), 2)),
        "s": [{"k": value, "deep": [value]} for value in values],
        "m": pa.array([[("k", value)] for value in values], pa.map_(pa.string(), pa.float64())),
        "x": [0.5] * 4,
    }
    return Table(pa.table(columns).slice(1), features=["x"])


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("element", ["a[1]", "fixed[1]", "list_extract(a, 1)", "s.k", "s['k']", "s.deep[1]", "m['k']"])
def test_a_missing_element_is_a_gap_like_any_other(read, element, gap):
    rows = nested_gaps(gap)
    with pytest.warns(CorefitWarning, match="gives a value in rows where .* is missing"):
        assert read(rows, f"greatest({element}, 0)").target == [0, 0, 5]
    np.testing.assert_array_equal(read(rows, f"({element} > 0)::INT + 1").target, [np.nan, 1, 2])
    assert read(rows, f"greatest(coalesce({element}, 7), a[2])").target == [7, 1, 5]


def test_an_element_past_the_end_is_a_gap_even_if_its_list_is_tested(read):
    rows = Table(pa.table({"a": [[1], [1, 4]], "x": [0.5, 1.5]}), features=["x"])
    with pytest.warns(CorefitWarning, match=r"CASE WHEN a\[2\] IS NOT NULL"):
        assert read(rows, "CASE WHEN a IS NOT NULL THEN greatest(a[2], 0) END").target == [0, 4]


def test_a_list_can_be_summed_up_and_other_macros_are_refused_as_such(read):
    rows = pa.table({"a": [[1, None, 5], [2, 4]], "x": [0.5, 1.5]})
    found = read(Table(rows, derive={"total": "list_sum(a)", "mean": "list_avg(a)", "last": "list_last(a)"}))
    assert (found["total"], found["mean"], found["last"]) == ([6, 6], [3, 3], [5, 4])
    with pytest.raises(CorefitError, match=r"list_entropy\(\) is a DuckDB macro"):
        read(rows, "list_entropy(a)")


def test_a_year_that_names_a_column_is_not_taken_for_a_number_in_silence(read):
    rows = {"2021": [1.5, 2.5], "2022": [2.0, 4.0], "1": [0.5, 0.25]}
    for target in ("ln(2021)", '"2022" - 2021', "ln(1)"):
        with pytest.warns(CorefitWarning, match="is a number. For the column of that name"):
            read(rows, target)
    assert read(rows, '"2022" - "2021" + 1').target == [1.5, 2.5]


def test_an_embedding_of_half_floats_serves_expressions(read):
    rows = {"emb": np.array([[0.5, 1], [2.5, 3]], np.float16), "x": [0.5, 1.5]}
    assert read(Table(rows, derive={"first": "emb[1]"}))["first"] == [0.5, 2.5]


def test_complex_numbers_are_left_out_with_a_word_and_their_parts_can_be_derived():
    x = np.random.default_rng(0).standard_normal((3, 60))
    rows = pd.DataFrame({"a": x[0], "c": x[1] + 1j * x[2], "y": x[0] + 2 * x[2]})
    with pytest.warns(CorefitWarning, match="left out 'c'"):
        assert corefit.fit(rows, "y").features == ("a",)
    model = corefit.fit(Table(rows, derive={"part": "c.imag"}), "y", alpha=0)
    np.testing.assert_allclose(model.coef, [1, 2])
