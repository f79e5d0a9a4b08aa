"""SQL expressions, each computed from one row's own cells by a DuckDB that can reach no file and no network."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corefit.design.arrow import is_number, to_arrow, to_numpy
from corefit.design.spec import RESERVED
from corefit.errors import CorefitError
from corefit.io.cells import CellError, as_doubles, first_failure, is_bytes, nulled, plain, wall_clock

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
_JOINING = {"||", "concat", "concat_ws"}
_ON_TEXT = {"~~", "!~~", "~~*", "!~~*", "~~~", "^@", "split_part"}  # LIKE and its kin, and a macro
_ON_BYTES = {"decode", "octet_length", "base64", "to_base64"}
_EQUALITY = {"COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN"}
_DISTINCTION = {"COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"}
_NULL_TESTS = {"OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"}
_QUOTING = 'A column\'s name needs double quotes if it has spaces or is an SQL keyword, as in "unit price" or "left"'


@lru_cache(maxsize=1024)
def columns_in(expression: str) -> tuple[str, ...]:
    """The columns that `expression` uses, as it spells them. It is refused unless it depends on one row alone."""
    columns = []
    for node in _nodes(_syntax(expression)):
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


def compute(expression: str, columns: Mapping[str, pa.Array], count: int, version: int) -> pa.Array:
    """The value of `expression` in each of `count` rows, given the columns that `columns_in` lists.

    DuckDB sees each column in its own type. In version 1 it saw every number as DOUBLE.
    """
    import duckdb

    columns_in(expression)
    inputs = {name: _without_nan(array) for name, array in columns.items()}
    if version == 1:
        inputs = {name: _as_in_version_1(array) for name, array in inputs.items()}
    _check_division(expression, inputs)

    def attempt(rows: int) -> pa.Array:
        first = {name: array[:rows] for name, array in inputs.items()}
        return _project(expression, first, rows) if version == 1 else _in_own_types(expression, first, rows)

    try:
        result = attempt(count)
    except _unbound() as error:
        raise _refusal(expression, _reason(error)) from None
    except duckdb.Error as error:
        row = first_failure(attempt, count, duckdb.Error)
        cells = ", ".join(f"{name} is {_shown(array[row])}" for name, array in inputs.items() if count)
        remedy = "Change the expression, or leave such rows out with where= (--where)."
        raise CellError(row, f"{_reason(error)} ({cells}). {remedy}") from None
    return result.cast(pa.float64()) if version == 1 and pa.types.is_decimal(result.type) else result


def operand_kind(expression: str, name: str, kind: str, stored: pa.DataType) -> str:
    """The kind in which the expression wants a column that is `stored` so, and is otherwise parsed as `kind`.

    It wants the text as written if it gives the column only to functions of text or, for numbers, compares it only
    with quoted text. It wants bytes as they are if it gives them to a function of bytes.
    """
    uses = _uses(expression)[name.lower()] - {"tested"}
    if is_bytes(stored) and ("bytes" in uses or kind == "other"):
        return "other"
    is_written = stored in (pa.string(), pa.null()) or is_bytes(stored)
    return "text" if is_written and uses and uses <= ({"text", "quoted"} if kind == "number" else {"text"}) else kind


def filled_in(expression: str, columns: Mapping[str, pa.Array], result: pa.Array) -> list[str]:
    """The columns whose missing cells got a value, as `greatest(a, 0)` gives one, without a test for them."""
    uses, inside = _uses(expression), _arguments(expression)
    suspects = [name for name in columns if name.lower() in inside and "tested" not in uses[name.lower()]]
    gaps = {name: _without_nan(columns[name]) for name in suspects}
    return [
        name for name, array in gaps.items() if array.null_count and len(result.filter(array.is_null()).drop_null())
    ]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _in_own_types(expression: str, inputs: dict[str, pa.Array], count: int) -> pa.Array:
    """DuckDB's result where it has one, and elsewhere the result with DOUBLE in place of the arithmetic's numbers."""
    import duckdb

    try:
        return _project(expression, inputs, count)
    except _unbound() as error:
        # As in `duration > 60`, which asks for seconds, or with a decimal that is too wide for DuckDB.
        with suppress(*_unbound()):
            if "//" not in _operators(expression):
                return _project(expression, _widened(expression, inputs, times=True), count)
        raise error
    except duckdb.Error:
        if "//" in _operators(expression):
            raise
        rough = _project(expression, _widened(expression, inputs, times=False), count)
        # Only the rows that overflow take the rough result, so that no row's value depends on its neighbours.
        try:
            exact = _project(f"TRY(\n{expression}\n)", inputs, count)
        except duckdb.OutOfRangeException:  # the result's type overflows, as a product of long decimals does
            return rough
        if exact.type != rough.type and is_number(exact.type) and is_number(rough.type):
            exact, rough = as_doubles(exact), as_doubles(rough)
        return pc.if_else(exact.is_valid(), exact, rough) if exact.type == rough.type else rough


def _widened(expression: str, inputs: dict[str, pa.Array], times: bool) -> dict[str, pa.Array]:
    """With DOUBLE for the numbers that functions and operators take. A number that is only compared stays exact.

    With `times`, durations become seconds and dates become timestamps.
    """
    widened = dict(inputs)
    for name, array in inputs.items():
        is_computed = is_number(array.type) and name.lower() in _arguments(expression, ("FUNCTION",))
        if is_computed or pa.types.is_decimal256(array.type) or (times and pa.types.is_duration(array.type)):
            widened[name] = _without_nan(as_doubles(array))
        elif times and pa.types.is_date(array.type):
            widened[name] = array.cast(pa.timestamp("us"))
    return widened


def _project(expression: str, inputs: dict[str, pa.Array], count: int) -> pa.Array:
    zones = list(dict.fromkeys(zone for array in inputs.values() if (zone := getattr(array.type, "tz", None))))
    named = [zone for zone in zones if zone != "UTC" and zone[0] not in "+-"]
    if len(zones) == 1 and not named:  # such a clock never jumps, and DuckDB cannot be set to a fixed offset
        inputs = {name: wall_clock(array) for name, array in inputs.items()}
    table = pa.table(inputs or {f"{RESERVED}row": to_arrow(np.zeros(count, bool))})
    with _database(os.getpid(), named[0] if named else "UTC").cursor() as cursor:
        rows = cursor.from_arrow(table).project(f"(\n{expression}\n) AS value")
        if rows.types[0].id == "interval":
            seconds = rows.project("epoch_us(value)").to_arrow_table().column(0)
            return plain(seconds).view(pa.duration("us"))
        return plain(rows.to_arrow_table().column(0))


def _unbound() -> tuple[type[Exception], ...]:
    """The errors of an expression that cannot be computed for any row."""
    import duckdb

    return duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException, duckdb.NotImplementedException


@cache
def _database(process: int, zone: str) -> Any:
    """One database for each time zone and process: a forked child cannot use its parent's."""
    import duckdb

    database = duckdb.connect(config=_SETTINGS)
    # Both default to the machine's own, so a model would predict differently from one machine to the next.
    database.execute(f"SET GLOBAL TimeZone = {_literal(zone)}")
    database.execute("SET GLOBAL Calendar = 'gregorian'; SET lock_configuration = true")
    return database


def _query(sql: str) -> list[Any]:
    with _database(os.getpid(), "UTC").cursor() as cursor:
        return list(cursor.execute(sql).fetchall())


@lru_cache(maxsize=1024)
def _syntax(expression: str) -> Any:
    _parse(expression, expression)
    return _parse(f"(\n{expression}\n)", expression)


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
    return json.loads(_query(f"SELECT json_serialize_sql({_literal(f'SELECT {sql}')})")[0][0])


def _literal(text: str) -> str:
    """Binding it as a parameter would make DuckDB import pandas."""
    return "'" + text.replace("'", "''").replace("\0", " ") + "'"


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        if "class" in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _nodes(branch)


def _branches(tree: Any) -> Iterator[dict[str, Any]]:
    """The nodes directly below a node, in order."""
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        if isinstance(branch, dict) and "class" in branch:
            yield branch
        else:
            yield from _branches(branch)


def _columns_below(tree: Any) -> set[str]:
    return {node["column_names"][0].lower() for node in _nodes(tree) if node["class"] == "COLUMN_REF"}


@lru_cache(maxsize=1024)
def _arguments(expression: str, classes: tuple[str, ...] = ("FUNCTION", "CASE")) -> set[str]:
    """The columns, in lower case, that are somewhere inside a node of these classes. An operator is a function."""
    return _columns_below([node for node in _nodes(_syntax(expression)) if node["class"] in classes])


@lru_cache(maxsize=1024)
def _operators(expression: str) -> set[str]:
    return {node["function_name"] for node in _nodes(_syntax(expression)) if node["class"] == "FUNCTION"}


@lru_cache(maxsize=1024)
def _uses(expression: str) -> dict[str, set[str]]:
    """How each column, in lower case, is used.

    It is given to a function of "text" or of "bytes", compared with "quoted" text, "tested" for being missing, or used
    as a "value".
    """
    uses: dict[str, set[str]] = defaultdict(set)
    for node in _nodes(_syntax(expression)):
        branches = list(_branches(node))
        if node["type"] in _NULL_TESTS | _DISTINCTION or node["type"] == "OPERATOR_COALESCE":
            for name in _columns_below(node):
                uses[name].add("tested")
        for place, branch in enumerate(branches):
            if branch["class"] == "COLUMN_REF" and node["type"] not in _NULL_TESTS:
                others = branches[:place] + branches[place + 1 :]
                uses[branch["column_names"][0].lower()].add(_use(node, place, others))
    return uses


def _use(node: dict[str, Any], place: int, others: list[dict[str, Any]]) -> str:
    if node["type"] in _EQUALITY | _DISTINCTION:
        return "quoted" if all(map(_is_quoted, others)) else "value"
    if node["class"] == "CAST":
        kind = node.get("type_expr", {}).get("type_name") or node["cast_type"]["id"]
        return "text" if kind.upper() in ("VARCHAR", "TEXT", "STRING") else "value"
    if node.get("function_name", "").lower() in _ON_BYTES:
        return "bytes"
    name = node.get("function_name", "").lower()
    takes_text = name in _ON_TEXT or (name[:1].isalpha() and name not in _MACROS and _functions()[name].takes_text)
    return "text" if name in _JOINING or (takes_text and place == 0) else "value"


def _is_quoted(node: dict[str, Any]) -> bool:
    """Whether this is a constant of text, in the syntax tree of DuckDB 2 or of DuckDB 1."""
    kind = node["literal"]["kind"] if "literal" in node else node.get("value", {}).get("type", {}).get("id")
    return kind in ("STRING", "VARCHAR")


class _Function(NamedTuple):
    is_of_one_row: bool  # it gives one repeatable value for one row
    takes_text: bool  # its first argument can be text, and cannot be a number or a date


@cache
def _functions() -> dict[str, _Function]:
    sql = """SELECT lower(function_name), bool_and(function_type = 'scalar' AND stability != 'VOLATILE'),
                 bool_or(parameter_types[1] = 'VARCHAR')
                 AND NOT bool_or(parameter_types[1] IN ('BIGINT', 'DOUBLE', 'DATE', 'TIMESTAMP'))
             FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'macro') GROUP BY 1"""
    return {name: _Function(bool(is_of_one_row), bool(takes_text)) for name, is_of_one_row, takes_text in _query(sql)}


def _check_function(name: str, expression: str) -> None:
    if name in _MACROS or not name[0].isalpha():
        return
    if name not in _functions():
        raise _refusal(expression, f"there is no function {name}() for one row's values")
    if not _functions()[name].is_of_one_row or name in _OUTSIDE or name.startswith(_OUTSIDE_PREFIXES):
        raise _refusal(expression, f"{name}() does not depend on one row alone. Compute that column beforehand")


def _check_division(expression: str, inputs: Mapping[str, pa.Array]) -> None:
    """DuckDB's // rounds only integers, so a model would change its meaning on rows that hold them as floats."""
    if "//" in _operators(expression):
        divided = _columns_below([node for node in _nodes(_syntax(expression)) if node.get("function_name") == "//"])
        for name, array in inputs.items():
            if name.lower() in divided and is_number(array.type) and not pa.types.is_integer(array.type):
                raise _refusal(
                    expression, f"{name} is read as {array.type}, which // does not round. Write floor(a / b)"
                )


def _without_nan(array: pa.Array) -> pa.Array:
    """NaN as NULL, since SQL holds NaN to be above all numbers."""
    return nulled(array, np.isnan(to_numpy(array))) if pa.types.is_floating(array.type) else array


def _as_in_version_1(array: pa.Array) -> pa.Array:
    return array.cast(pa.float64(), safe=False) if is_number(array.type) else wall_clock(array)


def _shown(cell: pa.Scalar) -> str:
    try:
        return repr(cell.as_py())
    except (ValueError, OverflowError):  # a date that Python cannot hold
        return str(cell.value)


def _reason(error: Exception) -> str:
    return str(error).splitlines()[0].split("Error: ", 1)[-1].rstrip(".")


def _refusal(expression: str, reason: str) -> CorefitError:
    return CorefitError(f"The expression {expression!r} cannot be used: {reason}.")
