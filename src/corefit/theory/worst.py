"""A search for the θ at which a coreset's objective is furthest from that of all rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from corefit.arguments import checked_seed
from corefit.arrays import Floats
from corefit.coresets.method import Request
from corefit.design.encoded import EncodedBatch, Rows
from corefit.errors import CorefitError
from corefit.io.roles import Roles
from corefit.objective import Objective
from corefit.solvers.derivatives import Derivatives, Values
from corefit.solvers.newton import solve
from corefit.theory.bounds import context_of

SCATTERED = 200
CLIMBS = 3  # for each sign of the error
CLIMB_PASSES = 40


@dataclass(frozen=True)
class WorstError:
    """|F_coreset/F − 1| at the worst query found. The true worst can be larger, never smaller."""

    error: float
    coef: Floats
    intercept: Any


def worst_error(
    coreset: Any,
    data: Any,
    target: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    queries: Any = None,
    radius: float | None = None,
    seed: int = 0,
) -> WorstError:
    """Measure a `Coreset` against the rows that it was built from, in up to about 350 passes.

    It tries coefficients of every scale, with ‖θ‖ up to `radius`, and climbs from the worst few. `queries` are
    further coefficient vectors to start from, one in each row, with an intercept of 0.
    """
    record = getattr(coreset, "_record", None)
    if not hasattr(record, "rows"):
        raise CorefitError(f"worst_error takes a Coreset first, not {type(coreset).__name__}. Make one with build.")
    assert record is not None
    problem = record.problem
    context = context_of(data, Roles(target, weights, offset, exposure), problem.settings)
    if not context.problem.summary.matches(problem.summary) or context.problem.encoding.names != problem.encoding.names:
        raise CorefitError("These are not the rows that the coreset was built from. Give the same data and weights.")
    sample = context.block(record.rows)
    search = _Search(context.rows, sample, problem.objective, Request.checked(radius=radius).radius)
    starts = search.scattered(context.pilot, np.random.default_rng(checked_seed(seed))) + _given(queries, sample)
    error, beta = search.run(starts, _typical(context.pilot))
    single = beta.shape[1] == 1
    return WorstError(error, beta[:-1, 0] if single else beta[:-1].T, float(beta[-1, 0]) if single else beta[-1])


def _given(queries: Any, sample: EncodedBatch) -> list[Floats]:
    if queries is None:
        return []
    thetas, width, outputs = np.atleast_2d(np.asarray(queries, float)), sample.x.width, sample.y.shape[1]
    if thetas[0].size != width * outputs:
        raise CorefitError(f"Each of queries must hold {width * outputs:,} coefficients, not {thetas[0].size:,}.")
    return [np.vstack([theta.reshape(outputs, width).T, np.zeros(outputs)]) for theta in thetas]


def _typical(pilot: EncodedBatch) -> Floats:
    """For each row of `beta`, the change that moves a typical prediction by 1."""
    squares = pilot.x.squared().rmatmul(pilot.weights[:, None]) / pilot.weights.sum()
    return 1 / np.sqrt(np.where(squares > 0, squares, 1))


@dataclass(frozen=True)
class _Search:
    rows: Rows
    sample: EncodedBatch
    objective: Objective
    radius: float | None

    def scattered(self, pilot: EncodedBatch, generator: np.random.Generator) -> list[Floats]:
        """Zero, the coreset's fit, and random steps of every scale from each."""
        fit = solve(self.objective, self.sample, 1e-4).beta
        scales = np.geomspace(1e-2, 1e5, SCATTERED // 2)[:, None, None] * max(np.abs(pilot.y).mean(), 1e-3)
        steps = scales * _typical(pilot) * generator.standard_normal((2, len(scales), *fit.shape))
        return [0 * fit, fit, *steps[0], *(fit + steps[1])]

    def run(self, starts: Sequence[Floats], units: Floats) -> tuple[float, Floats]:
        betas = [self.allowed(beta) for beta in starts]
        order = np.argsort(self.errors(betas))
        betas += [self.climb(betas[at], -1, units) for at in order[:CLIMBS]]
        betas += [self.climb(betas[at], 1, units) for at in order[-CLIMBS:]]
        signed = self.errors(betas)
        betas += [self.climb(betas[signed.argmin()], -1, units), self.climb(betas[signed.argmax()], 1, units)]
        errors = np.abs(self.errors(betas))
        return float(errors.max()), betas[errors.argmax()]

    def allowed(self, beta: Floats) -> Floats:
        theta, intercept = beta[:-1], beta[-1] * self.objective.fit_intercept
        length = np.linalg.norm(self.objective.units * theta)
        return np.vstack([theta * self.radius / length if self.radius and length > self.radius else theta, intercept])

    def errors(self, betas: Sequence[Floats]) -> Floats:
        """Signed, and 0 where the objective is 0 or overflows."""
        task = Values(self.objective.loss, betas)
        whole, penalties = self.rows.run(task), np.array([self.objective.penalty_value(beta) for beta in betas])
        with np.errstate(all="ignore"):
            return np.nan_to_num((self.sample.run(task) - whole) / (whole + penalties), posinf=0, neginf=0)

    def climb(self, start: Floats, sign: int, units: Floats) -> Floats:
        units = units * (np.linalg.norm(start / units) or 1.0)

        def descent(point: Floats) -> tuple[float, Floats]:
            error, grad = self.error_and_slope(self.allowed(units * point.reshape(start.shape)))
            return -sign * error, -sign * (units * grad).ravel()

        found = minimize(
            descent, (start / units).ravel(), jac=True, method="L-BFGS-B", options={"maxfun": CLIMB_PASSES}
        )
        return self.allowed(units * found.x.reshape(start.shape))

    def error_and_slope(self, beta: Floats) -> tuple[float, Floats]:
        objective, task = self.objective, Derivatives(self.objective.loss, beta, precise=True)
        whole, part = self.rows.run(task), self.sample.run(task)
        value = np.float64(whole.value + objective.penalty_value(beta))
        rise = whole.gradient + objective.penalty_gradient(beta) + objective.kinks(beta) * np.sign(beta)
        with np.errstate(all="ignore"):
            error = (part.value - whole.value) / value
            grad = (part.gradient - whole.gradient - error * rise) / value * objective.free(beta)
        return (float(error), grad) if np.isfinite(grad).all() else (0.0, np.zeros_like(beta))
