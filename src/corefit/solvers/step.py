"""Newton's step: the minimiser of the loss's quadratic model plus the penalty."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from corefit.arrays import Floats
from corefit.losses.base import Domain
from corefit.objective import Objective
from corefit.solvers.hessian import FactoredHessian, Hessian, HessianOperator

MAX_SECANTS = 8
MOST_ENTERING = 32  # in one round, unless more are in already: the columns of a wide table must not all come at once


@dataclass(frozen=True)
class Step:
    change: Floats
    decrease: float  # of the model: the estimate of how far the objective is above its minimum
    solved: bool  # whether the step's end meets the model's optimality conditions


def newton_step(
    objective: Objective, beta: Floats, gradient: Floats, curvature: Hessian, ample: float = math.inf
) -> Step:
    """`gradient` is the loss's. A step that gains more than `ample` may be left rough, if refining it needs passes."""
    gradient, stored = curvature.centring.centred_gradient(gradient), not isinstance(curvature, HessianOperator)
    free = _movable(objective, beta, curvature)
    if objective.has_kinks:
        model = _ActiveSet(objective, beta, gradient, curvature, free)
        solved = model.minimise() if stored else model.approach(ample)
        change, decrease = model.change, -model.value
    else:
        (change, decrease), solved = _smooth_step(objective, beta, gradient, curvature, free), stored
    return Step(curvature.centring.raw_step(change), max(decrease, 0.0) if decrease == decrease else math.inf, solved)


def _smooth_step(
    objective: Objective, beta: Floats, gradient: Floats, curvature: Hessian, free: np.ndarray
) -> tuple[Floats, float]:
    """Return the centred step under a penalty without a corner, and at least what the model can gain.

    A penalty that is not quadratic enters by its secants. Poor ones are drawn again, to the end of the step.
    """
    slopes, ridge = objective.penalty_gradient(beta), objective.penalty_curvature(beta, gradient)
    if least := objective.alpha * objective.penalty.least_curvature(objective.units * beta[:-1]):
        # Collinear columns share their pull, so none gets as far as `ridge` assumes. Tiny ones must not stick.
        ridge = np.maximum(ridge, np.minimum(least * objective.spread(beta) ** 2, 1e-3 * curvature.diagonal))
    tried = []
    for _ in range(1 if isinstance(curvature, HessianOperator) else MAX_SECANTS):
        change = -curvature.solve(gradient + slopes, ridge, np.zeros_like(beta), free)
        decrease = -float(np.vdot(gradient + slopes, change)) / 2
        if objective.alpha == 0 or objective.penalty.quadratic:
            return change, decrease
        # The conjugate says what the slope that the model ends with can gain.
        ending = slopes + ridge * change
        missed = max(objective.penalty_gap(beta, ending) - float(np.vdot(ridge * change, change)) / 2, 0.0)
        tried.append((change, decrease + missed))
        growth = objective.penalty_value(beta + change) - objective.penalty_value(beta)
        overrun = growth - float(np.vdot(slopes + ridge * change / 2, change)) - 1e-14 * objective.penalty_value(beta)
        if not max(missed, overrun) > 0.2 * decrease:
            break
        reached = objective.penalty_gradient(beta + change)
        ridge = np.sqrt(objective.penalty_curvature(beta, -ending) * objective.penalty_curvature(beta, -reached))
    return tried[-1][0], min(bound for _, bound in tried)


def _movable(objective: Objective, beta: Floats, curvature: Hessian) -> np.ndarray:
    """Return the entries that a step may change.

    Adding one number to every class changes no probability. A factor would follow the gradient's rounding in that
    direction without end, so it holds the last class still wherever no penalty settles the matter.
    """
    free = objective.free(beta)
    if objective.loss.target_domain is Domain.MANY_CLASSES and isinstance(curvature, FactoredHessian):
        free[0 if objective.alpha == 0 else -1 :, -1] = False
    return free


class _ActiveSet:
    """For a penalty with a corner at 0. Within one orthant the model is quadratic, so each round is one solve.

    `value` is the model's at `point` less that at `beta`, summed from differences so that a tiny gain still shows.
    Likewise `change` keeps digits that `point` has no room for, and which a dual point needs.
    """

    def __init__(
        self, objective: Objective, beta: Floats, gradient: Floats, curvature: Hessian, free: np.ndarray
    ) -> None:
        self.beta, self.curvature, self.stored = beta, curvature, not isinstance(curvature, HessianOperator)
        spread = objective.spread(beta)
        self.penalised, self.always_free = spread > 0, free & (spread == 0)
        self.ridge = objective.penalty_curvature(beta, gradient)
        self.spike = math.sqrt(objective.alpha * objective.penalty.kink_growth) * spread
        self.first_slope, self.first_kinks = gradient + objective.penalty_gradient(beta), objective.kinks(beta)
        self.point, self.value, self.slope, self.kinks = beta, 0.0, self.first_slope, self.first_kinks
        self.change = np.zeros_like(beta)

    def minimise(self) -> bool:
        """Return whether the optimality conditions were met."""
        for _ in range(50 + 4 * self.beta.size):
            before = self.value
            direction, signs = self._direction(0.0)
            reach = self._reach(direction, signs)
            first = min(float(reach.min()), 1.0)
            shorter = [t for t in 0.5 ** np.arange(12) if t > first] if first < 1 else []
            self._advance(direction, reach, [*shorter, first])
            if first == 1 and not self._entering().any():
                return True
            if not self.value < before:
                break
        return False

    def approach(self, ample: float) -> bool:
        """The same where every product is dear, so that many entries must change sides in each round. It stops short.

        Levenberg's damping keeps the direction short enough for that.
        """
        damping = 1e-4
        for _ in range(30):
            before = self.value
            direction, signs = self._direction(damping)
            promised = -float(np.vdot(self.slope + self.kinks * signs, direction)) / 2
            self._advance(direction, self._reach(direction, signs), [1.0, 0.3])
            gained = -self.value
            settled = damping < 1e-7 and promised <= 0.05 * gained
            if settled or not promised > 0 or (gained > ample and before - self.value <= 0.3 * gained):
                break
            damping *= 1e-2 if before - self.value > 0.5 * promised else 1 if self.value < before else 30
        return False

    def _entering(self) -> np.ndarray:
        return (self.point == 0) & (np.abs(self.slope) > self.kinks * (1 + 1e-10)) & self.penalised

    def _direction(self, damping: float) -> tuple[Floats, Floats]:
        """The Newton direction within an orthant, and that orthant's signs."""
        grad, kinks, entering = self.slope, self.kinks, self._entering()
        ridge = self.ridge + damping * self.curvature.diagonal * self.penalised if damping else self.ridge
        if self.stored and np.count_nonzero(entering) > (most := max(int(np.count_nonzero(self.point)), MOST_ENTERING)):
            urgency = entering * (np.abs(grad) - kinks) / np.sqrt(self.curvature.diagonal + 1e-100)
            entering &= urgency >= np.partition(urgency, -most, axis=None)[-most]
        while True:
            signs = np.where(entering, -np.sign(grad), np.sign(self.point)) * self.penalised
            free = self.always_free | (signs != 0)
            direction = -self.curvature.solve(grad + kinks * signs, ridge, self.spike * signs, free)
            backward = entering & (direction * signs < 0)
            if not backward.any() or not self.stored:
                return np.where(backward, 0, direction), signs
            if (backward == entering).all() and entering.sum() > 1:  # alone, the steepest one moves forward
                backward.flat[np.argmax(entering * (np.abs(grad) - kinks))] = False
            entering = entering & ~backward

    def _reach(self, direction: Floats, signs: Floats) -> Floats:
        """For each entry, the length at which it hits 0."""
        return np.divide(-self.point, direction, out=np.full_like(direction, np.inf), where=direction * signs < 0)

    def _advance(self, direction: Floats, reach: Floats, lengths: list[float]) -> None:
        """Move to the best of a few points along `direction`, each held in the orthant."""
        origin, improved = self.change, False
        for length in lengths:
            change = np.where(reach <= length, -self.beta, origin + length * direction)
            point = self.beta + change
            growth = np.where(point * self.beta > 0, np.sign(point) * change, np.abs(point) - np.abs(self.beta))
            image, spiked = self.curvature.apply(change) + self.ridge * change, float(np.vdot(self.spike, growth))
            value = float(np.vdot(self.first_slope + image / 2, change) + np.vdot(self.first_kinks, growth))
            if value + spiked**2 / 2 < self.value:
                self.point, self.change, self.value, improved = point, change, value + spiked**2 / 2, True
                self.slope, self.kinks = self.first_slope + image, self.first_kinks + spiked * self.spike
            elif improved:
                break
            if improved and not self.stored:
                break
