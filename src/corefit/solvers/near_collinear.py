"""Steps along directions too faint for the Hessian, such as the difference of a start and an end in Unix time.

A Hessian holds squares, so rounding hides a difference below a millionth of its columns. Newton's step then sees
little to gain there, however much there is. The rows themselves still show the difference, and are asked instead.
"""

import numpy as np
from scipy import linalg

from corefit.arrays import Floats, Integers
from corefit.design.encoded import EncodedBatch
from corefit.objective import Objective
from corefit.solvers.hessian import DenseHessian, Hessian
from corefit.solvers.linalg import JITTER, unit_cholesky
from corefit.solvers.step import Step

MARGIN = 100  # a curvature within this factor of the blur is faint
NOISE = 1e-12  # a difference below this share of its columns is their own rounding


def near_collinear_step(
    objective: Objective, sample: EncodedBatch, beta: Floats, gradient: Floats, curvature: Hessian
) -> Step | None:
    """The best step along one faint direction, if there is any. `gradient` is the loss's on all rows."""
    if not isinstance(curvature, DenseHessian) or not objective.loss.convex:
        return None
    grad = curvature.centring.centred_gradient(gradient)
    ridge = objective.penalty_curvature(beta, grad)
    loose = ridge < MARGIN * curvature.blur  # not held by the penalty
    if objective.penalty.sparse:
        loose &= (beta != 0) | (np.abs(grad) > objective.kinks(beta))
    index = np.flatnonzero(loose[: sample.batch.numbers.shape[1]].any(axis=1))
    if len(index) < 2 or not (directions := _directions(curvature, index, objective.fit_intercept)).size:
        return None
    hess_terms = sample.weigh(objective.loss.derivatives(sample.y, sample.linear(beta))[1])
    hess_terms = (sample.x.matmul(directions) ** 2).T @ hess_terms
    real = hess_terms > NOISE**2 * (directions**2).T @ curvature.uncentred_diagonal
    pulls = directions.T @ (gradient + objective.penalty_gradient(beta))
    lengths = -pulls / (hess_terms + (directions**2).T @ ridge + 1e-300)
    best, penalty = None, objective.penalty_value(beta)
    for at, output in np.argwhere(real):
        for length in lengths[at, output] * 0.5 ** np.arange(12):  # a corner of the penalty may cut the step short
            change = np.zeros_like(beta)
            change[:, output] = length * directions[:, at]
            rise = np.vdot(gradient, change) + hess_terms[at, output] * length**2 / 2
            decrease = float(penalty - objective.penalty_value(beta + change) - rise)
            if decrease > (best.decrease if best else 0):
                best = Step(change, decrease)
    return best


def _directions(curvature: DenseHessian, index: Integers, fit_intercept: bool) -> Floats:
    """For each of these columns that those before it all but repeat, that column less its regression on them."""
    columns, outputs = curvature.diagonal.shape
    index = np.append(columns - 1, index) if fit_intercept else index
    scale, factor = unit_cholesky(curvature.matrix[np.ix_(index * outputs, index * outputs)], JITTER)
    near_collinear = (np.diagonal(factor) / scale) ** 2 < MARGIN * curvature.blur[index, 0]
    directions = np.zeros((columns, np.count_nonzero(near_collinear)))
    if near_collinear.any():
        directions[index] = scale[:, None] * linalg.solve_triangular(factor.T, np.eye(len(index))[:, near_collinear])
    return curvature.centring.raw_step(directions)
