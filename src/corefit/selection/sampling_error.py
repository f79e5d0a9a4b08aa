"""How far a difference between two models' deviances on a coreset may be from that on all rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from corefit.arrays import Floats, Integers
from corefit.coresets.method import EXACT
from corefit.coresets.record import CoresetRecord
from corefit.coresets.second_moments import Tangent
from corefit.coresets.submodels import solve_coreset
from corefit.design.encoded import Rows
from corefit.errors import CorefitError
from corefit.solvers.derivatives import Derivatives
from corefit.solvers.gram import Centring

DEVIATIONS = 3


class SamplingError:
    """The error of the coreset's weighted sum of some terms.

    Where the coreset's gap is known, it bounds the error of the gradient at its fit. So the part of the terms that a
    regression on the rows' gradients explains has that bound, and only the rest has the variance of a random sample.
    Calibrated second moments remove much of the rest too, so this errs on the high side.
    """

    def __init__(self, record: CoresetRecord) -> None:
        problem, block = record.problem, record.problem.encoding.encode(record.rows).compact()
        # A row's own weight is known only if all are 1. Otherwise each row is taken to have been drawn by chance.
        own = float(problem.encoding.spec.weights is None and problem.summary.weight == problem.summary.rows)
        self.spread = np.sqrt(block.weights * np.abs(block.weights - own)) * (record.guarantee != EXACT)
        self.gradients, self.reach, self.tangent = np.zeros((len(block), 0)), 0.0, None
        self.luck = float(self.spread @ self.spread / block.weights.sum())  # the deviance that a parameter gains by it
        if record.gap is not None and math.isfinite(record.gap) and len(block) > 4 * problem.parameters:
            objective, solution = problem.objective, solve_coreset(problem.objective, block, True)
            self.tangent = Tangent.of(objective, block, solution.beta, Centring.of(block, objective.fit_intercept))
            self.gradients = self.spread[:, None] * self.tangent.gradient_terms()
            self.reach, self.luck = math.sqrt(2 * record.gap * solution.value), 0.0
            self.unit = solution.value / problem.summary.weight
        self.regression = np.linalg.pinv(self.gradients, 1e-6)

    def __call__(self, terms: Floats, parameters: int) -> float:
        """Return the error for two fits that differ in so many `parameters`, which may fit the sample's noise."""
        scaled = self.spread * terms
        slopes = self.regression @ scaled
        rest = float(np.linalg.norm(scaled - self.gradients @ slopes)) / math.sqrt(1 - len(slopes) / len(terms))
        luck = self.luck * (parameters + DEVIATIONS * math.sqrt(2 * parameters))
        return DEVIATIONS * rest + self.reach * float(np.linalg.norm(slopes)) + luck

    def misses_of(self, rows: Rows, is_checked: bool) -> Misses | None:
        """Return what the coreset misses of the sums of `rows`, from one pass, or None if its gap is not known.

        With `is_checked`, rows whose gradient is far beyond what that gap allows are refused.
        """
        if (tangent := self.tangent) is None:
            return None
        task = Derivatives(tangent.objective.loss, tangent.beta, tangent.centring)
        exact, own = rows.run(task), tangent.sample.run(task)
        gradient = tangent.centring.centred_gradient(exact.gradient - own.gradient).ravel()
        if is_checked and not np.square(gradient @ tangent.root).sum() <= 100 * self.reach**2 + 4 * self.unit:
            raise CorefitError(
                "The data has the totals of this coreset's rows, but another fit. Check that the target, the weights "
                "and the features are still in the same order."
            )
        return Misses(tangent, self.spread, exact.value - own.value, gradient, exact.hessian() - tangent.hessian)


@dataclass(frozen=True)
class Corrected:
    """A fit's criterion with the coreset's miss added, and what is still uncertain in it."""

    value: float
    noise: Floats  # each row's share in the standard deviation
    drift: float  # what the optimum of all rows gains on the coreset's, which is in `value` but may be off by as much

    def may_beat(self, other: Corrected) -> bool:
        error = DEVIATIONS * float(np.linalg.norm(self.noise - other.noise)) + self.drift + other.drift
        return not self.value - other.value >= error


@dataclass(frozen=True)
class Misses:
    """The loss of all rows less the coreset's, to second order about the coreset's own fit. Only the rest is noise."""

    tangent: Tangent
    spread: Floats
    value: float
    gradient: Floats
    hessian: Floats

    def corrected(self, places: Integers, beta: Floats, value: float, terms: Floats, slope: float) -> Corrected:
        """Correct the criterion's `value` for the fit `beta` of the features at `places`.

        Each row has `terms` in it, which are `slope` times its loss.
        """
        tangent = self.tangent
        move = tangent.centring.centred_step(beta - tangent.beta).ravel()
        pull = self.hessian @ move
        miss = self.value + float((self.gradient + pull / 2) @ move)
        is_free = np.zeros(beta.shape, bool)
        is_free[places] = True
        own = np.flatnonzero(is_free & tangent.objective.free(beta))
        hessian = (tangent.hessian + self.hessian)[np.ix_(own, own)]
        scale = 1 / np.sqrt(np.maximum(np.diagonal(hessian), 1e-300))
        gradient = scale * (self.gradient + pull)[own]
        gain = float(gradient @ np.linalg.lstsq(hessian * scale * scale[:, None], gradient, rcond=1e-13)[0]) / 2
        noise = self.spread * (terms - slope * tangent.expansion(move))
        return Corrected(value + slope * (miss - gain), noise, slope * abs(gain))
