"""The passes that sum the loss and its derivatives over rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from corefit.arrays import Floats, namespace
from corefit.design.encoded import EncodedBatch, Pass
from corefit.design.fused import can_sweep, sweep
from corefit.losses.base import Loss
from corefit.losses.kinked import SmoothedLoss
from corefit.solvers.gram import Centring, Gram


@dataclass(frozen=True)
class Sums:
    value: float
    gradient: Floats
    gram: Gram | None
    exact: float  # the value of the loss before any rounding of its corner
    slack: float  # the rows' share of the duality gap that rounding opens

    def __add__(self, other: Sums) -> Sums:
        gram = None if self.gram is None or other.gram is None else self.gram + other.gram
        value, exact, slack = self.value + other.value, self.exact + other.exact, self.slack + other.slack
        return Sums(value, self.gradient + other.gradient, gram, exact, slack)


@dataclass(frozen=True)
class Derivatives:
    """The value and gradient at `beta`, and with a `centring` the Hessian too."""

    loss: Loss
    beta: Floats
    centring: Centring | None = None
    precise: bool = False  # float32 rows are multiplied in float64
    for_preconditioner: bool = False  # the Hessian has |h| for h, and nothing between outputs

    def sweeps(self, block: EncodedBatch) -> bool:
        return self.centring is None and can_sweep(block, self.loss)

    def __call__(self, block: EncodedBatch) -> Sums:
        if self.precise or self.centring is not None:
            block = block.widened()
        if self.sweeps(block):
            swept = sweep(block, self.loss, self.beta)
            return Sums(swept.value, swept.gradient, None, swept.value, 0.0)
        y, z = block.y, block.linear(self.beta)
        grad, curvature = self.loss.derivatives(y, z)
        value = exact = block.sum(self.loss.value(y, z))
        slack = 0.0
        if isinstance(self.loss, SmoothedLoss):
            terms = self.loss.exact.value(y, z)
            exact, slack = block.sum(terms), block.sum(terms + self.loss.exact.conjugate(y, grad) - grad * z)
        gram = None
        if self.centring is not None:
            hess_terms = (abs(curvature), None) if self.for_preconditioner else (curvature, self.loss.coupling(z))
            gram = Gram.of(block.x, self.centring.centre, block.weights, *hess_terms)
        return Sums(value, block.x.rmatmul(block.weigh(grad)), gram, exact, slack)

    def merge(self, first: Sums, second: Sums) -> Sums:
        return first + second


@dataclass(frozen=True)
class Values:
    """The summed loss at each of `betas`."""

    loss: Loss
    betas: Sequence[Floats]

    def __call__(self, block: EncodedBatch) -> Floats:
        block = block.widened()
        return np.array([block.sum(self.loss.value(block.y, block.linear(beta))) for beta in self.betas])

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second


@dataclass(frozen=True)
class HessianProduct:
    """The loss's Hessian at `beta`, times `vector`."""

    loss: Loss
    beta: Floats
    vector: Floats

    def __call__(self, block: EncodedBatch) -> Floats:
        block = block.widened()
        change = slope_change(self.loss, block.y, block.linear(self.beta), block.x.matmul(self.vector))
        return block.x.rmatmul(block.weigh(change))

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second


def slope_change(loss: Loss, y: Floats, z: Floats, shift: Floats) -> Floats:
    """How each row's first derivative changes, to first order, when z moves by `shift`."""
    change, coupling = loss.derivatives(y, z)[1] * shift, loss.coupling(z)
    if coupling is None:
        return change
    own = coupling * shift
    return change - coupling * (namespace(own).sum(own, axis=1, keepdims=True) - own)


@dataclass(frozen=True)
class Together:
    """Its state is a list of the tasks' states."""

    tasks: Sequence[Pass[EncodedBatch, Any]]

    def __call__(self, block: EncodedBatch) -> list[Any]:
        return [task(block) for task in self.tasks]

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        return [task.merge(mine, theirs) for task, mine, theirs in zip(self.tasks, first, second, strict=True)]
