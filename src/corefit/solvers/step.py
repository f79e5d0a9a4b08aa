"""Newton's step: the minimiser of the loss's quadratic model plus the penalty."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from corefit.arrays import Floats
from corefit.objective import Objective
from corefit.solvers.hessian import Hessian


@dataclass(frozen=True)
class Step:
    change: Floats
    decrease: float  # of the model: the estimate of how far the objective is above its minimum


def newton_step(
    objective: Objective, beta: Floats, gradient: Floats, curvature: Hessian, ample: float = math.inf
) -> Step:
    """`gradient` is the loss's. A step that gains more than `ample` may be left rough, if refining it needs passes."""
    gradient = curvature.centring.centred_gradient(gradient)
    if objective.alpha > 0 and objective.penalty.sparse:
        model = _ActiveSet(objective, beta, gradient, curvature)
        decrease = model.minimise() if curvature.stored else model.approach(ample)
        change = model.point - beta
    else:
        grad = gradient + objective.penalty_gradient(beta)
        ridge = objective.penalty_curvature(beta, gradient)
        if least := objective.alpha * objective.penalty.least_curvature(objective.units * beta[:-1]):
            # Collinear columns share their pull, so none gets as far as `ridge` assumes. Tiny ones must not stick.
            ridge = np.maximum(ridge, np.minimum(least * objective.spread(beta) ** 2, 1e-3 * curvature.diagonal))
        change = -curvature.solve(grad, ridge, np.zeros_like(beta), objective.free(beta))
        decrease = -float(np.vdot(grad, change)) / 2
    return Step(curvature.centring.raw_step(change), max(decrease, 0.0))


class _ActiveSet:
    """For a penalty with a corner at 0. Within one orthant the model is quadratic, so each round is one solve."""

    def __init__(self, objective: Objective, beta: Floats, gradient: Floats, curvature: Hessian) -> None:
        self.objective, self.beta, self.gradient, self.curvature = objective, beta, gradient, curvature
        self.point, self.image = beta, np.zeros_like(beta)  # image = H·(point − beta)
        self.value = self.start = objective.penalty_value(beta)

    def minimise(self) -> float:
        """The model's decrease."""
        for _ in range(50 + 4 * self.beta.size):
            before = self.value
            direction, signs = self._direction(0.0)
            first = min(float(self._reach(direction, signs).min()), 1.0)
            self._advance(direction, signs, [*(t for t in 0.5 ** np.arange(12) if t > first), first])
            gain = before - self.value
            if gain <= 0 or (first == 1 and (gain <= 1e-9 * (self.start - self.value) or not self._entering().any())):
                break
        return self.start - self.value

    def approach(self, ample: float) -> float:
        """The same where every product is dear, so that many entries must change sides in each round.

        Levenberg's damping keeps the direction short enough for that. Only a round with next to no damping shows
        that little is left; until there is one, the decrease is given as at least `ample`.
        """
        damping = 1e-4
        for _ in range(30):
            before = self.value
            direction, signs = self._direction(damping)
            promised = -float(np.vdot(self._slope() + self.objective.kinks(self.point) * signs, direction)) / 2
            self._advance(direction, signs, [1.0, 0.3])
            gained = self.start - self.value
            settled = damping < 1e-7 and promised <= max(0.05 * gained, 1e-3 * ample if ample < math.inf else 0)
            if settled or not promised > 0 or (gained > ample and before - self.value <= 0.3 * gained):
                return gained
            damping *= 1e-2 if before - self.value > 0.5 * promised else 1 if self.value < before else 30
        return max(self.start - self.value, ample if ample < math.inf else 0)

    def _slope(self) -> Floats:
        return self.gradient + self.image + self.objective.penalty_gradient(self.point)

    def _entering(self) -> np.ndarray:
        kinks = self.objective.kinks(self.point)
        return (self.point == 0) & (np.abs(self._slope()) > kinks * (1 + 1e-10)) & (self.objective.spread(kinks) > 0)

    def _direction(self, damping: float) -> tuple[Floats, Floats]:
        """The Newton direction within an orthant, and that orthant's signs."""
        objective, grad, entering = self.objective, self._slope(), self._entering()
        spread, kinks = objective.spread(grad), objective.kinks(self.point)
        ridge = objective.penalty_curvature(self.point, grad) + damping * self.curvature.diagonal * (spread > 0)
        while True:
            signs = np.where(entering, -np.sign(grad), np.sign(self.point)) * (spread > 0)
            free = objective.free(grad) & ((signs != 0) | (spread == 0))
            spike = np.sqrt(objective.alpha * objective.penalty.kink_growth) * spread * signs
            direction = -self.curvature.solve(grad + kinks * signs, ridge, spike, free)
            backward = entering & (direction * signs < 0)
            if not backward.any() or not self.curvature.stored:
                return np.where(backward, 0, direction), signs
            if (backward == entering).all() and entering.sum() > 1:  # alone, the steepest one moves forward
                backward.flat[np.argmax(entering * (np.abs(grad) - kinks))] = False
            entering = entering & ~backward

    def _reach(self, direction: Floats, signs: Floats) -> Floats:
        """For each entry, the length at which it hits 0."""
        return np.divide(-self.point, direction, out=np.full_like(direction, np.inf), where=direction * signs < 0)

    def _advance(self, direction: Floats, signs: Floats, lengths: list[float]) -> None:
        """Move to the best of a few points along `direction`, each held in the orthant."""
        origin, reach, improved = self.point, self._reach(direction, signs), False
        for length in lengths:
            point = np.where(reach <= length, 0.0, origin + length * direction)
            image = self.curvature.apply(point - self.beta)
            value = float(np.vdot(self.gradient + image / 2, point - self.beta)) + self.objective.penalty_value(point)
            if value < self.value:
                self.point, self.image, self.value, improved = point, image, value, True
            elif improved:
                break
            if improved and not self.curvature.stored:
                break
