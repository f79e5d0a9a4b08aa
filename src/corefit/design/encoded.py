"""Encoded rows, and the two seams of all work on rows: a pass, and something that a pass runs over."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol, TypeVar

import numpy as np

from corefit.arrays import Array, Floats, Integers, namespace, total
from corefit.design.batch import RawBatch
from corefit.design.matrix import Design
from corefit.parallel import ordered_map

State = TypeVar("State")
Input = TypeVar("Input", contravariant=True)

BLOCK_CELLS = 2**20


class Pass(Protocol[Input, State]):
    """A function from some rows to a small state, and the merge of two states. It can be pickled."""

    def __call__(self, rows: Input, /) -> State: ...

    def merge(self, first: State, second: State, /) -> State: ...


class Rows(Protocol):
    """Rows that can be read again and again: one block, or a data set on any engine."""

    def run(self, task: Pass[EncodedBatch, State], /) -> State: ...


@dataclass(frozen=True)
class EncodedBatch:
    """A batch as the objective sees it."""

    x: Design
    y: Array  # n × K in float64: 0 or 1 for a binary loss, one-hot for a multiclass one
    batch: RawBatch  # the same rows as read, with their weights, offsets and places
    codes: tuple[Integers, ...] = ()  # for each category, the feature that is 1 in each row (−1: none)
    bulk: bool = False  # part of an input so large that compiled code repays its loading
    threads: int = 1  # for `run`

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def weights(self) -> Array:
        if self.batch.weights is not None:
            return self.batch.weights
        xp = namespace(self.y)
        return xp.ones(len(self), dtype=xp.float64, device=self.y.device)

    def linear(self, beta: Floats) -> Array:
        """z = X·beta + offset."""
        z = self.x.matmul(beta)
        return z if self.batch.offset is None else z + self.batch.offset[:, None]

    def weigh(self, values: Array) -> Array:
        """Each row of n × K `values` times its weight."""
        return values if self.batch.weights is None else values * self.batch.weights[:, None]

    def sum(self, values: Array) -> float:
        """The weighted sum of n × K `values`."""
        return total(self.weigh(values))

    def weighted(self, weights: Array) -> EncodedBatch:
        return replace(self, batch=self.batch.weighted(weights))

    def widened(self) -> EncodedBatch:
        return replace(self, x=self.x.widened())

    def compact(self) -> EncodedBatch:
        return replace(self, x=self.x.compact())

    def take(self, index: Integers) -> EncodedBatch:
        """A copy of some host rows."""
        codes = tuple(c[index] for c in self.codes)
        return EncodedBatch(self.x.take(index), self.y[index], self.batch.take(index), codes, self.bulk, self.threads)

    def run(self, task: Pass[EncodedBatch, State]) -> State:
        """A pass over host rows, a piece at a time so that its temporaries stay small."""
        most = max(4096, int(BLOCK_CELLS / max(self.x.row_cells, self.y.shape[1])))
        pieces = 1 if 2 * len(self) <= most else 2 * -(-len(self) // (2 * most))
        step = max(-(-len(self) // pieces), 1)

        def work(start: int) -> State:
            with np.errstate(over="ignore", invalid="ignore"):
                return task(self if pieces == 1 else self._slice(start, start + step))

        return reduce(task.merge, ordered_map(work, range(0, len(self) or 1, step), min(self.threads, pieces)))

    def _slice(self, start: int, stop: int) -> EncodedBatch:
        span = slice(start, stop)
        codes = tuple(c[span] for c in self.codes)
        return EncodedBatch(self.x.take(span), self.y[span], self.batch.slice(start, stop), codes, self.bulk)
