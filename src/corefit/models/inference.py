"""Standard errors from the Hessian that the fit already has: Cov = dispersion·(H + the penalty's curvature)⁻¹.

A row of weight w counts as w rows. The dispersion is 1 for a likelihood. For a regression loss it is Σ w·g²/Σ w·h,
with g and h the loss's derivatives: twice the residual variance for squared loss, and Huber's estimate for his.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from corefit.arrays import Floats
from corefit.design.encoded import EncodedBatch
from corefit.design.encoding import Category
from corefit.design.problem import Problem, spelled
from corefit.design.spec import RESERVED
from corefit.losses.base import Dispersion
from corefit.losses.kinked import NonSmoothLoss
from corefit.penalties import ElasticNet
from corefit.solvers.hessian import DenseHessian, Hessian
from corefit.solvers.linalg import unit_cholesky
from corefit.solvers.newton import Solution

JITTER = 1e-12  # on a unit diagonal: above the rounding of H, and below any curvature that the data can fix
ROUGHEST_CURVATURE = 0.3  # the relative sampling errors past which a sample's estimate is not used
ROUGHEST_DISPERSION = 0.1


def objection(problem: Problem) -> str | None:
    """Why this objective has no standard errors, if it has none."""
    objective, loss = problem.objective, problem.objective.loss
    if isinstance(loss, NonSmoothLoss):
        return f"the {loss} loss has a corner, so its curvature does not give them"
    if loss.dispersion_rule is Dispersion.UNDEFINED:
        return f"the {loss} loss is not a likelihood. The logistic loss has them"
    if objective.alpha > 0 and objective.penalty != ElasticNet(0.0):
        return f"the usual ones do not hold under the {objective.penalty} penalty. The l2 penalty has them"
    if any(weight != 1 for weight in problem.class_weights or ()):
        return "class weights are not counts of rows, so the usual ones do not hold"
    return None


def standard_errors(problem: Problem, solution: Solution, sample: EncodedBatch) -> Floats | None:
    """Of the coefficients that `Contrasts` gives, for all the rows. 0 stands for no figure.

    `sample` is weighted to stand for all the rows: the block that was solved, or any other.
    """
    curvature, beta = solution.curvature, solution.beta
    if (
        objection(problem) is not None
        or not isinstance(curvature, DenseHessian)
        or not np.isfinite(curvature.matrix).all()
    ):
        return None
    ridge = problem.objective.penalty_curvature(beta, np.zeros_like(beta))
    with np.errstate(all="ignore"):
        variances, freedom = _variances(problem, curvature, ridge)
        if problem.objective.loss.dispersion_rule is Dispersion.ESTIMATED:
            variances *= _dispersion(problem, solution, sample, freedom / beta.shape[1])
        variances[_is_rough(problem, curvature, beta, sample)] = 0
    return np.sqrt(np.where(np.isfinite(variances) & (variances > 0), variances, 0))


def _variances(problem: Problem, curvature: DenseHessian, ridge: Floats) -> tuple[Floats, float]:
    """cᵀ(H + ridge)⁻¹c for each contrast c, or 0 where H alone leaves c open; and the degrees of freedom used."""
    free = problem.objective.free(ridge).ravel()
    contrasts = _contrast_matrix(problem, curvature, ridge.shape)[:, free]
    hessian = curvature.matrix[np.ix_(free, free)]
    root, scale = _inverse_root(hessian)
    images = root @ contrasts.T
    variances = np.square(images).sum(axis=0)
    # ε‖(H + εI)⁻¹c‖², on a unit diagonal, is the part of the variance that comes from H's null space.
    from_jitter = JITTER * np.square(root.T @ images / scale[:, None]).sum(axis=0)
    empty = np.diagonal(hessian) <= 10 * _floor(curvature, ridge.shape[1])[free]
    fixed = (from_jitter < 0.01 * variances) & ~contrasts[:, empty].any(axis=1)
    if ridge.any():
        root, _ = _inverse_root(hessian + np.diag(ridge.ravel()[free]))
        variances = np.square(root @ contrasts.T).sum(axis=0)
    freedom = float(np.vdot((root.T @ root)[np.ix_(~empty, ~empty)], hessian[np.ix_(~empty, ~empty)]))
    return np.where(fixed, variances, 0).reshape(ridge.shape), freedom


def _contrast_matrix(problem: Problem, curvature: Hessian, shape: tuple[int, ...]) -> Floats:
    """A row for each reported coefficient, and a column for each of the Hessian's centred coordinates."""
    size = shape[0] * shape[1]
    raw = curvature.centring.raw_step(np.eye(size).reshape(shape[0], -1))
    return Contrasts.of(problem)(raw.reshape(*shape, size)).reshape(size, size)


def _inverse_root(matrix: Floats) -> tuple[Floats, Floats]:
    """R with RᵀR = matrix⁻¹ up to the jitter, and the scales that give `matrix` a unit diagonal."""
    scale, factor = unit_cholesky(matrix, JITTER)
    return linalg.solve_triangular(factor, np.diag(scale), lower=True, check_finite=False), scale


def _floor(curvature: DenseHessian, outputs: int) -> Floats:
    """The diagonal of a constant column, which is the solver's own and not the data's."""
    intercepts = np.diagonal(curvature.matrix)[-outputs:]
    return (1e-18 * np.outer(np.append(curvature.centring.centre, 0) ** 2, intercepts) + 1e-100).ravel()


def _dispersion(problem: Problem, solution: Solution, sample: EncodedBatch, freedom: float) -> Floats:
    """One for each response, or 0 where the sample or the rows are too few to tell."""
    objective, rows = problem.objective, problem.summary.weight
    if rows - freedom < 0.5:
        return np.zeros(1)
    if objective.loss.quadratic and solution.beta.shape[1] == 1:
        return np.array([2 * (solution.value - objective.penalty_value(solution.beta)) / (rows - freedom)])
    grad, hess = objective.loss.derivatives(sample.y, sample.linear(solution.beta))
    squares, hess_terms = sample.weigh(grad**2), sample.weigh(hess)
    shares = squares / squares.sum(axis=0) - hess_terms / hess_terms.sum(axis=0)
    roughness = np.sqrt(_uncertain(problem, sample) @ shares**2)
    dispersion = squares.sum(axis=0) / hess_terms.sum(axis=0) * rows / (rows - freedom)
    return np.where(roughness <= ROUGHEST_DISPERSION, dispersion, 0)


def _is_rough(problem: Problem, curvature: DenseHessian, beta: Floats, sample: EncodedBatch) -> np.ndarray:
    """Where the Hessian is the sample's, and a few heavy rows make up a column's curvature."""
    rough = np.zeros(beta.shape, bool)
    if len(sample) >= problem.summary.rows:
        return rough
    hess_terms = sample.weigh(problem.objective.loss.derivatives(sample.y, sample.linear(beta))[1])
    diagonal = np.diagonal(curvature.matrix).reshape(beta.shape)
    if not np.allclose(hess_terms.sum(axis=0), diagonal[-1], rtol=1e-6):
        return rough
    fourth = sample.x.shifted(curvature.centring.centre).squared().squared()
    return fourth.rmatmul(hess_terms**2 * _uncertain(problem, sample)[:, None]) > (ROUGHEST_CURVATURE * diagonal) ** 2


def _uncertain(problem: Problem, sample: EncodedBatch) -> Floats:
    """For each row of the sample, about the chance that another draw would leave it out."""
    if len(sample) >= problem.summary.rows:
        return np.zeros(len(sample))
    return np.clip(1 - problem.summary.weight / problem.summary.rows / sample.weights, 0, 1)


# Coefficients as people read them: each level against its category's commonest, and each class likewise.
#
# The model has a coefficient for every level and every class. Only differences between them are fixed by the data.


@dataclass(frozen=True)
class Levels:
    """Where a category lies among the features."""

    category: Category
    first: int
    shares: Floats  # of the total weight, for each of its features

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.shares))

    @property
    def commonest(self) -> int:
        """Counted from `first`. The pool of rare levels makes a poor reference, so it is the last choice."""
        return int(np.argmax(self.shares[: max(len(self.category.levels), 1)]))


@dataclass(frozen=True)
class Contrasts:
    """A linear map of `beta` that leaves every prediction as it is, and makes each reference's coefficient 0."""

    levels: tuple[Levels, ...]
    referenced: bool  # False without an intercept, since nothing can then take up a reference's coefficient
    outputs: tuple[str | None, ...]  # the class or response of each column of `beta`; None for the only one
    base: int | None  # the reference class's column

    @staticmethod
    def of(problem: Problem) -> Contrasts:
        encoding, summary = problem.encoding, problem.summary
        levels, first = [], len(encoding.spec.numeric)
        for category, weights in zip(encoding.categories, summary.levels, strict=True):
            totals = [weights.get(level, 0.0) for level in category.levels]
            pool = [max(summary.weight - sum(totals), 0.0)] if category.pooled else []
            levels.append(Levels(category, first, np.array(totals + pool) / summary.weight))
            first += len(category.features)
        responses = tuple(name.removeprefix(RESERVED) for name in encoding.spec.target)
        outputs: tuple[str | None, ...] = responses if encoding.outputs > 1 else (None,)
        base = None
        if encoding.classes is not None and encoding.positive is None:
            outputs = tuple(spelled(label, encoding.spec) for label in encoding.classes)
            base = int(np.argmax([(summary.labels or {}).get(label, 0.0) for label in encoding.classes]))
        return Contrasts(tuple(levels), problem.objective.fit_intercept, outputs, base)

    def __call__(self, beta: Floats) -> Floats:
        """`beta` is (d + 1) × K, and may have further axes."""
        result = beta.copy() if self.base is None else beta - beta[:, [self.base]]
        for levels in self.levels if self.referenced else ():
            reference = result[levels.first + levels.commonest].copy()
            result[levels.span] -= reference
            result[-1] += reference
        return result

    def reference(self, levels: Levels) -> str | None:
        return levels.category.features[levels.commonest] if self.referenced else None
