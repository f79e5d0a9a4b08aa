"""A proved lower bound on the objective's minimum, by weak duality.

For any u with Σ w·u = 0 (the free intercept's condition), min F ≥ Σ w·(u·offset − loss*(u)) − alpha·penalty*(v),
where v = −Xᵀ·w·u/alpha and * is the convex conjugate. Shrinking entries of a feasible u towards 0 keeps it feasible.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from corefit.arrays import Array, Floats, namespace, to_device_of, to_host
from corefit.design.encoded import EncodedBatch, Rows
from corefit.losses.base import Domain, Loss
from corefit.objective import Objective
from corefit.solvers.derivatives import slope_change
from corefit.solvers.gram import Centring
from corefit.solvers.newton import Solution, settle

ROUNDING = 1e-13  # taken off the bound, relative to it, for the error of float64 sums


def why_unprovable(objective: Objective) -> str | None:
    if not objective.loss.convex:
        return f"the {objective.loss} loss is not known to be convex"
    return "alpha is 0, and the proof needs a penalty" if objective.alpha == 0 else None


def lower_bound(objective: Objective, rows: Rows, sample: EncodedBatch, near: Solution) -> float:
    """Tight when `near` is close to the minimiser, and valid wherever it is."""
    centring = Centring.of(sample, objective.fit_intercept)
    point = DualPoint(objective.loss, near.loss, *settle(objective, rows, sample, near))
    totals = rows.run(GroupSums(point))
    factors = _class_factors(totals) if objective.loss.target_domain is Domain.MANY_CLASSES else _side_factors(totals)
    if not objective.fit_intercept:
        factors = np.ones_like(factors)
    value, gradient = rows.run(DualSums(point, factors))
    pull = objective.pull(centring.centred_gradient(gradient))
    excess = np.abs(pull).max(initial=0) / objective.penalty.dual_radius
    if excess > 1:
        value, pull = rows.run(DualSums(point, factors / excess))[0], pull / excess
    return max((value - objective.alpha * objective.penalty.conjugate(pull)) * (1 - ROUNDING), 0.0)


def _side_factors(totals: Floats) -> Floats:
    """Shrink whichever of the positive and the negative entries sum to more."""
    sizes = np.abs(totals)
    return np.divide(sizes.min(axis=1, keepdims=True), sizes, out=np.ones_like(sizes), where=sizes > 0)


def _class_factors(totals: Floats) -> Floats:
    """f ≥ 0 with totals·f = 0. `totals` is the generator of a Markov chain, and f its stationary distribution."""
    rates, count = totals - np.diag(np.diagonal(totals)) + 1e-300, len(totals)
    for k in range(count - 1, 0, -1):  # Grassmann, Taksar and Heyman's elimination, which never subtracts
        rates[k, :k] /= rates[:k, k].sum()
        rates[:k, :k] += np.outer(rates[:k, k], rates[k, :k])
    factors = np.ones(count)
    for k in range(1, count):
        factors[k] = rates[k, :k] @ factors[:k]
    return factors[None, :] / factors.max()


@dataclass(frozen=True)
class DualPoint:
    """u = the loss's derivative at `beta`, corrected to first order for Newton's `step`, and made feasible."""

    loss: Loss
    smooth: Loss  # `loss` itself, or with its corner rounded
    beta: Floats
    step: Floats

    def __call__(self, block: EncodedBatch) -> tuple[Array, Array]:
        """u, and the groups of its entries that are scaled together to balance the intercept: n × K × groups."""
        y, z = block.y, block.linear(self.beta)
        grad = self.smooth.derivatives(y, z)[0] + slope_change(self.smooth, y, z, block.x.matmul(self.step))
        u, xp = self.loss.feasible(y, grad), namespace(z)
        if self.loss.target_domain is Domain.MANY_CLASSES:
            return u, y[:, None, :]
        return u, xp.astype(xp.stack([u > 0, u < 0], axis=2), u.dtype)


@dataclass(frozen=True)
class GroupSums:
    """Σ w·u for each output and group."""

    point: DualPoint

    def __call__(self, block: EncodedBatch) -> Floats:
        u, groups = self.point(block.widened())
        if self.point.loss.target_domain is Domain.MANY_CLASSES:
            return to_host(block.weigh(u).T @ groups[:, 0, :])
        return to_host(namespace(u).sum(block.weigh(u)[:, :, None] * groups, axis=0))

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second


@dataclass(frozen=True)
class DualSums:
    """With each group of u scaled by its factor: Σ w·(u·offset − conjugate(u)), and Xᵀ·w·u."""

    point: DualPoint
    factors: Floats  # K × groups; one row serves all outputs of a multiclass loss

    def __call__(self, block: EncodedBatch) -> tuple[float, Floats]:
        block = block.widened()
        u, groups = self.point(block)
        u = u * namespace(u).sum(groups * to_device_of(self.factors, u), axis=2)
        offset = 0.0 if block.batch.offset is None else block.sum(u * block.batch.offset[:, None])
        return offset - block.sum(self.point.loss.conjugate(block.y, u)), block.x.rmatmul(block.weigh(u))

    def merge(self, first: tuple[float, Floats], second: tuple[float, Floats]) -> tuple[float, Floats]:
        return first[0] + second[0], first[1] + second[1]
