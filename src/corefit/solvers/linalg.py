"""Solvers for symmetric systems that may be singular or badly scaled."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from corefit.arrays import Floats

JITTER = 1e-13  # added to a unit diagonal, to cover the rounding of the matrix


def unit_cholesky(matrix: Floats, jitter: float) -> tuple[Floats, Floats]:
    """s and a lower L with LLᵀ = diag(s)·matrix·diag(s) + jitter·I, where s gives that product a unit diagonal.

    The jitter grows until the factor exists. An indefinite matrix has its negative eigenvalues flipped.
    """
    scale = 1 / np.sqrt(np.maximum(np.abs(np.diagonal(matrix)), 1e-200))
    unit = np.nan_to_num(matrix * scale * scale[:, None], posinf=0.0, neginf=0.0)
    for extra in (jitter, 1e3 * jitter):
        factor, failed = linalg.lapack.dpotrf(unit + extra * np.eye(len(unit)), lower=True, overwrite_a=True)
        if not failed:
            return scale, factor
    values, vectors = np.linalg.eigh(unit)
    values = np.abs(values) + 1e-9 * max(np.abs(values).max(), 1)
    return scale, np.linalg.cholesky(vectors * values @ vectors.T)


def solve_symmetric(matrix: Floats, rhs: Floats) -> Floats:
    """matrix⁻¹·rhs. Along a null direction the answer is very long, not infinite."""
    scale, factor = unit_cholesky(matrix, JITTER)
    return scale * linalg.cho_solve((factor, True), scale * rhs, check_finite=False)


def conjugate_gradient(
    apply: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], rhs: Floats, share: float, steps: int
) -> Floats:
    """Solve apply(x) = rhs, until a step adds less than `share` of the mean gain per step (Nash's rule).

    Stopping on the gain in ½xᵀAx − rhsᵀx, not on the residual, stops when Newton's decrement is known.
    """
    solution, residual = np.zeros_like(rhs), rhs.copy()
    direction = precondition(residual)
    size = first = np.vdot(residual, direction)
    gained = 0.0
    for step in range(1, steps + 1):
        if not size > 1e-24 * first:
            break
        image = apply(direction)
        hess = np.vdot(direction, image)
        if not hess > 0:
            return solution if gained else direction
        length = size / hess
        solution += length * direction
        residual -= length * image
        gain = length * size
        gained += gain
        preconditioned = precondition(residual)
        size, previous = np.vdot(residual, preconditioned), size
        if step * gain <= share * gained and size <= share * first:
            break
        direction = preconditioned + size / previous * direction
    return solution
