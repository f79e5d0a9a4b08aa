"""From the user's data to a survey of it, and from a solution to the model that the user holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from corefit.coresets.coreset import Coreset
from corefit.coresets.reservoir import Aim, survey_for
from corefit.coresets.survey import FitContext, warn_of_survey
from corefit.design.problem import Settings
from corefit.engines.dataset import Scanner
from corefit.engines.registry import engine_for
from corefit.errors import CorefitError, warn
from corefit.evaluation.evaluate import measure
from corefit.evaluation.holdout import Holdout
from corefit.evaluation.leaks import warn_of_leaks
from corefit.io.budget import checked_memory
from corefit.io.roles import Roles
from corefit.io.table import Table
from corefit.models.envelope import REMEDIES, refuse_saved
from corefit.models.inference import standard_errors
from corefit.models.model import Model
from corefit.models.storage import ModelRecord
from corefit.solvers.newton import Solution


def source_of(data: Any) -> Any:
    return data.data if isinstance(data, Table) else data


def require_rows(data: Any) -> None:
    """A coreset's rows are a biased sample without their weights, so they are never read as a plain table."""
    source = source_of(data)
    if isinstance(source, Coreset | Model):
        kind = type(source).__name__.lower()
        raise CorefitError(f"The data is a {kind}, not a table. {REMEDIES[kind]}")
    refuse_saved(source)


def open_scanner(
    data: Any, roles: Roles, engine: str | None, progress: bool, memory: Any = None, keeps_rows: bool = False
) -> Scanner:
    """Open the user's data. A coreset `keeps_rows`, as they were read, and a fit has no need of them."""
    require_rows(data)
    chosen = engine_for(engine, data)
    reading = chosen.open(data, roles, keep=() if keeps_rows else None, memory=checked_memory(memory))
    reading.spec.require_target()
    return Scanner(reading, chosen, progress)


def open_context(scanner: Scanner, settings: Settings, seed: int, aim: Aim | None = None) -> FitContext:
    """Survey the rows, and warn of what the survey found."""
    context = survey_for(aim, scanner, settings, seed)
    warn_of_survey(context.problem)
    warn_of_leaks(context.problem, context.pilot)
    return context


def record_of(context: FitContext, solution: Solution, route: str, alpha: float | None = None) -> ModelRecord:
    problem = context.problem
    if alpha is not None:
        problem = replace(problem.with_alpha(alpha), settings=replace(problem.settings, alphas=(alpha,)))
    gap = solution.gap if math.isfinite(solution.gap) else None
    errors = standard_errors(problem, solution, context.pilot)
    return ModelRecord(problem, solution.beta, route, context.draws.key, gap, context.rows.scanner.passes, errors)


def warn_if_short(solutions: Sequence[Solution], alphas: Sequence[float], tol: float) -> None:
    """One warning, of the worst."""
    short = [(solution, alpha) for solution, alpha in zip(solutions, alphas, strict=True) if solution.gap > tol]
    if not short:
        return
    worst, alpha = max(short, key=lambda pair: pair[0].gap)
    reached = f"an estimated gap of {worst.gap:.1e}" if math.isfinite(worst.gap) else "an unknown gap"
    which = f" at alpha={alpha:g}, the worst of {len(short)} that fell short," if len(alphas) > 1 else ""
    warn(f"The fit{which} stopped at {reached}, short of tol={tol:g}: {worst.stop_reason}.")


def with_holdout(record: ModelRecord, holdout: Holdout, held: Scanner) -> ModelRecord:
    """The fit is done by now, so rows that cannot be scored cost only the report."""
    try:
        measured = measure(record, held)
    except CorefitError as error:
        warn(f"The model is fitted, but it has no metrics on the rows held out (holdout={holdout}). {error}")
        return record
    return replace(record, holdout={"split": str(holdout), **measured})
