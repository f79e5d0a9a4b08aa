"""How far to go along a step: the points at which a descent reads the rows, and the best of them so far."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from corefit.arrays import Floats
from corefit.design.encoded import EncodedBatch, Pass, Rows, State
from corefit.objective import Objective
from corefit.solvers.derivatives import Derivatives, Sums
from corefit.solvers.gram import Centring
from corefit.solvers.hessian import DenseHessian, Hessian
from corefit.solvers.step import Step


class OutOfPasses(Exception):
    pass


@dataclass
class _Rationed:
    rows: Rows
    left: float

    def run(self, task: Pass[EncodedBatch, State]) -> State:
        if self.left < 1:
            raise OutOfPasses
        self.left -= 1
        return self.rows.run(task)


@dataclass(frozen=True)
class Point:
    beta: Floats
    sums: Sums
    penalty: float

    @property
    def value(self) -> float:
        return self.sums.value + self.penalty


class LineSearch:
    """While `subsampled_hessian`, the Hessian is the sample's, and a pass sums only the value and the gradient."""

    def __init__(
        self, smooth: Objective, rows: Rows, sample: EncodedBatch, max_passes: float, subsampled_hessian: bool
    ) -> None:
        self.smooth, self.rows, self.sample = smooth, _Rationed(rows, max_passes), sample
        self.centring = Centring.of(sample, smooth.fit_intercept)
        self.subsampled_hessian, self.searching = subsampled_hessian, False
        self.best: Point | None = None
        self.lowest = math.inf

    def visit(self, beta: Floats, hessian: bool) -> Point:
        centring = self.centring if hessian and not self.subsampled_hessian else None
        return self._record(
            beta, self.rows.run(Derivatives(self.smooth.loss, beta, centring, not self.subsampled_hessian))
        )

    def _record(self, beta: Floats, sums: Sums) -> Point:
        point = Point(beta, sums, self.smooth.penalty_value(beta))
        if sums.exact + point.penalty < self.lowest or (self.best is not None and beta is self.best.beta):
            self.best, self.lowest = point, sums.exact + point.penalty
        return point

    def search(self, point: Point, step: Step, curvature: Hessian) -> Point | None:
        """A point along the step with a lower objective, by backtracking on a parabola."""
        if self.smooth.loss.quadratic and isinstance(curvature, DenseHessian) and not self.subsampled_hessian:
            predicted = self._predict(point, step, curvature)
            if predicted is not None:
                return predicted
        length, held = 1.0, self.rows.rows is self.sample
        if held and self.searching:
            length = best_length(self.smooth, self.sample, point.beta, step.change)
        if not self.smooth.loss.convex:  # a bounded loss may fall for ever, so a step at most quadruples the margins
            margin, shift = (np.median(np.abs(self.sample.x.matmul(beta))) for beta in (point.beta, step.change))
            length = min(length, 3 * (margin + 3) / (shift + 1e-100))
        for attempt in range(2 if self.subsampled_hessian else 60):
            if length * step.decrease < 1e-16 * point.value:
                break
            trial = self.visit(point.beta + length * step.change, hessian=attempt == 0)
            rise = trial.value - point.value
            if attempt == 0 and held:  # a step that gains what the model says needs no search, nor will the next
                searched, self.searching = self.searching, length != 1 or not 0.7 < -rise / step.decrease < 1.15
                if not (searched or rise < 0):
                    return self.search(point, step, curvature)
            if rise <= -1e-4 * min(length, 1) * step.decrease:
                return trial if attempt == 0 or self.subsampled_hessian else self.visit(trial.beta, hessian=True)
            shrink = length * step.decrease / (rise + 2 * length * step.decrease) if math.isfinite(rise) else 0
            length *= min(max(shrink, 0.1 if attempt < 4 else 0.01), 0.5)
        return None

    def _predict(self, point: Point, step: Step, curvature: DenseHessian) -> Point | None:
        """A quadratic loss is its own model, so the step's end needs no pass unless rounding spoils that model."""
        centred = Centring(-self.centring.centre).raw_step(step.change)
        if np.vdot(curvature.blur, centred**2) > 1e-7 * point.value:
            return None
        image = self.centring.raw_gradient(curvature.apply(centred))
        value = point.sums.value + float(np.vdot(point.sums.gradient + image / 2, step.change))
        beta = point.beta + step.change
        if value < 1e-3 * point.sums.value or not value + self.smooth.penalty_value(beta) < point.value:
            return None
        return self._record(beta, replace(point.sums, value=value, exact=value, gradient=point.sums.gradient + image))


# The minimum of the objective along a line, on rows held in memory.
#
# Backtracking stops short of a wall, such as a row with huge values that is about to be misclassified. The next
# Hessian then misses that row, and Newton's method runs into it again and again. The minimum lies on the wall.

FLAT = 0.05  # the search ends where the slope is within this share of the first


def best_length(objective: Objective, block: EncodedBatch, beta: Floats, change: Floats) -> float:
    """Beyond 1 only for a smooth penalty: the step itself says where coefficients reach 0."""
    z, shift = block.linear(beta), block.x.matmul(change)
    pulls = block.weigh(shift)

    def grad(length: float) -> float:
        behind, ahead = (objective.penalty_value(beta + (length + by) * change) for by in (-1e-6, 0))
        found = float(np.vdot(objective.loss.derivatives(block.y, z + length * shift)[0], pulls))
        return found + (ahead - behind) / 1e-6 if math.isfinite(found) else math.inf

    low, high, flat = 0.0, math.inf, FLAT * abs(grad(1e-6))
    length, longest = 1.0, 1.0 if objective.penalty.sparse else 64.0
    for _ in range(40):
        found = grad(length)
        if abs(found) <= flat or (found < 0 and length == longest):
            return length
        low, high = (length, high) if found < 0 else (low, length)
        length = 2 * low if high == math.inf else (low + high) / 2 if low else high / 4
    return low or length
