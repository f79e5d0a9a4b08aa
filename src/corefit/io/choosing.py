"""The choice of a table's features and of how its columns are read: a new column spec, or a known one applied again."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from corefit.design.levels import level_name
from corefit.design.spec import VERSION, ColumnSpec, Names, is_reserved
from corefit.errors import CorefitError, warn
from corefit.io import cells
from corefit.io.expressions import compute, operand_kind, quoted
from corefit.io.layout import Scope, role_names
from corefit.io.probing import Probe, Profile, kind_of
from corefit.io.roles import Assigned
from corefit.io.table import Table

_TYPES = {
    "number": pa.float64(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "time": pa.time64("us"),
}
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode|sku)($|[\W_]))|[a-z](Id|ID|Code)$|^ID[a-z]")
MANY_CODES = 10
SPELLINGS_SEEN = 2000  # the cells of each column among which two spellings of one number are looked for


def new_spec(probe: Probe, table: Table, roles: Assigned, given: Iterable[str], version: int) -> ColumnSpec:
    derive = dict(table.derive or {})
    scope = Scope([*probe.columns, *given], derive, probe.facts.name)
    spec = _with_roles(ColumnSpec("table", (), derive=derive, version=version), roles, scope)
    features, left_out = _features(probe, table, scope, _used_by_roles(spec, scope))
    named = {scope.name(name) for name in table.categorical}
    conditions = [] if table.where is None else [table.where]
    used = set(scope.inputs(map(scope.key, [*features, *role_names(spec), *conditions, *derive])))
    kinds = {
        name: _input_kind(probe[name], name in named, version) for name in (*probe.columns, *given) if name in used
    }
    spec = replace(spec, kinds=kinds, na=None if table.na is None else tuple(table.na))
    categorical = []
    for name in features:
        kind = _result_kind(scope.key(name), scope, spec, probe)
        is_named_bytes = name in named and name not in derive and cells.is_bytes(probe[name].values.type)
        if kind in ("other", "time") and not is_named_bytes:
            raise CorefitError(f"The column {name!r} holds neither numbers nor text. Convert it, or leave it out.")
        if name in named or kind in ("text", "boolean") or (name not in derive and probe[name].is_category):
            categorical.append(name)
        if name not in derive and probe[name].kind == "number":
            _warn_of_codes(name, probe, is_categorical=categorical[-1:] == [name])
    for formula in scope.formulas.values():
        for written, name in formula.inputs.items():
            is_input = name in kinds and name not in features
            if is_input and operand_kind(formula.expression, written, kinds[name], probe[name].stored) == "number":
                _warn_of_twins(name, probe, f"In an expression, {quoted(name)}::VARCHAR is the text as it is written.")
    return replace(
        spec,
        numeric=tuple(name for name in features if name not in categorical),
        categorical=tuple(categorical),
        target_kind="text" if named & set(spec.target) else _target_kind(spec, scope, probe),
        where=table.where,
        missing=table.missing,
        max_categories=int(table.max_categories),
        left_out=left_out,
    )


def known_spec(probe: Probe, table: Table, roles: Assigned, given: Iterable[str], known: ColumnSpec) -> ColumnSpec:
    """`known` with the roles that are asked for now, and the kinds of any columns that only they or `where` use."""
    kinds = dict(known.kinds if known.form == "table" else dict.fromkeys(known.numeric, "number") | known.kinds)
    old = Names(kinds)
    columns = [*kinds, *(name for name in (*probe.columns, *given) if old.find(name) is None)]
    scope = Scope(columns, known.derive, probe.facts.name)
    spec = _with_roles(known, roles, scope)
    conditions = [] if table.where is None else [table.where]
    for name in scope.inputs(map(scope.key, [*role_names(spec), *conditions])):
        if name not in kinds:
            kinds[name] = (
                known.target_kind
                if known.target and name in spec.target
                else _input_kind(probe[name], False, known.version)
            )
    if spec.target and not known.target:
        spec = replace(spec, target_kind=_target_kind(replace(spec, kinds=kinds), scope, probe))
    added = kinds if known.form == "table" else {name: kinds[name] for name in kinds.keys() - set(known.numeric)}
    return replace(spec, kinds=added, na=known.na if table.na is None else tuple(table.na))


def _with_roles(spec: ColumnSpec, roles: Assigned, scope: Scope) -> ColumnSpec:
    scalars = {role: scope.spelling(name) for role, name in roles.scalars.items()}
    return replace(roles, target=tuple(map(scope.spelling, roles.target)), scalars=scalars).recorded(spec)


def _used_by_roles(spec: ColumnSpec, scope: Scope) -> dict[str, str]:
    """Each column, derived or not, that a role uses, and the reason that this gives for leaving it out."""
    roles = [("exposure", spec.exposure), ("offset", spec.offset), ("weights", spec.weights)]
    used = {}
    for role, written in (*roles, *(("target", name) for name in spec.target)):
        pending = [] if written is None else [scope.key(written)]
        while pending:
            key = pending.pop()
            used[key] = f"used by the {role}"
            pending += scope.formulas[key].inputs.values() if key in scope.formulas else ()
    return used


def _features(probe: Probe, table: Table, scope: Scope, used: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    derive = table.derive or {}
    excluded = {scope.name(name) for name in table.exclude}
    named = dict.fromkeys(scope.name(name) for name in (*(table.features or ()), *table.categorical))
    offered = [*probe.columns, *derive] if table.features is None else map(scope.name, table.features)
    features, left_out = [], {}
    for name in dict.fromkeys(offered):
        if is_reserved(name):
            continue
        if name in excluded:
            left_out[name] = "excluded"
        elif table.features is None and scope.key(name) in used:
            left_out[name] = used[scope.key(name)]
        elif name in derive or probe[name].unfit is None or (name in named and probe.may_hold_values(name)):
            features.append(name)
        else:
            left_out[name] = str(probe[name].unfit)
    if empty := [repr(name) for name, reason in left_out.items() if reason == "empty"]:
        warn(f"{probe.facts.name}: left out {', '.join(empty)}, in which every cell is empty.")
    if unusable := [f"{name!r} ({reason})" for name, reason in left_out.items() if reason.startswith("type ")]:
        warn(
            f"{probe.facts.name}: left out {', '.join(unusable[:10])}, which no model can use. Derive numbers from it, "
            "as in derive={'first': 'name[1]'} (--derive), or name it in exclude= (--exclude)."
        )
    if not features:
        reasons = "".join(f" {name!r}: {reason}." for name, reason in list(left_out.items())[:10])
        raise CorefitError(f"{probe.facts.name} has no column to use as a feature.{reasons} Name some in features=.")
    return features, left_out


def _input_kind(found: Profile, is_categorical: bool, version: int) -> str:
    if found.kind == "date" and version == 1:
        return "timestamp"
    return "text" if is_categorical and (found.is_dirty or found.is_empty) else found.kind


def _warn_of_codes(name: str, probe: Probe, is_categorical: bool) -> None:
    """Warn where a column of numbers may hold codes whose meaning would be lost."""
    found, place = probe[name], f"{probe.facts.name}: the column {name!r}"
    remedy = "If it holds codes, name it in categorical= (--categorical)."
    if is_categorical:
        remedy = f"If they differ, derive it with a letter in front, as in 'c' || {quoted(name)}."
    if _warn_of_twins(name, probe, remedy, is_categorical):
        return
    if not is_categorical and found.unfit is None and _CODE_NAME.search(name):
        with suppress(cells.CellError):
            values = np.unique(
                cells.values_of(cells.as_numbers(found.values[:SPELLINGS_SEEN], probe.facts.decimal, None))
            )
            if len(values) > MANY_CODES and (values == np.round(values)).all():
                warn(f"{place} is used as a quantity, with one coefficient, but it is named like a code. {remedy}")


def _warn_of_twins(name: str, probe: Probe, remedy: str, is_categorical: bool = False) -> bool:
    """Warn if two spellings in a column of text are read as one value, and say whether they are."""
    values = probe[name].values[: probe[name].leading]  # files may each have their own way to write a number
    if twins := values.type == pa.string() and _twins(values, is_categorical):
        warn(
            f"{probe.facts.name}: the column {name!r} holds both {twins[0]!r} and {twins[1]!r}, "
            f"which are read as one value. {remedy}"
        )
    return bool(twins)


def _twins(text: pa.Array, is_categorical: bool) -> tuple[str, str] | None:
    """Two spellings that are read as one: 250 and 250.0 as levels, and 007 and 7, or 3.10 and 3.1, as numbers.

    Among measurements, which seldom repeat, a stray zero means nothing.
    """
    first = text[:SPELLINGS_SEEN]
    distinct = first.unique()
    if not is_categorical and len(distinct) > min(len(first) / 5, 200):
        return None
    seen: dict[str, str] = {}
    for cell in distinct.to_pylist():
        own = cell if is_categorical else level_name(cell)
        if (other := seen.setdefault(level_name(cell, VERSION if is_categorical else 1), own)) != own:
            return other, own
    return None


def _result_kind(key: str, scope: Scope, spec: ColumnSpec, probe: Probe) -> str:
    """A column's kind; for an expression, that of its result on no rows."""
    return kind_of(_no_rows(key, scope, spec, probe).type) if key in scope.formulas else spec.kinds[key]


def _no_rows(key: str, scope: Scope, spec: ColumnSpec, probe: Probe) -> pa.Array:
    """An expression's result on no rows, which has its type."""
    formula, inputs = scope.formulas[key], {}
    for name, column in formula.inputs.items():
        if column in scope.formulas:
            inputs[name] = _no_rows(column, scope, spec, probe)
            continue
        kind, values = spec.kinds[column], probe[column].values[:SPELLINGS_SEEN]
        if spec.version > 1:
            kind = operand_kind(formula.expression, name, kind, probe[column].stored)
        if kind == "other" and cells.is_bytes(probe[column].stored):
            values = pa.nulls(1, pa.binary())
        inputs[name] = pa.nulls(0, _TYPES.get(kind, pa.null()))
        if spec.version > 1 and len(values):
            with suppress(cells.CellError):  # it is reported with its row when the rows are read
                inputs[name] = cells.as_kind(values, kind, probe.facts.decimal, None, exact=True)[:0]
    try:
        return compute(formula.expression, inputs, 0, spec.version)
    except cells.CellError as error:
        raise CorefitError(f"The expression {formula.expression!r} cannot be used: {error}") from None


def _target_kind(spec: ColumnSpec, scope: Scope, probe: Probe) -> Any:
    found = [_result_kind(scope.key(name), scope, spec, probe) for name in spec.target]
    for name, kind in zip(spec.target, found, strict=True):
        if kind in ("other", "time") or (kind == "text" and len(found) > 1):
            wanted = "Each of several targets must be numbers" if len(found) > 1 else "Give numbers, text or booleans"
            raise CorefitError(f"The target {name!r} does not hold numbers. {wanted}.")
    return found[0] if found in (["text"], ["boolean"]) else "number"
