"""The loss's Hessian as Newton's method uses it: a matrix when it is small, and otherwise a product by a pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from corefit.arrays import Floats
from corefit.design.encoded import Rows
from corefit.objective import Objective
from corefit.solvers.derivatives import HessianProduct
from corefit.solvers.gram import FLOOR, Centring, Gram
from corefit.solvers.linalg import JITTER, conjugate_gradient, solve_symmetric
from corefit.solvers.preconditioner import preconditioner_of


class Hessian(Protocol):
    """H, in centred coordinates. Vectors have the shape of `beta`."""

    @property
    def centring(self) -> Centring: ...

    @property
    def stored(self) -> bool:
        """Whether products and solves need no pass."""

    @property
    def diagonal(self) -> Floats: ...

    def apply(self, vector: Floats) -> Floats: ...

    def solve(self, rhs: Floats, ridge: Floats, spike: Floats, free: np.ndarray) -> Floats:
        """(H + diag(ridge) + spike·spikeᵀ)⁻¹·rhs among the `free` entries, and 0 in the others."""


def hessian_of(gram: Gram, centring: Centring, objective: Objective, beta: Floats, rows: Rows) -> Hessian:
    """`gram` is of `rows` at `beta`."""
    matrix = gram.matrix()
    if matrix is None:
        return HessianOperator(gram, centring, objective, beta, rows)
    return DenseHessian(matrix + np.diag(gram.floor(centring).ravel()), centring)


@dataclass(frozen=True)
class DenseHessian:
    matrix: Floats
    centring: Centring
    stored = True

    @property
    def diagonal(self) -> Floats:
        return np.diagonal(self.matrix).reshape(len(self.centring.centre) + 1, -1)

    @property
    def uncentred_diagonal(self) -> Floats:
        """About that of the features as read."""
        diagonal = np.abs(self.diagonal)
        return diagonal + np.append(self.centring.centre, 0)[:, None] ** 2 * diagonal[-1]

    @property
    def blur(self) -> Floats:
        """The diagonal that solves add to cover rounding. A curvature below it is not seen."""
        return JITTER * np.abs(self.diagonal) + FLOOR * self.uncentred_diagonal

    def apply(self, vector: Floats) -> Floats:
        return (self.matrix @ vector.ravel()).reshape(vector.shape)

    def solve(self, rhs: Floats, ridge: Floats, spike: Floats, free: np.ndarray) -> Floats:
        solution, index = np.zeros_like(rhs), np.flatnonzero(free)
        if len(index):
            system = self.matrix[np.ix_(index, index)] + np.diag(ridge[free]) + np.outer(spike[free], spike[free])
            solution[free] = solve_symmetric(system, rhs[free])
        return solution


@dataclass(frozen=True)
class HessianOperator:
    gram: Gram
    centring: Centring
    objective: Objective
    beta: Floats
    rows: Rows
    stored = False

    @property
    def diagonal(self) -> Floats:
        return np.abs(self.gram.diagonal)

    def apply(self, vector: Floats) -> Floats:
        product = self.rows.run(HessianProduct(self.objective.loss, self.beta, self.centring.raw_step(vector)))
        return self.centring.centred_gradient(product) + (self.gram.floor(self.centring) + self._damping) * vector

    @property
    def _damping(self) -> Floats:
        """Keeps the solve bounded where the features are collinear and the penalty adds no curvature."""
        return 1e-10 * self.diagonal

    def solve(self, rhs: Floats, ridge: Floats, spike: Floats, free: np.ndarray) -> Floats:
        pinned = np.where(free, ridge, 1e12 * self.diagonal)
        preconditioner = preconditioner_of(self.gram, pinned, self.centring, self.objective.fit_intercept)

        def system(vector: Floats) -> Floats:
            return free * (self.apply(vector) + ridge * vector + spike * np.vdot(spike, vector))

        return conjugate_gradient(system, lambda vector: free * preconditioner.solve(vector), free * rhs, 0.02, 200)
