import datetime
import decimal
import gzip
import json
import os
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from corefit.design.arrow import joined
from corefit.design.levels import level_name
from corefit.errors import CorefitError, CorefitWarning
from corefit.io.opening import batch_from_rows
from corefit.io.table import Table

SMALL = pa.table(
    {"a": [1, 2, 3, 4], "b": [0.5, None, 2.0, 4.0], "kind": ["u", "v", None, "u"], "y": [10.0, 20.0, None, 40.0]}
)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ([3, 3.0, "3", " 3.0 ", np.float32(3), np.int8(3), b"3"], "3"),
        ([0.1, np.float32(0.1), "0.1", decimal.Decimal("0.10")], "0.1"),
        ([0, -0.0, "-0.0"], "0"),
        ([100, 100.0, "100"], "100"),
        ([True, np.True_, "TRUE"], "true"),
        ([None, np.nan, " "], "(missing)"),
        ([2**63 + 1, "9223372036854775809"], "9223372036854775809"),
    ],
)
def test_a_level_has_one_name(values, name):
    assert set(map(level_name, values)) == {name}


def test_what_is_left_out_and_why(read):
    count, random = 1200, np.random.default_rng(0)
    day = np.arange(count) % 28 + 1
    table = pa.table(
        {
            "row": random.permutation(count),
            "customer_id": random.choice(10**9, count, replace=False),
            "email": [f"u{row}@example.org" for row in range(count)],
            "income": random.choice(10**6, count, replace=False),
            "seen": [datetime.datetime(2024, 1, int(d)) for d in day],
            "born": [f"{d}/03/1980" for d in day],
            "paid": [f"{d} Mar 2020" for d in day],
            "order_date": 20240100 + day,
            "tags": [[1]] * count,
            "blank": pa.nulls(count),
            "_corefit_index": np.ones(count),
            "hours": day,
            "y": day % 2,
        }
    )
    with pytest.warns(CorefitWarning, match="'blank'.*empty"), pytest.warns(CorefitWarning, match="'tags'"):
        spec = read(table, "y", exposure="hours / 24").spec
    assert (spec.numeric, spec.categorical) == (("income",), ())
    assert spec.left_out == {
        **dict.fromkeys(["row", "customer_id", "email"], "id"),
        **dict.fromkeys(["seen", "born", "paid", "order_date"], "timestamp"),
        "tags": "type list<item: int64>",
        "blank": "empty",
        "hours": "used by the exposure",
        "y": "used by the target",
    }
    json.dumps(asdict(spec))
    named = read(Table(table, features=["row", "seen"]), "y")
    assert named["seen"][0] == (datetime.date(2024, 1, 1) - datetime.date(1970, 1, 1)).days


def test_a_column_that_starts_empty(read):
    table = pa.table({"a": np.zeros(70_001), "late": [None] * 70_000 + ["x"]})
    assert read(table)["late"][-2:] == ["(missing)", "x"]
    with pytest.warns(CorefitWarning), pytest.raises(CorefitError, match=r"'late'.*later it holds 'x'"):
        read(table.to_reader())
    assert read(Table(table.to_reader(), categorical=["late"]))["late"][-1] == "x"


def test_text_that_is_mostly_numbers_is_numbers(read):
    assert read({"a": ["1", " 2.5", "1,000.5"]})["a"] == [1, 2.5, 1000.5]
    dirty = {"a": ["1", "2", "few"]}
    with pytest.raises(CorefitError, match="column 'a', row 3: 'few'"):
        read(dirty)
    assert read(Table(dirty, categorical=["a"]))["a"] == ["1", "2", "few"]


def test_expressions(read):
    derive = {"big": "a * 9223372036854775807", "half": "a / 2", "upper": "half > 1", "a": "-a"}
    rows = read(Table(SMALL, derive=derive, where="half <> 1", exclude=["b"]), "y > 15", weights="half", offset="2")
    assert rows.positions == [0, 2, 3]
    assert rows["big"] == [2.0**63, 3 * 2.0**63, 2.0**65]
    assert rows["a"] == [-1, -3, -4]
    assert rows["upper"] == ["false", "true", "true"]
    np.testing.assert_array_equal(rows.target, [0, np.nan, 1])
    assert (rows.batch.weights.tolist(), rows.batch.offset.tolist()) == ([0.5, 1.5, 2], [2, 2, 2])
    assert rows.spec.target_kind == "boolean"
    assert rows.batch.rows["a"].to_pylist() == [1, 3, 4]


def test_nan_is_missing_in_an_expression(read):
    np.testing.assert_array_equal(read({"a": [1, 2], "y": np.array([np.nan, 20])}, "y > 15").target, [np.nan, 1])


def test_dates_in_text_serve_expressions(read, write):
    path = write("seen,a\n2024-03-01T23:30:00+02:00,1\n2024-12-31,2\n")
    rows = read(Table(path, derive={"month": "month(seen)", "hour": "hour(seen)"}), "a")
    assert (rows["month"], rows["hour"]) == ([3, 12], [23, 0])


def test_a_time_of_day_serves_expressions(read):
    assert read(Table({"at": [datetime.time(7, 30)]}, derive={"hour": 'hour("at")'}))["hour"] == [7]


def test_the_filter_comes_before_derived_columns(read):
    derive = {"small": "CAST(100 * a AS TINYINT)"}
    with pytest.raises(CorefitError, match=r"TINYINT\)', row 2: .*a is 2"):
        read(Table(SMALL, derive=derive))
    assert read(Table(SMALL, derive=derive, where="a < 2"))["small"] == [100]


@pytest.mark.parametrize(
    "expression",
    [
        "(SELECT count(*) FROM read_csv('{path}'))",
        "a FROM read_csv('{path}')",
        "1; COPY (SELECT 1) TO '{path}'",
        "1) FROM range(3) WHERE (true",
        "a, b",
        "a > avg(a)",
        "row_number() OVER ()",
        "a + random()",
        "year(now())",
        "current_setting('threads')",
        "unnest([1, 2])",
        "COLUMNS(*) + 1",
        "b // 2",
        "a +",
        "kind + 1",
    ],
)
def test_an_expression_sees_only_its_own_row(read, write, expression):
    path = write("a\n1\n")
    with pytest.raises(CorefitError, match="cannot be used"):
        read(SMALL, expression.format(path=path))
    assert read(path)["a"] == [1]


def test_a_spec_is_applied_by_name(read, write):
    training = Table(SMALL, categorical=["a"], derive={"twice": "2 * b"}, where="a < 4", missing="mean")
    spec = read(training, "y").spec
    path = write("ticket,KIND,B,A\n007,1,3,4.0\n008,2,5,new\n")
    rows = read(path, spec=spec, keep=["ticket"])
    assert (rows["a"], rows["kind"], rows["twice"]) == (["4", "new"], ["1", "2"], [6, 10])
    assert rows.batch.rows["ticket"].to_pylist() == ["007", "008"]
    assert (rows.batch.target, rows.spec.missing) == (None, "mean")
    assert read(Table(path, where="ticket = 8"), spec=spec).positions == [1]
    with pytest.raises(CorefitError, match="no column 'y'"):
        read(path, "y", spec=spec)
    with pytest.raises(CorefitError, match="no column 'b'"):
        read(SMALL.drop_columns("b"), spec=spec)


def test_a_text_target_stays_text(read):
    spec = read({"a": [1, 2, 3], "y": ["1", "x", "z"]}, "y").spec
    assert read({"a": [5], "y": [1]}, "y", spec=spec).target == ["1"]
    assert read({"a": [5]}, [1], spec=spec).target == ["1"]


def test_several_targets(read):
    rows = read(SMALL, ["a", "2 * a"])
    assert rows.target == [[1, 2], [2, 4], [3, 6], [4, 8]]
    assert read(SMALL, np.array(rows.target)).target == rows.target


def test_saved_rows_give_the_batch_again(read):
    rows = read(Table(SMALL, derive={"c": "a + 1"}, where="a > 1"), ["p", "q", "p", "q"], exposure=[1, 2, 4, 8])
    again = batch_from_rows(rows.batch.rows, rows.spec, np.zeros(3, int), rows.batch.positions)
    np.testing.assert_array_equal(again.numbers, [[2, np.nan, 20, 3], [3, 2, np.nan, 4], [4, 4, 40, 5]])
    assert [again.target.levels[code] for code in again.target.codes] == ["q", "p", "q"]
    assert again.offset == pytest.approx(np.log([2, 4, 8]))


def test_rows_of_differing_types_are_joined():
    first = pa.table({"month": [1], "x": [2**60 + 1], "only": [True]})
    second = pa.table({"x": [0.5], "month": ["May"]})
    expected = {"month": ["1", "May"], "x": [str(2**60 + 1), "0.5"], "only": [True, None]}  # a double would lose the 1
    assert joined([first, second]).to_pydict() == expected
    assert joined([pa.table({"x": [3]}), second])["x"].to_pylist() == [3.0, 0.5]


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ({}, "kinde", "no column 'kinde'. Did you mean 'kind'"),
        ({"features": ["c"]}, "y", "no column 'c'"),
        ({"where": "a + 1"}, "y", "true or false"),
        ({"exclude": ["a", "b", "kind"]}, "y", "no column to use"),
        ({}, [1, 2, 3], "3 values for 4 rows"),
        ({}, ["kind", "a"], "'kind' does not hold numbers"),
        ({"missing": "skip"}, "y", "--missing"),
        ({"sep": ";;"}, "y", "--sep"),
        ({"decimal": ";"}, "y", "--decimal"),
        ({"encoding": "klingon"}, "y", "--encoding"),
        ({"skip_rows": -1}, "y", "--skip-rows"),
        ({"max_categories": 0}, "y", "--max-categories"),
        ({"derive": ["a"]}, "y", "--derive"),
    ],
)
def test_refusals(read, options, target, message):
    with pytest.raises(CorefitError, match=message):
        read(Table(SMALL, **options), target)


@pytest.mark.parametrize("weights", [None, "a"])
def test_a_coresets_rows_are_refused_without_their_weights(read, write, weights):
    path = write(gzip.compress(b"a,y,_corefit_weight\n1,0,2\n3,1,5\n"), "core.csv.gz")
    with pytest.raises(CorefitError, match="weights='_corefit_weight'"):
        read(path, "y", weights=weights)
    known = read(write("a,y\n1,0\n3,1\n"), "y").spec
    with pytest.raises(CorefitError, match="weights='_corefit_weight'"):
        read(path, "y", weights=weights, spec=known)
    assert read(path, spec=known)["a"] == [1, 3]
    assert read(Table(path, derive={"w": "2 * _corefit_weight"}), "y", weights="w").batch.weights.tolist() == [4, 10]


@pytest.mark.parametrize("kind", [int, float, str, decimal.Decimal])
def test_only_0_and_1_stand_for_booleans(read, kind):
    known = read({"a": [1, 2], "y": [False, True]}, "y").spec
    assert read({"a": [1, 2], "y": [kind(1), kind(0)]}, "y", spec=known).target == [True, False]
    with pytest.raises(CorefitError, match="row 3: '2' is neither true nor false"):
        read({"a": [1, 2, 3], "y": [kind(0), kind(1), kind(2)]}, "y", spec=known)


def test_an_accent_is_the_same_joined_or_apart(read):
    rows = read(Table({"cafe\u0301": ["Ko\u0308ln", "K\xf6ln", "Bern"], "y": [1, 2, 3]}, features=["caf\xe9"]), "y")
    assert rows["cafe\u0301"] == ["K\xf6ln", "K\xf6ln", "Bern"]


def test_an_expression_never_confuses_names_that_differ_in_case(read):
    rows = {"a": [1, 2], "A": [10, 30], "b": [3, 4], "c": [0, 1]}
    with pytest.raises(CorefitError, match="cannot tell the column 'A' from 'a'"):
        read(rows, '"A" - a')
    assert read(Table(rows, derive={"big": '"A"'}), "big - a + b * B").target == [18, 44]


def test_a_keyword_as_a_name_is_told_to_be_quoted(read):
    rows = {"a": [1, 2], "left": ["yes", "no"]}
    with pytest.raises(CorefitError, match="SQL keyword"):
        read(rows, "left = 'yes'")
    assert read(rows, "\"left\" = 'yes'").target == [True, False]


def test_an_expression_does_not_depend_on_the_machines_zone():
    code = "from corefit.io.expressions import compute; print(compute('hour(to_timestamp(0))', {}, 1, 2)[0])"
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"TZ": "Asia/Bangkok"}).strip() == b"0"
    )


def test_run_end_encoded_columns_and_the_widest_integers(read):
    assert read(pa.table({"a": pc.run_end_encode(pa.array(["u", "u", "v"]))}))["a"] == ["u", "u", "v"]
    assert read(pl.DataFrame({"a": [1, 5]}, {"a": pl.Int128}))["a"] == [1, 5]


def test_a_column_named_day_is_a_timestamp_only_if_it_holds_spreadsheet_days(read, write):
    def spec(name, first):
        return read(write(f"{name},x\n" + "".join(f"{first + row % 9},{row / 2}\n" for row in range(30)))).spec

    assert spec("day", 45_292).left_out == {"day": "timestamp"}
    assert spec("day", 1).numeric == ("day", "x")
    assert spec("steps_per_day", 45_292).numeric == ("steps_per_day", "x")
