"""SQL expressions, each computed from one row's own cells by a DuckDB that can reach no file and no network."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from corefit.design.arrow import is_number, to_arrow, to_numpy
from corefit.design.spec import RESERVED
from corefit.errors import CorefitError
from corefit.io.cells import CellError, first_failure, nulled, plain, wall_clock

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,
}
_NODES = {"BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT"}
_NODES |= {"FUNCTION", "OPERATOR", "TYPE"}
# Macros can hide a query, so only these are known to be safe.
_MACROS = {"if", "nullif", "fdiv", "fmod", "split_part", "date_add", "days_in_month", "round_even"}
# DuckDB calls these stable within a query, but they read the clock or the session, or plan a query of their own.
_OUTSIDE = ("now", "today", "age", "current_", "get_current_", "transaction_", "txid_", "getvariable", "getenv")
_OUTSIDE_PREFIXES = (*(name for name in _OUTSIDE if name.endswith("_")), "json_serialize", "json_deserialize")
_QUOTING = 'A column\'s name needs double quotes if it has spaces or is an SQL keyword, as in "unit price" or "left"'


@lru_cache(maxsize=1024)
def columns_in(expression: str) -> tuple[str, ...]:
    """The columns that `expression` uses, as it spells them. It is refused unless it depends on one row alone."""
    _parse(expression, expression)
    columns = []
    for node in _nodes(_parse(f"(\n{expression}\n)", expression)):
        if node["class"] not in _NODES:
            raise _refusal(expression, "it may use only one row's own columns: no subquery, window, lambda or *")
        if node["class"] == "FUNCTION":
            _check_function(node["function_name"].lower(), expression)
        elif node["class"] == "COLUMN_REF":
            name = ".".join(node["column_names"])
            if len(node["column_names"]) > 1:
                raise _refusal(expression, f'a name with a dot needs double quotes, as in "{name}"')
            columns.append(name)
    return tuple(dict.fromkeys(columns))


def compute(expression: str, columns: Mapping[str, pa.Array], count: int) -> pa.Array:
    """The value of `expression` in each of `count` rows, given the columns that `columns_in` lists."""
    import duckdb

    columns_in(expression)
    inputs = {name: _operand(array) for name, array in columns.items()}
    table = pa.table(inputs or {f"{RESERVED}row": to_arrow(np.zeros(count, bool))})

    def attempt(rows: int) -> pa.Array:
        with _database(os.getpid()).cursor() as cursor:
            return plain(cursor.from_arrow(table[:rows]).project(f"(\n{expression}\n)").to_arrow_table().column(0))

    try:
        result = attempt(count)
    except (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException) as error:
        raise _refusal(expression, _reason(error)) from None
    except duckdb.Error as error:
        row = first_failure(attempt, count, duckdb.Error)
        cells = ", ".join(f"{name} is {array[row].as_py()!r}" for name, array in inputs.items())
        remedy = "Change the expression, or leave such rows out with where= (--where)."
        raise CellError(row, f"{_reason(error)} ({cells}). {remedy}") from None
    return result.cast(pa.float64()) if pa.types.is_decimal(result.type) else result


@cache
def _database(process: int) -> Any:
    """One database for each process: a forked child cannot use its parent's."""
    import duckdb

    database = duckdb.connect(config=_SETTINGS)
    # Both default to the machine's own, so a model would predict differently from one machine to the next.
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    database.execute("SET lock_configuration = true")
    return database


def _query(sql: str) -> list[Any]:
    with _database(os.getpid()).cursor() as cursor:
        return list(cursor.execute(sql).fetchall())


def _parse(sql: str, expression: str) -> Any:
    """The syntax tree of `sql`, which must be one expression and nothing more."""
    tree = _tree(sql)
    if tree["error"]:
        raise _refusal(expression, f"{tree['error_message']}. {_QUOTING}")
    nodes = [statement["node"] for statement in tree["statements"]]
    bare = _tree("1")["statements"][0]["node"]
    if (
        len(nodes) != 1
        or len(nodes[0].get("select_list", ())) != 1
        or {**nodes[0], "select_list": 0}
        != {
            **bare,
            "select_list": 0,
        }
    ):
        raise _refusal(expression, "it must be one expression, not a list or a query")
    return nodes[0]["select_list"]


def _tree(sql: str) -> Any:
    # Binding it as a parameter would make DuckDB import pandas.
    literal = sql.replace("'", "''").replace("\0", " ")
    return json.loads(_query(f"SELECT json_serialize_sql('SELECT {literal}')")[0][0])


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        if "class" in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _nodes(branch)


@cache
def _functions() -> dict[str, bool]:
    """Every function, and whether it gives one repeatable value for one row."""
    sql = """SELECT lower(function_name), bool_and(function_type = 'scalar' AND stability != 'VOLATILE')
             FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'macro') GROUP BY 1"""
    return dict(_query(sql))


def _check_function(name: str, expression: str) -> None:
    if name == "//":
        raise _refusal(expression, "numbers are computed as DOUBLE, which // does not round. Write floor(a / b)")
    if name in _MACROS or not name[0].isalpha():
        return
    if name not in _functions():
        raise _refusal(expression, f"there is no function {name}() for one row's values")
    if not _functions()[name] or name in _OUTSIDE or name.startswith(_OUTSIDE_PREFIXES):
        raise _refusal(expression, f"{name}() does not depend on one row alone. Compute that column beforehand")


def _operand(array: pa.Array) -> pa.Array:
    """Numbers as DOUBLE, so that nothing overflows, and NaN as NULL, since SQL holds NaN to be above all numbers."""
    if not is_number(array.type):
        return wall_clock(array)
    array = array.cast(pa.float64(), safe=False)
    return nulled(array, np.isnan(to_numpy(array)))


def _reason(error: Exception) -> str:
    return str(error).splitlines()[0].split("Error: ", 1)[-1].rstrip(".")


def _refusal(expression: str, reason: str) -> CorefitError:
    return CorefitError(f"The expression {expression!r} cannot be used: {reason}.")
