"""From a batch to a block: fixed columns for levels, fixed codes for classes, means for missing numbers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from corefit.arrays import Array, Integers, namespace, to_device_of
from corefit.design.batch import Factor, RawBatch
from corefit.design.encoded import EncodedBatch
from corefit.design.matrix import Design
from corefit.design.spec import ColumnSpec
from corefit.design.summary import Label

OTHER = "(other)"


@dataclass(frozen=True)
class Category:
    """A one-hot encoded column. Its `pooled` levels, and any unseen ones, share a last feature if there are any."""

    name: str
    levels: tuple[str, ...]
    pooled: tuple[str, ...] = ()

    @staticmethod
    def of(name: str, weights: dict[str, float], most: int) -> Category:
        if len(weights) <= most:
            return Category(name, tuple(sorted(weights, key=_level_order)))
        ranked = sorted(weights, key=lambda level: (-weights[level], level))
        return Category(name, tuple(sorted(ranked[: most - 1], key=_level_order)), tuple(sorted(ranked[most - 1 :])))

    @property
    def features(self) -> tuple[str, ...]:
        return (*self.levels, OTHER) if self.pooled else self.levels

    @cached_property
    def _lookup(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def codes(self, factor: Factor, first: int) -> Integers:
        """Each row's feature, counted from `first`, or −1 where it has none."""
        other = len(self.levels) if self.pooled else -1 - first
        return np.array([first + self._lookup.get(level, other) for level in factor.levels], np.int32)[factor.codes]


def _level_order(level: str) -> tuple[int, float, str]:
    """Whole numbers by value, so that month 10 follows month 9, and then text."""
    return (0, float(level), level) if level.removeprefix("-").isdecimal() else (1, 0.0, level)


@dataclass(frozen=True)
class Encoding:
    """The features are the column spec's numeric columns, then each category's levels."""

    spec: ColumnSpec
    categories: tuple[Category, ...] = ()
    fill: tuple[float, ...] | None = None  # each numeric column's mean, under missing="mean"
    classes: tuple[Label, ...] | None = None  # sorted; None for regression
    positive: Label | None = None  # the class that is y = 1, for a binary loss

    @property
    def names(self) -> tuple[str, ...]:
        return self.spec.numeric + tuple(f"{c.name}={level}" for c in self.categories for level in c.features)

    @property
    def width(self) -> int:
        return len(self.spec.numeric) + sum(len(category.features) for category in self.categories)

    @property
    def outputs(self) -> int:
        """K, the number of columns of y and of the coefficients."""
        if self.classes is None:
            return max(len(self.spec.target), 1)
        return len(self.classes) if self.positive is None else 1

    @property
    def class_values(self) -> np.ndarray | None:
        """The classes as the user knows them: text, booleans, whole numbers or other numbers."""
        if self.classes is None:
            return None
        values = np.array(self.classes)
        if self.spec.target_kind == "boolean":
            return values.astype(bool)
        return values.astype(np.int64) if values.dtype.kind == "f" and (values % 1 == 0).all() else values

    def encode(self, batch: RawBatch) -> EncodedBatch:
        """`batch` has a target, and no missing number unless there is a `fill` for it."""
        design, codes = self.features(batch)
        return EncodedBatch(design, to_device_of(self.response(batch.target), design.dense), batch, codes)

    def features(self, batch: RawBatch) -> tuple[Design, tuple[Integers, ...]]:
        numbers = self._filled(batch.numbers)
        if sparse.issparse(numbers):
            return Design(np.empty((len(batch), 0)), numbers), ()
        codes, first = [], numbers.shape[1]
        for category, factor in zip(self.categories, batch.categories, strict=True):
            codes.append(category.codes(factor, first))
            first += len(category.features)
        return Design(numbers, _one_hot(codes, numbers.shape[1], first) if codes else None), tuple(codes)

    def response(self, target: Any) -> Array:
        """y in float64. A label outside `classes` matches no column."""
        wanted = self.classes if self.positive is None else (self.positive,)
        if isinstance(target, Factor):
            assert wanted is not None
            table = np.array([[level == label for label in wanted] for level in target.levels], float)
            return table.reshape(-1, len(wanted))[target.codes]
        xp = namespace(target)
        if xp is np and self.positive is not None:  # labels are compared in their own type, with no copy
            return (target == (int(self.positive) if float(self.positive).is_integer() else self.positive)).astype(
                float
            )
        values = xp.astype(target, xp.float64, copy=False)
        return (
            values if wanted is None else xp.astype(values == to_device_of(np.array(wanted, float), values), xp.float64)
        )

    def _filled(self, numbers: Any) -> Any:
        if self.fill is None:
            return numbers
        if sparse.issparse(numbers):
            data = np.where(np.isnan(numbers.data), np.array(self.fill)[numbers.indices], numbers.data)
            return sparse.csr_array((data, numbers.indices, numbers.indptr), numbers.shape)
        xp = namespace(numbers)
        return xp.where(
            xp.isnan(numbers), xp.astype(to_device_of(np.array(self.fill), numbers), numbers.dtype), numbers
        )


def _one_hot(codes: list[Integers], first: int, stop: int) -> sparse.csr_array:
    columns = np.stack(codes, axis=1).ravel() - first
    starts = np.arange(0, len(columns) + 1, len(codes), dtype=np.int32)
    ones = (columns >= 0).astype(float)
    return sparse.csr_array((ones, np.maximum(columns, 0), starts), shape=(len(codes[0]), stop - first))
