"""Forward and backward selection by AIC or BIC on a coreset, with all rows called in where it cannot decide."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from corefit.arrays import Floats
from corefit.coresets.checked import within_tol
from corefit.coresets.record import CoresetRecord
from corefit.coresets.second_moments import Tangent
from corefit.coresets.submodels import feature_places, fit_on, narrowed, solve_coreset
from corefit.coresets.survey import FitContext
from corefit.design.problem import Problem
from corefit.errors import CorefitError, unknown, warn
from corefit.evaluation.evaluate import survey_rows
from corefit.fitting.driver import record_of, require_rows, warn_if_short
from corefit.fitting.routes import fit_all
from corefit.io.budget import checked_memory
from corefit.io.roles import Roles
from corefit.losses.base import Dispersion
from corefit.models.inference import objection, uncertainties
from corefit.models.storage import ModelRecord
from corefit.plan import MAX_DENSE
from corefit.solvers.descent import DEFAULT_TOL
from corefit.solvers.gram import Centring, Gram
from corefit.solvers.newton import Solution, solve

Columns: TypeAlias = frozenset[str]

CRITERIA = ("aic", "bic")
DIRECTIONS = ("both", "forward", "backward")
DEVIATIONS = 3  # of the coreset's sampling error, within which two models count as level
PARSIMONY = 0.05  # is added for each column that repeats others, so that it goes although it costs no parameter
SEARCH_GAP = 1e-9  # what a coreset is built to, where all rows are at hand and the given one has no known gap


def select_columns(
    record: CoresetRecord, columns: Sequence[str], criterion: str, direction: str, context: FitContext | None
) -> ModelRecord:
    """Return the unpenalised model of the chosen `columns`, fitted to all rows if their `context` is given."""
    if context is not None and record.gap is None:
        rebuilt = within_tol(context, len(record.rows), SEARCH_GAP, warns=False)
        record = replace(record, rows=rebuilt.rows, method=rebuilt.method, gap=rebuilt.gap)
    search = _Search(record, criterion, context)
    chosen, steps = search.run(columns, direction)
    selection = {"criterion": criterion, "direction": direction, "steps": steps}
    if context is None:
        if count := sum(step["status"] == "undecided" for step in steps):
            closer = "" if record.gap is not None else " A coreset that is built with tol (--tol) decides far more."
            warn(
                f"{count} of {len(steps)} steps are undecided: within the coreset's error, all rows might choose "
                f"otherwise. Give the rows as data= (--data) to settle them.{closer}"
            )
        return replace(fit_on(record, search.problem, chosen), selection=selection)
    narrow, solution = search.on_all_rows(chosen)
    warn_if_short(narrow.problem, [solution], [0.0], DEFAULT_TOL)
    return replace(record_of(narrow, solution, record.method, 0.0), selection=selection)


def checked_search(problem: Problem, criterion: str, direction: str) -> tuple[str, str]:
    """Return the two names in their own spelling, once the problem is known to have a likelihood."""
    for subject, given, known in (("criterion", criterion, CRITERIA), ("direction", direction, DIRECTIONS)):
        if str(given).lower() not in known:
            raise unknown(subject, given, known)
    problem.require_classes()
    loss = problem.objective.loss
    if not (loss.dispersion_rule is Dispersion.FIXED or (loss.quadratic and problem.encoding.outputs == 1)):
        raise CorefitError(
            f"AIC and BIC need a likelihood, which the {loss} loss does not give here. They serve the logistic, "
            "multinomial and poisson losses, and the squared loss of one target. Try fit(penalty='l1') instead."
        )
    if problem.summary.is_estimate:
        raise CorefitError("AIC and BIC count rows, and a segment's are not known. Build with where= in its place.")
    if objection(problem.with_alpha(0.0)):
        raise CorefitError("AIC and BIC count rows, and class weights are not counts. Build without class_weight.")
    if not Gram.has_matrix(problem.encoding.width + 1, problem.encoding.outputs):
        raise CorefitError(
            f"select takes up to {MAX_DENSE:,} parameters, and this coreset has {problem.parameters:,}. "
            "Try fit(penalty='l1') instead."
        )
    return criterion.lower(), direction.lower()


def context_for(record: CoresetRecord, data: Any, roles: Roles, engine: str | None, memory: Any) -> FitContext:
    """Survey `data`, which has to hold the very rows that the coreset stands for."""
    require_rows(data)
    problem = record.problem
    beta = np.zeros((problem.encoding.width + 1, problem.encoding.outputs))
    blank = ModelRecord(problem, beta, record.method, record.seed, None, 0)
    rows = survey_rows(blank, data, roles, [], engine, False, checked_memory(memory))
    if (context := rows.training(blank)) is None:
        raise CorefitError(
            f"The data is not what this coreset stands for: {problem.summary.rows:,} rows, with the same values, "
            f"target, weights and offsets. The data has {rows.count:,} rows."
        )
    return context


@dataclass(frozen=True)
class _Fitted:
    beta: Floats  # for all the features, with 0 for those that are left out
    value: float  # of the criterion
    terms: Floats  # what each row adds to it, for each unit of weight


class _Search:
    def __init__(self, record: CoresetRecord, criterion: str, context: FitContext | None) -> None:
        self.problem, self.rows, self.context = record.problem.with_alpha(0.0), record.rows, context
        self.block = self.problem.encoding.encode(record.rows).compact()
        self.count = self.problem.summary.weight  # a row of weight w counts as w rows
        self.price = 2.0 if criterion == "aic" else math.log(max(self.count, 1.0))
        self.error = _SamplingError(record)
        gram = self.block.x.gram(np.ones(len(self.block)), Centring.of(self.block, self.has_intercept).centre)
        scale = 1 / np.sqrt(np.maximum(np.diagonal(gram), 1e-300))
        self.correlations = gram * scale * scale[:, None]
        self.fitted: dict[Columns, _Fitted] = {}
        self.settled: dict[Columns, tuple[FitContext, Solution]] = {}

    @property
    def has_intercept(self) -> bool:
        return self.problem.objective.fit_intercept

    def run(self, columns: Sequence[str], direction: str) -> tuple[Columns, list[dict[str, Any]]]:
        """Take the best single move until none improves the criterion. Return the columns, and the steps."""
        current, steps = frozenset(columns if direction == "backward" else ()), []
        seen = {current}
        while True:
            moves = {other: move for other, move in _moves(current, columns, direction) if other not in seen}
            moves = {current: ("stop", None)} | moves
            if not self.has_intercept:
                moves.pop(frozenset(), None)
            if not moves:
                raise CorefitError("No feature is left, and there is no intercept, so there is nothing to choose.")
            best, rivals = self._leaders(list(moves), current)
            if rivals and self.context is not None:
                best, *rivals = sorted([best, *rivals], key=self._exact_value)
            change, error = self._change(current, best)
            status = "decided" if not rivals else "undecided" if self.context is None else "settled"
            action, column = moves[best]
            named = [" ".join(filter(None, moves[rival])) for rival in rivals]
            steps.append(
                {
                    "action": action,
                    "column": column,
                    "change": change,
                    "error": error,
                    "status": status,
                    "rivals": named,
                }
            )
            if best == current:
                return current, steps
            seen.add(current := best)

    def _leaders(self, candidates: list[Columns], current: Columns) -> tuple[Columns, list[Columns]]:
        """Return the best on the coreset, and those that are within the coreset's error of it."""
        start = self._fit(current, None).beta
        fits = {columns: self._fit(columns, start) for columns in candidates}
        best, *others = sorted(fits, key=lambda columns: fits[columns].value)
        lead = {columns: fits[columns].value - fits[best].value for columns in others}
        return best, [one for one in others if lead[one] < self.error(fits[one].terms - fits[best].terms)]

    def _change(self, old: Columns, new: Columns) -> tuple[float, float]:
        if old in self.settled and new in self.settled:
            return self._exact_value(new) - self._exact_value(old), 0.0
        before, after = self.fitted[old], self.fitted[new]
        return after.value - before.value, self.error(after.terms - before.terms)

    def _fit(self, columns: Columns, start: Floats | None) -> _Fitted:
        if columns not in self.fitted:
            (problem, narrowing), places = narrowed(self.problem, columns), feature_places(self.problem, columns)
            beta = np.zeros((self.block.x.width + 1, self.block.y.shape[1]))
            if problem.parameters:
                block = problem.encoding.encode(narrowing(self.rows)).compact()
                # Without one of its columns, a fit can be far worse a start than the null model.
                near = None if start is None or np.delete(start, places, axis=0).any() else start[places]
                beta[places] = solve(problem.objective, block, 1e-10, near).beta
            losses = problem.objective.loss.value(self.block.y, self.block.widened().linear(beta)).sum(axis=1)
            value, slope = self._criterion(float(self.block.weights @ losses), columns)
            self.fitted[columns] = _Fitted(beta, value, slope * losses)
        return self.fitted[columns]

    def _criterion(self, total: float, columns: Columns) -> tuple[float, float]:
        """Return the criterion for this summed loss, but for a constant, and its slope in that sum."""
        problem = self.problem
        places = feature_places(problem, columns)[: None if self.has_intercept else -1]
        rank = np.count_nonzero(np.linalg.eigvalsh(self.correlations[np.ix_(places, places)]) > 1e-12)
        is_multiclass = problem.encoding.classes is not None and problem.encoding.positive is None
        cost = self.price * int(rank) * (problem.encoding.outputs - is_multiclass)
        cost += PARSIMONY * max(len(columns) + self.has_intercept - int(rank), 0)
        if not problem.objective.loss.quadratic:
            return 2 * total + cost, 2.0
        total = max(total, 1e-24 * self.block.sum(self.block.y**2), 1e-300)  # below this, a fit is perfect
        return self.count * math.log(total) + cost, self.count / total

    def on_all_rows(self, columns: Columns) -> tuple[FitContext, Solution]:
        assert self.context is not None
        if columns not in self.settled:
            whole = self.context
            problem, narrowing = narrowed(whole.problem.with_alpha(0.0), columns)
            rows = whole.rows.narrowed(problem, narrowing)
            context = FitContext(problem, rows, narrowing(whole.pilot_rows), whole.draws)
            coreset = context.block(narrowing(self.rows))
            self.settled[columns] = context, fit_all(context, DEFAULT_TOL, coreset=coreset)[0]
        return self.settled[columns]

    def _exact_value(self, columns: Columns) -> float:
        solution = self.on_all_rows(columns)[1]
        return self._criterion(solution.minimum or solution.value, columns)[0]


def _moves(current: Columns, columns: Sequence[str], direction: str) -> Iterator[tuple[Columns, tuple[str, Any]]]:
    for column in columns:
        if column in current and direction != "forward":
            yield current - {column}, ("drop", column)
        elif column not in current and direction != "backward":
            yield current | {column}, ("add", column)


class _SamplingError:
    """How far the coreset's weighted sum of some terms may be from their sum over all rows.

    Where the coreset's gap is known, it bounds the error of the gradient at its fit. So the part of the terms that a
    regression on the rows' gradients explains has that bound, and only the rest has the variance of a random sample.
    Calibrated second moments remove much of the rest too, so this errs on the high side.
    """

    def __init__(self, record: CoresetRecord) -> None:
        problem, block = record.problem, record.problem.encoding.encode(record.rows).compact()
        self.spread = block.weights * np.sqrt(uncertainties(problem, block))
        self.gradients, self.reach = np.zeros((len(block), 0)), 0.0
        if record.gap is not None and math.isfinite(record.gap) and len(block) > 4 * problem.parameters:
            objective, solution = problem.objective, solve_coreset(problem.objective, block, True)
            tangent = Tangent.of(objective, block, solution.beta, Centring.of(block, objective.fit_intercept))
            self.gradients = self.spread[:, None] * tangent.gradient_terms()
            self.reach = math.sqrt(2 * record.gap * solution.value)
        self.regression = np.linalg.pinv(self.gradients, 1e-6)

    def __call__(self, terms: Floats) -> float:
        scaled = self.spread * terms
        slopes = self.regression @ scaled
        rest = float(np.linalg.norm(scaled - self.gradients @ slopes)) / math.sqrt(1 - len(slopes) / len(terms))
        return DEVIATIONS * rest + self.reach * float(np.linalg.norm(slopes))
