"""An expression gives what DuckDB gives on the same table, whatever the types of its columns."""

import datetime as dt
import zlib

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from corefit import Table
from corefit.design.batch import MISSING
from tests.io.arrow_types import TYPES, drawn

pytestmark = pytest.mark.filterwarnings("ignore::corefit.CorefitWarning")
ROWS = 24
# DuckDB lacks these types, so it is given the same values in another.
STAND_INS = {
    pa.float16(): pa.float32(),
    pa.decimal256(20, 2): pa.decimal128(20, 2),
    pa.decimal256(50, 30): pa.float64(),
}
ANY = ["a IS NULL", "a = b", "a IS DISTINCT FROM b"]
ORDERED = [*ANY, "a < b", "greatest(a, b) = a"]
NUMBER = [*ORDERED, "a / 4", "CAST(a AS DOUBLE)", "a IN (3, 7)", "coalesce(a, b, 0)", "'n' || a", "sign(a)"]
MOMENT = [*ORDERED, "year(a)", "isodow(a)", "a > DATE '2024-03-31'", "date_diff('day', a, b)", "strftime(a, 'm%m')"]
EXPRESSIONS = {
    "integer": [*NUMBER, "a <> {a}", "a > {a}", "a % 10", "a // 7", "a & 5", "a + b", "a * b", "a - b", "-a"],
    "fraction": [*NUMBER, "a = {a}", "a <= 0.35", "a BETWEEN 0.1 AND 0.7", "a + b = 0.45", "a * b", "round(a, 1)"],
    "boolean": [*ORDERED, "a AND NOT b", "a::INT + 1", "if(a, 2.5, 1)"],
    "text": [*ORDERED, "a = '007'", "a LIKE '%a%'", "length(a)", "'w' || upper(a)", "a IN ('3.1', 'B')"],
    "bytes": [*ORDERED, "a = 'ab'", "octet_length(a)", "'x' || hex(a)", "'x' || md5(a)"],
    "date": [*MOMENT, "a - b", "day(a + 31)", "a = '2020-02-29'"],
    "timestamp": [*MOMENT, "hour(a)", "epoch(a)", "epoch(a - b)", "a::DATE = '2024-03-31'", "a > '2024-03-31 02:00'"],
    "time": [*ORDERED, "hour(a)", "a > TIME '07:30:00'"],
    "duration": [*ORDERED, "epoch(a)", "a > INTERVAL 1 MINUTE", "epoch(a + b)"],
    "list": [*ANY, "a[1]", "a[2] * 2", "len(a)", "a[1] = b[1]", "list_contains(a, 2)"],
    "struct": [*ANY, "a['k']", "a['s']", "a.k + 1", "struct_extract(a, 'k') <= 0.35"],
    "map": ["a IS NULL", "a['k']", "cardinality(a)"],
    "other": ["a IS NULL", "a = b"],
}


@pytest.fixture(scope="module")
def database():
    with duckdb.connect(config={"threads": 1}) as database:
        yield database


def duckdb_gives(database, rows, expression):
    """Its values, or None if it has no such operation. Where arithmetic overflows, those of the same in DOUBLE."""
    wide = expression.replace("a", "a::DOUBLE").replace("b", "b::DOUBLE")
    for attempts in ([expression], [f"TRY({expression})::DOUBLE", wide], [wide]):
        try:
            found = [database.from_arrow(rows).project(attempt).fetchall() for attempt in attempts]
            return [rough if exact is None else exact for (exact,), (rough,) in zip(found[0], found[-1], strict=True)]
        except duckdb.BinderException:
            return None
        except duckdb.OutOfRangeException:
            continue
    raise AssertionError(expression)


def as_feature(value, is_level):
    if is_level:
        return MISSING if value is None else str(value).lower() if isinstance(value, bool) else value
    return np.nan if value is None else value.total_seconds() if isinstance(value, dt.timedelta) else float(value)


@pytest.mark.parametrize("kind", [kind for kind in TYPES if "dense_union" not in kind])  # which DuckDB cannot read
def test_expressions_agree_with_duckdb(read, database, kind):
    (family, pool), random = TYPES[kind], np.random.default_rng(zlib.crc32(kind.encode()))
    rows = pa.table({"a": drawn(pool, ROWS, random), "b": drawn(pool, ROWS, random), "x": np.full(ROWS, 0.5)})
    database.execute(f"SET TimeZone = '{getattr(pool.type, 'tz', None) or 'UTC'}'")
    some = pool[int(random.integers(len(pool)))].as_py()
    expressions = [expression.format(a=some) for expression in EXPRESSIONS[family]]
    seen = rows
    if family == "fraction" and pool.type in STAND_INS:
        seen = pa.table({name: rows[name].cast(pa.string()).cast(STAND_INS[pool.type]) for name in "ab"})
    elif pool.type == pa.binary_view():  # which DuckDB 1.3 cannot read
        seen = pa.table({name: rows[name].cast(pa.binary()) for name in "ab"})
    expected = {one: values for one in expressions if (values := duckdb_gives(database, seen, one)) is not None}
    assert len(expected) >= len(expressions) - 1
    expressions = list(expected)
    derive = {f"v{at}": expression for at, expression in enumerate(expressions)}
    found = read(Table(rows, derive=derive, features=list(derive)))
    for name, expression in derive.items():
        is_level = any(isinstance(value, bool | str) for value in expected[expression])
        wanted = [as_feature(value, is_level or name in found.spec.categorical) for value in expected[expression]]
        np.testing.assert_array_equal(found[name], wanted, err_msg=expression)
    conditions = [one for one in expressions if any(value is True for value in expected[one])]
    for where in random.permutation(conditions)[:2].tolist():
        kept = [row for row, value in enumerate(expected[where]) if value]
        assert read(Table(rows, where=where, features=["x"])).positions == kept, where
