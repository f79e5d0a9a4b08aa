"""Damped Newton's method, on rows in memory or by passes. A loss with a corner is smoothed, ever more narrowly."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from corefit.arrays import Floats
from corefit.design.encoded import EncodedBatch, Rows
from corefit.losses.base import Domain, Loss
from corefit.losses.kinked import NonSmoothLoss, SmoothedLoss
from corefit.losses.margin import Logistic
from corefit.objective import Objective
from corefit.solvers.derivatives import Derivatives
from corefit.solvers.hessian import Hessian, hessian_of
from corefit.solvers.line_search import LineSearch, OutOfPasses, Point
from corefit.solvers.near_collinear import near_collinear_step
from corefit.solvers.step import Step, newton_step

MAX_STEPS = 400
STALE = 1e-3  # a borrowed curvature is taken afresh when the objective has fallen by this share


@dataclass(frozen=True)
class Solution:
    beta: Floats
    value: float  # the objective at `beta`
    gap: float  # an estimate of value/minimum − 1; infinite when nothing is known
    loss: Loss  # as last used: rounded, if it has a corner
    last: Floats  # the last iterate, which minimises `loss`. It differs from `beta` only for a rounded loss
    first_value: float  # the objective at the start
    curvature: Hessian | None  # the last that was used: the rows' own, or the sample's
    stop_reason: str | None = None  # why the tolerance was not reached


@dataclass(frozen=True)
class Goal:
    """Stop when the estimated gap is within `tol`, or within `share` of what has been gained since the start."""

    tol: float
    share: float = 0.0
    max_passes: float = math.inf
    chance: float = 0.0  # the share of the objective that a meaningless direction may gain on a sample


def minimise(
    objective: Objective,
    rows: Rows,
    sample: EncodedBatch,
    start: Floats,
    goal: Goal,
    *,
    subsampled_hessian: bool = False,
    width: float = 0,
    curvature: Hessian | None = None,
) -> Solution:
    """Minimise `objective` on `rows`, for which `sample` is a weighted stand-in.

    With `subsampled_hessian`, the sample's Hessian is used for as long as that works.
    The result is never worse than `start`. `width` is the first rounding of a corner; 0 takes a broad one.
    `curvature` is the sample's near `start`, if that is at hand.
    """
    descent = _Descent(
        objective, rows, sample, goal, subsampled_hessian, width or broad_width(objective.loss, sample, start)
    )
    descent.curvature = curvature
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            stop_reason = descent.run(start)
    except OutOfPasses:
        stop_reason = "max_passes ran out"
    beta = start if descent.best is None else descent.best.beta
    loss, last = descent.smooth.loss, start if descent.last is None else descent.last
    return Solution(beta, descent.lowest, descent.gap, loss, last, descent.first_value, descent.curvature, stop_reason)


def settle(objective: Objective, rows: Rows, sample: EncodedBatch, near: Solution) -> tuple[Floats, Floats]:
    """A point and its exact Newton step, close enough to the minimiser of `near.loss` that the step hardly matters.

    A dual point needs that. Rounded at a narrow width, a loss is quadratic only very near its minimiser.
    """
    width = near.loss.width if isinstance(near.loss, SmoothedLoss) else 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        return _Descent(objective, rows, sample, Goal(0), False, width).settle(near.last)


class _Descent(LineSearch):
    """Which step to take, with which curvature and rounding, and when to stop."""

    def __init__(
        self, objective: Objective, rows: Rows, sample: EncodedBatch, goal: Goal, subsampled_hessian: bool, width: float
    ) -> None:
        loss = objective.loss
        smooth = objective.with_loss(SmoothedLoss(loss, width)) if isinstance(loss, NonSmoothLoss) else objective
        super().__init__(
            smooth, rows, sample, goal.max_passes, subsampled_hessian and not isinstance(loss, NonSmoothLoss)
        )
        self.goal = goal
        self.curvature: Hessian | None = None
        self.last: Floats | None = None
        self.first_value = math.inf
        self.floor = 0.0  # the estimate of the minimum
        self.negligible = 0.0
        self.drift = 0.0  # the decrease since a borrowed curvature was taken

    @property
    def gap(self) -> float:
        if self.lowest <= self.negligible:
            return 0.0
        return max(self.lowest / self.floor - 1, 0.0) if self.floor > 0 else math.inf

    def run(self, start: Floats) -> str | None:
        point = self.visit(start, hessian=True)
        self.first_value, previous = self.lowest, math.inf
        for _ in range(MAX_STEPS):
            if not math.isfinite(point.value):
                return "the objective overflows: rescale the target or the largest columns"
            curvature = self._curvature(point)
            self.curvature, self.last = curvature, point.beta
            ample = 3 * max(self.goal.tol * point.value, point.sums.slack, 1e-14 * point.value)
            step = newton_step(self.smooth, point.beta, point.sums.gradient, curvature, ample)
            # The step changes the slack too, by up to the product of their roots.
            above = (math.sqrt(max(point.sums.slack, 0)) + math.sqrt(step.decrease)) ** 2
            self.floor = point.sums.exact + point.penalty - above
            arrived = self._arrived(step, previous)
            if arrived or step.decrease > 0.5 * previous:
                near_collinear = self._near_collinear(point, curvature, step)
                if near_collinear is not None and (better := self.search(point, near_collinear, curvature)) is not None:
                    point, previous = better, math.inf
                    continue
                if arrived and near_collinear is None:
                    return None
            stalled = self.subsampled_hessian and step.decrease > 0.3 * previous
            rounding_dominates = step.decrease < 0.3 * point.sums.slack
            better = None if stalled or rounding_dominates else self.search(point, step, curvature)
            previous, self.drift = step.decrease, self.drift + step.decrease
            if better is not None:
                point = better
            elif self.subsampled_hessian or (point.sums.slack > step.decrease and self._narrow(point)):
                self.subsampled_hessian, previous = False, math.inf
                point = self.visit(point.beta, hessian=True)
            else:
                self._note_negligible()
                return None if self.gap == 0 else "rounding errors hide any further decrease"
        return f"{MAX_STEPS} Newton steps were not enough: the problem is badly conditioned, so try a larger alpha"

    def settle(self, start: Floats) -> tuple[Floats, Floats]:
        point = self.visit(start, hessian=True)
        for left in range(30, -1, -1):
            curvature = self._curvature(point)
            step = newton_step(self.smooth, point.beta, point.sums.gradient, curvature)
            close = step.decrease <= (1e-12 if point.sums.slack else 1e-9) * point.value
            better = None if close or not left else self.search(point, step, curvature)
            if better is None:
                break
            point = better
        return point.beta, step.change

    def _arrived(self, step: Step, previous: float) -> bool:
        is_null = previous == math.inf and self.last is not None and not self.last[:-1].any()
        if self.floor < 0.9 * self.lowest and not is_null:
            self._note_negligible()
        gained = (self.first_value - self.lowest) / max(self.lowest, 1e-300)
        wanted = max(self.goal.tol, self.goal.share * gained)
        # Steps that shrink slowly are crossing an exponential tail, where the model sees only part of what is left.
        return self.gap <= (
            wanted if step.decrease < 0.1 * previous or isinstance(self.smooth.loss, SmoothedLoss) else wanted / 30
        )

    def _near_collinear(self, point: Point, curvature: Hessian, step: Step) -> Step | None:
        """A step that the Hessian misses, if its gain matters. The estimate of the minimum then allows for it."""
        near_collinear = near_collinear_step(self.smooth, self.sample, point.beta, point.sums.gradient, curvature)
        ignored = max(2 * step.decrease, self.goal.tol * point.value / 2, self.negligible, 1e-10 * point.value)
        if near_collinear is None or near_collinear.decrease <= max(ignored, self.goal.chance * point.value):
            return None
        self.goal = replace(self.goal, chance=0.0)  # the direction means something, so follow it to the end
        self.floor -= near_collinear.decrease
        return near_collinear

    def _note_negligible(self) -> None:
        """The objective of a perfect fit is rounding alone, on the scale of a constant's."""
        if not self.negligible:
            null = null_beta(self.smooth, self.sample)
            self.negligible = 1e-14 * self.sample.run(Derivatives(self.smooth.loss, null)).exact

    def _curvature(self, point: Point) -> Hessian:
        if point.sums.gram is not None:
            return hessian_of(point.sums.gram, self.centring, self.smooth, point.beta, self.rows)
        if self.curvature is not None and self.drift < STALE * point.value:
            return self.curvature
        self.drift = 0.0
        gram = self.sample.run(Derivatives(self.smooth.loss, point.beta, self.centring)).gram
        assert gram is not None
        return hessian_of(gram, self.centring, self.smooth, point.beta, self.sample)

    def _narrow(self, point: Point) -> bool:
        loss = self.smooth.loss
        if not isinstance(loss, SmoothedLoss) or point.sums.slack < 1e-15 * point.value:
            return False
        factor = np.clip(0.7 * (self.goal.tol * point.value / point.sums.slack) ** 0.6, 0.15, 0.6)
        self.smooth = self.smooth.with_loss(replace(loss, width=loss.width * float(factor)))
        return True


def solve(
    objective: Objective, block: EncodedBatch, tol: float = 1e-10, start: Floats | None = None, whole: bool = False
) -> Solution:
    """For a loss that is not convex, the best of the local minima from several starts.

    Weighted rows are a sample unless they are the `whole` input. No sample is calibrated along faint directions.
    """
    goal = Goal(tol, chance=0 if whole or block.batch.weights is None else 20 / len(block))
    if objective.loss.convex:
        starts = [_rough(objective, block) if start is None else start]
    else:
        starts = ([] if start is None else [start]) + _scattered(objective, block)
    return min((minimise(objective, block, block, beta, goal) for beta in starts), key=lambda found: found.value)


def _rough(objective: Objective, block: EncodedBatch) -> Floats:
    """The fit of every eighth row where that saves Newton's method its first steps, and otherwise the constant."""
    null = null_beta(objective, block)
    if (
        objective.loss.quadratic
        or isinstance(objective.loss, NonSmoothLoss)
        or len(block) < 8 * max(12 * null.size, 500)
    ):
        return null
    few = block.take(np.arange(0, len(block), 8))
    if not few.weights.any():
        return null
    rough = solve(objective.with_alpha(objective.alpha / 3), few, 1e-2).beta
    with np.errstate(over="ignore", invalid="ignore"):
        values = [block.sum(objective.loss.value(block.y, block.linear(beta))) for beta in (rough, null)]
    return rough if values[0] + objective.penalty_value(rough) < values[1] else null


def _scattered(objective: Objective, block: EncodedBatch) -> list[Floats]:
    """Zero, the logistic fit at three lengths, and two seeded disturbances of it."""
    convex = solve(objective.with_loss(Logistic()), block, 1e-4).beta
    noise = np.random.default_rng(0).standard_normal((2, *convex.shape))
    return [np.zeros_like(convex), convex, 3 * convex, 10 * convex, *(2 * convex * (1 + noise / 2))]


def null_beta(objective: Objective, sample: EncodedBatch) -> Floats:
    """No coefficients, and intercepts near the best constant."""
    beta = np.zeros((sample.x.width + 1, sample.y.shape[1]))
    if objective.fit_intercept:
        shares, offset = sample.weights / sample.weights.sum(), sample.batch.offset
        beta[-1] = objective.loss.link(shares @ sample.y) - (0 if offset is None else shares @ offset)
    return beta


def broad_width(loss: Loss, sample: EncodedBatch, beta: Floats) -> float:
    """A rounding of the loss's corner that takes in a fair share of the rows: a quarter of the typical residual."""
    if not isinstance(loss, NonSmoothLoss):
        return 0.0
    sizes = np.abs(loss.residual(sample.y, sample.linear(beta)))
    typical = max(float(np.median(sizes)), 0.05 * float(np.mean(sizes))) or 1.0
    return (min(typical, 1.0) if loss.target_domain is Domain.TWO_CLASSES else typical) / 4
