"""The ridge fit of least norm, where columns are collinear and alpha is too small to choose among the best fits.

That fit is the limit of ridge regression as alpha falls to 0, and it is the one that scikit-learn returns. The choice
changes no fitted value, but it does change the predictions for rows outside the span of the training rows.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from corefit.arrays import Floats
from corefit.coresets.survey import FitContext
from corefit.plan import MAX_DENSE
from corefit.selection.leave_one_out import CentredProducts
from corefit.solvers.derivatives import Values

FAINT_ALPHA = 1e-9  # as a share of a column's sum of squares; above it, the solver itself feels the penalty
FLAT = 1e-13  # as a share of the largest eigenvalue of the columns' correlations


def least_norm(context: FitContext, beta: Floats, alpha: float) -> Floats:
    """Return `beta` less the part of its coefficients that moves no fitted value.

    This takes two more passes, and only if alpha is faint and the pilot's columns are collinear.
    """
    objective, summary = context.problem.objective, context.problem.summary
    assert summary.target is not None
    means = objective.fit_intercept * summary.numbers.mean
    squares = summary.weight * (summary.deviations**2 + (summary.numbers.mean - means) ** 2)
    if len(means) > MAX_DENSE or not squares.any() or alpha > FAINT_ALPHA * np.median(squares[squares > 0]):
        return beta
    products = CentredProducts(means, objective.fit_intercept * summary.target.mean)
    if not _flat_directions(context.pilot.run(products)[0]).size:
        return beta
    flat = _flat_directions(context.rows.run(products)[0])
    idle = flat @ (flat.T @ beta[:-1])
    shorter = beta - np.vstack([idle, -means @ idle])
    # Columns that are only nearly collinear look the same in a Gram matrix, but there the loss would rise.
    before, after = context.rows.run(Values(objective.loss, [beta, shorter]))
    return shorter if after <= before * (1 + 1e-12) + 1e-20 * np.sum(summary.target.squares) else beta


def _flat_directions(gram: Floats) -> Floats:
    """Return an orthonormal basis of the null space. Rank is judged on scaled columns, so units do not matter."""
    scales = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
    values, vectors = linalg.eigh(gram / np.outer(scales, scales))
    return np.linalg.qr(vectors[:, values <= FLAT * values[-1]] / scales[:, None])[0]
