"""Exact leave-one-out residuals of ridge regression for many alphas, in two passes.

Leaving a row out turns its residual r into r/(1 − h), where h = w·xᵀ(XᵀWX + alpha·I)⁻¹x is its leverage. In the
eigenvectors of the centred XᵀWX that inverse is diagonal for every alpha.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from corefit.arrays import Array, Floats, namespace, to_device_of, to_host
from corefit.coresets.survey import FitContext
from corefit.design.encoded import EncodedBatch
from corefit.errors import CorefitError

MAX_FEATURES = 5000  # the Gram matrix is decomposed whole


@dataclass(frozen=True)
class LeftOut:
    errors: Floats  # alphas × K: Σ w·residual²
    residuals: list[Floats]  # if they were asked for: rows × K × alphas for each block, in input order


def leave_one_out(context: FitContext, alphas: Floats, keep_residuals: bool = False) -> LeftOut:
    """For squared loss with the l2 penalty, on numeric features. Every alpha is positive."""
    problem, summary = context.problem, context.problem.summary
    if problem.encoding.width > MAX_FEATURES:
        raise CorefitError(
            f"Leave-one-out takes at most {MAX_FEATURES:,} features, not {problem.encoding.width:,}. Use cv=5."
        )
    assert summary.target is not None
    free = problem.objective.fit_intercept
    means, target = free * summary.numbers.mean, free * summary.target.mean
    gram, products = context.rows.run(_CentredProducts(means, target))
    values, vectors = np.linalg.eigh(gram)
    inverses = 1 / (np.maximum(values, 0)[:, None] + alphas)
    thetas = (vectors.T @ products)[:, :, None] * inverses[:, None, :]
    rotation = np.vstack([vectors, -means @ vectors])
    return context.rows.run(_Residuals(rotation, inverses, thetas, target, free / summary.weight, keep_residuals))


@dataclass(frozen=True)
class _CentredProducts:
    """XᵀWX and XᵀWy, about the means."""

    means: Floats
    target: Floats

    def __call__(self, block: EncodedBatch) -> tuple[Floats, Floats]:
        # Dense columns are centred before they are multiplied, and sparse ones after.
        dense = block.x.take(slice(0, 1)).numbers().shape[1]
        rest = np.where(np.arange(len(self.means)) < dense, 0, self.means)
        centre = self.means - rest
        gram = block.x.gram(block.weights, centre)
        products = block.x.shifted(centre).rmatmul(block.weigh(block.y - to_device_of(self.target, block.y)))
        gram = gram[:-1] - np.outer(rest, gram[-1])
        return gram[:, :-1] - np.outer(gram[:, -1], rest), products[:-1] - np.outer(rest, products[-1])

    def merge(self, first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        return first[0] + second[0], first[1] + second[1]


@dataclass(frozen=True)
class _Residuals:
    rotation: Floats  # D × d: from a row to its centred coordinates in the eigenvectors
    inverses: Floats  # d × alphas
    thetas: Floats  # d × K × alphas, in the eigenvectors
    target: Floats
    base: float  # the intercept's part of a leverage, for each unit of weight
    keep: bool

    def __call__(self, block: EncodedBatch) -> LeftOut:
        block, xp = block.widened(), namespace(block.y)
        fitted, spreads = self._fitted_and_spreads(block)
        left = xp.clip(1 - block.weigh(spreads + self.base), 1e-300, None)
        residuals = ((block.y - to_device_of(self.target, block.y))[:, :, None] - fitted) / left[:, None, :]
        errors = to_host(xp.tensordot(block.weights, residuals**2, axes=1)).T
        return LeftOut(errors, [to_host(residuals)] if self.keep else [])

    def _fitted_and_spreads(self, block: EncodedBatch) -> tuple[Array, Array]:
        """A few eigenvectors at a time, since a sparse block is dense once it is rotated."""
        xp, step = namespace(block.y), max(2**21 // len(block), 1)
        fitted: Array = 0.0
        spreads: Array = 0.0
        for start in range(0, len(self.inverses), step):
            some = slice(start, start + step)
            rotated = block.x.matmul(self.rotation[:, some])
            fitted = fitted + xp.tensordot(rotated, to_device_of(self.thetas[some], rotated), axes=1)
            spreads = spreads + rotated**2 @ to_device_of(self.inverses[some], rotated)
        return fitted, spreads

    def merge(self, first: LeftOut, second: LeftOut) -> LeftOut:
        return LeftOut(first.errors + second.errors, first.residuals + second.residuals)
