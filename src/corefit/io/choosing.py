"""The choice of a table's features and of how its columns are read: a new column spec, or a known one applied again."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from corefit.design.spec import ColumnSpec, Names, is_reserved
from corefit.errors import CorefitError, warn
from corefit.io import cells
from corefit.io.expressions import compute
from corefit.io.layout import Scope, role_names
from corefit.io.probing import Probe, Profile, kind_of
from corefit.io.roles import Assigned
from corefit.io.table import Table

_TYPES = {
    "number": pa.float64(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "timestamp": pa.timestamp("us"),
    "time": pa.time64("us"),
}


def new_spec(probe: Probe, table: Table, roles: Assigned, given: Iterable[str]) -> ColumnSpec:
    derive = dict(table.derive or {})
    scope = Scope([*probe.columns, *given], derive, probe.facts.name)
    spec = _with_roles(ColumnSpec("table", (), derive=derive), roles, scope)
    features, left_out = _features(probe, table, scope, _used_by_roles(spec, scope))
    named = {scope.name(name) for name in table.categorical}
    conditions = [] if table.where is None else [table.where]
    used = set(scope.inputs(map(scope.key, [*features, *role_names(spec), *conditions, *derive])))
    kinds = {name: _input_kind(probe[name], name in named) for name in (*probe.columns, *given) if name in used}
    categorical = []
    for name in features:
        kind = _result_kind(scope.key(name), scope, kinds)
        if kind in ("other", "time"):
            raise CorefitError(f"The column {name!r} holds neither numbers nor text. Convert it, or leave it out.")
        if name in named or kind in ("text", "boolean") or (name not in derive and probe[name].is_category):
            categorical.append(name)
    return replace(
        spec,
        numeric=tuple(name for name in features if name not in categorical),
        categorical=tuple(categorical),
        target_kind="text" if named & set(spec.target) else _target_kind(spec, scope, kinds),
        where=table.where,
        missing=table.missing,
        max_categories=int(table.max_categories),
        left_out=left_out,
        kinds=kinds,
        na=None if table.na is None else tuple(table.na),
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
            kinds[name] = known.target_kind if known.target and name in spec.target else probe[name].kind
    if spec.target and not known.target:
        spec = replace(spec, target_kind=_target_kind(spec, scope, kinds))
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
    if not features:
        reasons = "".join(f" {name!r}: {reason}." for name, reason in list(left_out.items())[:10])
        raise CorefitError(f"{probe.facts.name} has no column to use as a feature.{reasons} Name some in features=.")
    return features, left_out


def _input_kind(found: Profile, is_categorical: bool) -> str:
    return "text" if is_categorical and (found.is_dirty or found.is_empty) else found.kind


def _result_kind(key: str, scope: Scope, kinds: dict[str, str]) -> str:
    """A column's kind; for an expression, that of its result on no rows."""
    if key not in scope.formulas:
        return kinds[key]
    formula = scope.formulas[key]
    types = {name: _TYPES.get(_result_kind(column, scope, kinds), pa.null()) for name, column in formula.inputs.items()}
    try:
        return kind_of(compute(formula.expression, {name: pa.nulls(0, kind) for name, kind in types.items()}, 0).type)
    except cells.CellError as error:
        raise CorefitError(f"The expression {formula.expression!r} cannot be used: {error}") from None


def _target_kind(spec: ColumnSpec, scope: Scope, kinds: dict[str, str]) -> Any:
    found = [_result_kind(scope.key(name), scope, kinds) for name in spec.target]
    for name, kind in zip(spec.target, found, strict=True):
        if kind in ("other", "time") or (kind == "text" and len(found) > 1):
            wanted = "Each of several targets must be numbers" if len(found) > 1 else "Give numbers, text or booleans"
            raise CorefitError(f"The target {name!r} does not hold numbers. {wanted}.")
    return found[0] if found in (["text"], ["boolean"]) else "number"
