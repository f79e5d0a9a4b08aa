"""Squared loss from its Gram matrix: after one pass, every fit and every validation loss is exact without another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from corefit.arrays import Floats
from corefit.coresets.survey import FitContext
from corefit.design.encoded import EncodedBatch
from corefit.design.problem import Problem
from corefit.objective import Objective
from corefit.penalties import ElasticNet
from corefit.solvers.derivatives import Derivatives, Sums
from corefit.solvers.gram import MAX_DENSE, Centring
from corefit.solvers.hessian import DenseHessian
from corefit.solvers.newton import solve
from corefit.solvers.step import newton_step


def is_quadratic(problem: Problem) -> bool:
    """Whether `Quadratic` serves this problem."""
    objective, encoding = problem.objective, problem.encoding
    fits = (encoding.width + 1) * encoding.outputs <= MAX_DENSE
    return objective.loss.quadratic and isinstance(objective.penalty, ElasticNet) and fits


@dataclass(frozen=True)
class Expansion:
    """The pass that gives a `Quadratic`."""

    derivatives: Derivatives

    @staticmethod
    def near(context: FitContext, objective: Objective) -> Expansion:
        """About a rough fit, so that a small loss is not the difference of two large numbers."""
        sample = context.pilot
        if len(sample) > 16 * context.problem.parameters + 256:
            sample = sample.take(np.arange(0, len(sample), len(sample) // (8 * context.problem.parameters + 128)))
        ridge = Objective(objective.loss, ElasticNet(0.0), 1e-3 * objective.alpha, objective.fit_intercept)
        beta = solve(ridge, sample if sample.weights.any() else context.pilot, 1e-2).beta
        return Expansion(Derivatives(objective.loss, beta, Centring.of(context.pilot, objective.fit_intercept)))

    def __call__(self, block: EncodedBatch) -> Quadratic:
        assert self.derivatives.centring is not None
        return Quadratic(self.derivatives.beta, self.derivatives.centring, self.derivatives(block))

    def merge(self, first: Quadratic, second: Quadratic) -> Quadratic:
        return Quadratic(first.origin, first.centring, first.sums + second.sums)


@dataclass(frozen=True)
class Quadratic:
    """The loss of some rows, as its value, gradient and Hessian at `origin`."""

    origin: Floats
    centring: Centring
    sums: Sums

    @cached_property
    def curvature(self) -> DenseHessian:
        gram = self.sums.gram
        matrix = None if gram is None else gram.matrix()
        assert gram is not None and matrix is not None
        return DenseHessian(matrix + np.diag(gram.floor(self.centring).ravel()), self.centring)

    @property
    def weight(self) -> float:
        """Σ w, which is half of the Hessian's entry for an intercept."""
        return float(self.curvature.matrix[-1, -1]) / 2

    @property
    def spread(self) -> float:
        """The loss of the best constants: Σ w·(y − ȳ)²."""
        null = np.zeros_like(self.origin)
        null[-1] = -self.gradient(null)[-1] / (2 * self.weight)
        return float(self.values(null[None])[0])

    def values(self, betas: Floats) -> Floats:
        """The loss at each of a stack of parameters."""
        changes = betas - self.origin
        changes[:, -1] += self.centring.centre @ changes[:, :-1]
        flat = changes.reshape(len(betas), -1)
        grad = self.centring.centred_gradient(self.sums.gradient).ravel()
        return np.maximum(self.sums.value + np.vecdot(grad + flat @ self.curvature.matrix / 2, flat), 0)

    def gradient(self, beta: Floats) -> Floats:
        centred = Centring(-self.centring.centre).raw_step(beta - self.origin)
        return self.sums.gradient + self.centring.raw_gradient(self.curvature.apply(centred))

    def path(self, objectives: Sequence[Objective], share: float = 1.0) -> Floats:
        """The minimiser of each, with its alpha times `share`. Neighbours that are alike make it quick."""
        zero = np.zeros_like(self.origin)
        pull = -self.centring.centred_gradient(self.gradient(zero)).ravel()
        spread, free = objectives[0].spread(zero).ravel(), objectives[0].free(zero).ravel()
        betas, point = [], zero.ravel()
        for objective in objectives:
            assert isinstance(objective.penalty, ElasticNet)
            alpha, ratio = objective.alpha * share, objective.penalty.l1_ratio
            kinks, ridge = alpha * ratio * spread, 2 * alpha * (1 - ratio) * spread**2
            guess = _from_signs(self.curvature.matrix, pull, kinks, ridge, free, np.sign(point))
            point = self._stepped(objective.with_alpha(alpha), point) if guess is None else guess
            betas.append(point)
        stacked = np.reshape(betas, (-1, *zero.shape))
        stacked[:, -1] -= self.centring.centre @ stacked[:, :-1]
        return stacked

    def _stepped(self, objective: Objective, point: Floats) -> Floats:
        beta = self.centring.raw_step(point.reshape(self.origin.shape))
        for _ in range(2):  # the second step mends the rounding of the first
            beta = beta + newton_step(objective, beta, self.gradient(beta), self.curvature).change
        return Centring(-self.centring.centre).raw_step(beta).ravel()


def _from_signs(
    hessian: Floats, pull: Floats, kinks: Floats, ridge: Floats, free: np.ndarray, signs: Floats
) -> Floats | None:
    """The minimiser of ½xᵀ(H + ridge)x − pull·x + kinks·|x|, or None unless its signs are near `signs`.

    With the right signs it is one linear solve, and the optimality conditions say whether they were right.
    """
    smooth = free & (kinks == 0)
    for _ in range(4):
        index = np.flatnonzero(smooth | (free & (signs != 0)))
        point = np.zeros_like(pull)
        if len(index):
            system = hessian[index][:, index] + np.diag(ridge[index])
            factor, point[index], failed = lapack.dposv(system, (pull - kinks * signs)[index])
            if failed or (factor.diagonal() ** 2 < 1e-9 * system.diagonal()).any():  # collinear columns
                return None
        grad = pull - hessian @ point
        leaving = (point * signs < 0) & ~smooth
        entering = (signs == 0) & (np.abs(grad) > kinks) & free & ~smooth
        if not (leaving | entering).any():
            return point
        signs = np.where(entering, np.sign(grad), signs * ~leaving)
    return None
