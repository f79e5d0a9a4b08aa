"""F(θ, c) = Σ wᵢ·loss(yᵢ, xᵢ·θ + c + offsetᵢ) + alpha·penalty(scales∘θ).

The parameters are one (d + 1) × K array, `beta`: a row for each feature, then the intercepts.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from corefit.arrays import Floats
from corefit.losses.base import Loss
from corefit.penalties import Penalty


@dataclass(frozen=True)
class Objective:
    """What is minimised, apart from the rows. Its methods give the penalty's share, in the shape of `beta`."""

    loss: Loss
    penalty: Penalty
    alpha: float
    fit_intercept: bool = True
    scales: Floats | None = field(default=None, compare=False)  # one for each feature, under `standardize`

    def with_alpha(self, alpha: float) -> "Objective":
        return replace(self, alpha=alpha)

    def with_loss(self, loss: Loss) -> "Objective":
        return replace(self, loss=loss)

    @property
    def units(self) -> Floats:
        """`scales` as a column that multiplies θ."""
        return np.ones((1, 1)) if self.scales is None else self.scales[:, None]

    @property
    def has_kinks(self) -> bool:
        """Whether the penalty has a corner at 0."""
        return self.alpha > 0 and self.penalty.sparse

    @property
    def prefers_least_norm(self) -> bool:
        """Whether, of parameters that make the same predictions, the answer is the one of least Euclidean norm."""
        return self.alpha == 0 or (self.penalty.quadratic and not self.penalty.sparse)

    def penalty_value(self, beta: Floats) -> float:
        return self.alpha * self.penalty.value(self.units * beta[:-1])

    def penalty_gradient(self, beta: Floats) -> Floats:
        """Of the penalty's smooth part."""
        return _free_intercept(self.alpha * self.units * self.penalty.gradient(self.units * beta[:-1]))

    def penalty_curvature(self, beta: Floats, loss_gradient: Floats) -> Floats:
        """The diagonal that the penalty's smooth part adds to the Hessian."""
        if self.alpha == 0:
            return np.zeros_like(beta)
        curvature = self.penalty.curvature(self.units * beta[:-1], self.pull(loss_gradient))
        return _free_intercept(self.alpha * self.units**2 * curvature)

    def penalty_gap(self, beta: Floats, slopes: Floats) -> float:
        """The penalty's share of the duality gap, for a dual point that gives it these `slopes`. alpha is above 0."""
        conjugate = self.alpha * self.penalty.conjugate(self.pull(-slopes))
        value = self.penalty_value(beta)
        return max(value + conjugate - float(np.vdot(slopes[:-1], beta[:-1])) - 1e-14 * value, 0.0)

    def imbalance(self, beta: Floats, loss_gradient: Floats) -> Floats:
        """What is left of the optimality conditions: the objective's least subgradient, among the free entries."""
        slopes = loss_gradient + self.penalty_gradient(beta)
        if self.has_kinks:
            kinks = self.kinks(beta)
            slopes += np.where(beta == 0, np.clip(-slopes, -kinks, kinks), kinks * np.sign(beta))
        return slopes * self.free(beta)

    def kinks(self, beta: Floats) -> Floats:
        """For each entry, the slope of the penalty's corner at 0."""
        return self.alpha * self.penalty.kink(self.units * beta[:-1]) * self.spread(beta)

    def spread(self, beta: Floats) -> Floats:
        """`scales` for each entry of `beta`, and 0 for the intercepts."""
        spread = np.zeros(beta.shape)
        spread[:-1] = self.units
        return spread

    def pull(self, loss_gradient: Floats) -> Floats:
        """The penalty's gradient that would balance the loss's."""
        return -loss_gradient[:-1] / (self.alpha * self.units)

    def free(self, beta: Floats) -> np.ndarray:
        """Which entries a solver may move."""
        mask = np.ones(beta.shape, bool)
        mask[-1] = self.fit_intercept
        return mask


def _free_intercept(rows: Floats) -> Floats:
    return np.concatenate([rows, np.zeros((1, rows.shape[1]))])
