"""Calibration (Deville and Särndal, 1992): move a sample's weights until chosen sums equal the whole input's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from corefit.arrays import Floats
from corefit.design.matrix import Design
from corefit.solvers.gram import Gram
from corefit.solvers.linalg import conjugate_gradient
from corefit.solvers.preconditioner import Preconditioner

BOUND = 3.0  # no weight moves by more than this factor: unbounded raking can rest the whole fit on a few rows
RIDGE = 1e-4  # relative to the sample's own noise; it keeps sums that cannot be matched from pulling at the rest
SETTLED = 1e-5  # the squared miss, relative to that noise, that is not worth another step


@dataclass(frozen=True)
class Constraint:
    """Σ w·xᵀ·multipliers = totals. A miss m, in the metric's centred coordinates, costs mᵀM⁻¹m."""

    x: Design
    multipliers: Floats  # n × K
    totals: Floats  # D × K, centred
    preconditioner: Preconditioner

    def sums(self, weights: Floats) -> Floats:
        return self.preconditioner.centring.centred_gradient(self.x.rmatmul(self.multipliers * weights[:, None]))

    def tilt(self, dual: Floats) -> Floats:
        return np.einsum("ik,ik->i", self.x.matmul(self.preconditioner.centring.raw_step(dual)), self.multipliers)

    def stiffness(self, rows: Floats, noise: float) -> Preconditioner:
        """This constraint's own part of the dual's Hessian, each output apart."""
        centring = self.preconditioner.centring
        gram = Gram.of(self.x, centring.centre, rows, self.multipliers**2, None)
        return self.preconditioner.plus(gram, RIDGE * noise)


def rake(weights: Floats, chances: Floats, constraints: Sequence[Constraint]) -> tuple[Floats, float, float]:
    """The new weights, and the size of the misses after and before, relative to the sample's noise.

    A weight becomes w·g(a·cᵀλ), where c is the row's term in the sums and g runs from 1/BOUND to BOUND. The freedom
    a ≈ w·(1 − chance) is the row's share in the sample's variance, so a row that was certain to be kept, and stands
    only for itself, hardly moves. Newton's method finds λ, on the convex dual.
    """
    dual = _Dual(weights, weights * (1.02 - chances), constraints)
    point = np.zeros(sum(c.totals.size for c in constraints))
    tilt = np.zeros(len(weights))
    for step in range(12):
        factors, slopes = _factors(tilt)
        gradient = dual.sums(weights * factors) - dual.totals + dual.penalise(point)
        size = gradient @ dual.precondition(gradient)
        if step == 0:
            start = size
        if size <= SETTLED * len(point):
            break
        stiffness = weights * dual.freedom * slopes
        direction = -conjugate_gradient(
            partial(dual.hessian, stiffness), dual.preconditioner(stiffness), gradient, 0.05, 30
        )
        change = dual.freedom * dual.tilt(direction)
        length = dual.step_length(tilt, change, point, direction, float(gradient @ direction))
        point, tilt = point + length * direction, tilt + length * change
    raked = weights * _factors(tilt)[0]
    miss = dual.sums(raked) - dual.totals
    return raked, float(miss @ dual.precondition(miss)), float(start)


def _factors(tilt: Floats) -> tuple[Floats, Floats]:
    """g and g′: a logistic curve from 1/BOUND to BOUND, with g(0) = g′(0) = 1."""
    low, span = 1 / BOUND, BOUND - 1 / BOUND
    rate = span / ((1 - low) * (BOUND - 1))
    share = (1 + np.tanh((rate * tilt + np.log((1 - low) / (BOUND - 1))) / 2)) / 2
    return low + span * share, rate * span * share * (1 - share)


class _Dual:
    """The constraints side by side, each scaled by the noise that sampling puts in its sums."""

    def __init__(self, weights: Floats, freedom: Floats, constraints: Sequence[Constraint]) -> None:
        self.weights, self.freedom, self.constraints = weights, freedom, constraints
        self.totals = np.concatenate([c.totals.ravel() for c in constraints])
        self.stops = np.cumsum([c.totals.size for c in constraints])
        self.noise = [self._noise(c) for c in constraints]

    def _noise(self, constraint: Constraint) -> float:
        leverages = constraint.preconditioner.leverages(constraint.x)
        variance = (self.weights * self.freedom) @ np.vecdot(constraint.multipliers**2, leverages)
        return float(variance / constraint.totals.size + 1e-200)

    def _split(self, vector: Floats) -> list[tuple[Constraint, float, Floats]]:
        pieces = zip(self.constraints, self.noise, self.stops, strict=True)
        return [(c, noise, vector[stop - c.totals.size : stop].reshape(c.totals.shape)) for c, noise, stop in pieces]

    def sums(self, weights: Floats) -> Floats:
        return np.concatenate([c.sums(weights).ravel() for c in self.constraints])

    def tilt(self, vector: Floats) -> Floats:
        return np.sum([c.tilt(piece) for c, _, piece in self._split(vector)], axis=0)

    def penalise(self, vector: Floats) -> Floats:
        return np.concatenate(
            [RIDGE * n * c.preconditioner.apply(piece).ravel() for c, n, piece in self._split(vector)]
        )

    def precondition(self, vector: Floats) -> Floats:
        return np.concatenate([c.preconditioner.solve(piece).ravel() / n for c, n, piece in self._split(vector)])

    def preconditioner(self, stiffness: Floats) -> Callable[[Floats], Floats]:
        metrics = [c.stiffness(stiffness, noise) for c, noise in zip(self.constraints, self.noise, strict=True)]
        return lambda vector: np.concatenate(
            [
                preconditioner.solve(piece).ravel()
                for preconditioner, (_, _, piece) in zip(metrics, self._split(vector), strict=True)
            ]
        )

    def hessian(self, stiffness: Floats, vector: Floats) -> Floats:
        return self.sums(stiffness * self.tilt(vector)) + self.penalise(vector)

    def step_length(self, tilt: Floats, change: Floats, point: Floats, direction: Floats, grad: float) -> float:
        """The longest of 1, ½, ¼, … at which the dual has not yet turned steeply upward."""
        pulled, rows = self.penalise(direction), self.weights * change / self.freedom
        for length in 0.5 ** np.arange(20):
            moved = rows @ _factors(tilt + length * change)[0] - self.totals @ direction
            if moved + pulled @ (point + length * direction) <= -0.5 * grad:
                return float(length)
        return 0.0
