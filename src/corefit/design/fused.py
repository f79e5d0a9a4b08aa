"""Which blocks the compiled loop takes, and what it gives back. Numba is imported only when it runs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from corefit.arrays import Array, Floats, Integers
from corefit.design.draws import Draws
from corefit.design.encoded import EncodedBatch
from corefit.design.summary import Moments
from corefit.losses.base import Loss
from corefit.losses.margin import Logistic
from corefit.losses.poisson import Poisson
from corefit.losses.regression import Squared

# In the order of the constants in `compiled`. Any other loss runs through NumPy, with the same results.
COMPILED_LOSSES = (Logistic(), Poisson(), Squared())


@dataclass(frozen=True)
class Formula:
    """A row's score is w·(a·|u|·√q + (b·h + c)·q + e + f·y), with q = min(base + Σ factors·(x − centre)², cap)."""

    centre: Floats
    factors: Floats
    constants: tuple[float, ...]  # base, cap, a, b, c, e, f


@dataclass(frozen=True)
class Swept:
    value: float  # Σ w·loss, unless the rows were scored
    gradient: Floats
    scores: Floats
    moments: Moments  # of the columns, without weights, if the rows were scored


def suits(x: Array, loss: Loss | None) -> bool:
    """Whether the loop can read this matrix where it lies, for this loss if one is given."""
    readable = isinstance(x, np.ndarray) and x.flags.aligned and x.itemsize in x.strides and min(x.strides) > 0
    return readable and (loss is None or loss in COMPILED_LOSSES)


def can_sweep(block: EncodedBatch, loss: Loss) -> bool:
    return block.bulk and block.x.coded is None and block.y.shape[1] == 1 and suits(block.x.dense, loss)


def sweep(block: EncodedBatch, loss: Loss, beta: Floats, formula: Formula | None = None) -> Swept:
    """One read of the block."""
    from corefit.design import compiled

    x, (count, width) = block.x.dense, block.x.dense.shape
    down, across = (stride // x.itemsize for stride in x.strides)
    flat = as_strided(x, ((count - 1) * down + (width - 1) * across + 1,), (x.itemsize,), writeable=False)
    scores = np.empty(count if formula else 0)
    formula = formula or Formula(np.zeros(width), np.zeros(width), (0.0,) * 7)
    columns = np.array([formula.centre, beta[:-1, 0], formula.factors], x.dtype)
    centre = columns[0].astype(float)
    value, slopes, (pulled, sums, squares) = compiled.sweep(
        flat,
        np.uint64(down),
        np.uint64(across),
        COMPILED_LOSSES.index(loss),
        (_vector(block.y[:, 0]), _vector(block.batch.weights), _vector(block.batch.offset)),
        columns,
        float(beta[-1, 0] + centre @ beta[:-1, 0]),
        formula.constants,
        scores,
    )
    moments = Moments(np.full(width, float(count)), centre + sums / count, np.maximum(squares - sums**2 / count, 0))
    return Swept(value, np.append(pulled + centre * slopes, slopes)[:, None], scores, moments)


def rows_above_threshold(block: EncodedBatch, scores: Floats, draws: Draws, floor: float) -> Integers:
    """Every row whose priority is above `floor`, and hardly any other. The block's rows are consecutive."""
    from corefit.design import compiled

    assert isinstance(block.batch.position, range)
    return compiled.rows_above_threshold(
        scores, np.uint64(block.batch.position.start), draws.starts(block.batch)[0], floor
    )


def _vector(values: Floats | None) -> Floats:
    """Always of one type, read-only too, so that the loop is compiled once."""
    vector = np.ascontiguousarray(() if values is None else values, float).view()
    vector.flags.writeable = False
    return vector
