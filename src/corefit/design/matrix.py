"""The feature matrix of a block. Dense, sparse and device rows differ only here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from corefit.arrays import Array, Floats, Integers, namespace, to_device_of, to_host, total
from corefit.design.batch import sparse_rows

DENSE_CELLS = 2**23
TILE_CELLS = 2**15


@dataclass(frozen=True)
class Design:
    """X = [dense, coded, 1]: numbers where they lie, sparse or one-hot columns, and the intercept's column.

    Products take and give arrays with a row for each of the d + 1 columns. Such small arrays are on the host, in
    float64; arrays with a row for each row of data are on the rows' device.
    """

    dense: Array  # n × a, where a may be 0
    coded: sparse.csr_array | None = None

    @property
    def width(self) -> int:
        """d, the number of features."""
        return int(self.dense.shape[1] + (0 if self.coded is None else self.coded.shape[1]))

    @property
    def row_cells(self) -> float:
        """The mean number of stored values in a row, the intercept's included."""
        stored = 0 if self.coded is None else self.coded.nnz / max(self.dense.shape[0], 1)
        return float(self.dense.shape[1] + stored + 1)

    def matmul(self, beta: Floats) -> Array:
        """X·beta, in float64."""
        xp, a = namespace(self.dense), self.dense.shape[1]
        product = xp.astype(self.dense @ self._like_dense(beta[:a]), xp.float64, copy=False)
        if self.coded is not None:
            product += self.coded @ beta[a:-1]
        product += to_device_of(beta[-1, :], product)
        return product

    def rmatmul(self, values: Array) -> Floats:
        """Xᵀ·values."""
        xp = namespace(values)
        pieces = [to_host(xp.astype(values, self.dense.dtype, copy=False).T @ self.dense).T]
        if self.coded is not None:
            pieces.append(self.coded.T @ values)
        return np.vstack([*pieces, to_host(xp.sum(values, axis=0))], dtype=np.float64)

    def gram(self, weights: Array, centre: Floats) -> Floats:
        """Xᵀ·diag(weights)·X in float64, with `centre` taken from each row. It is 0 in the coded columns."""
        xp, (count, a) = namespace(weights), self.dense.shape
        # On the host, a tile's temporaries stay in the processor's cache and ask the system for no memory.
        step = max(TILE_CELLS // (a + 1), 512) if xp is np and self.coded is None else max(count, 1)
        gram, origin = np.zeros((self.width + 1,) * 2), to_device_of(centre[:a], self.dense)
        least, most = (float(xp.min(weights)), float(xp.max(weights))) if count else (0.0, 0.0)
        shifts = centre[:a].any() or self.dense.dtype != xp.float64
        for start in range(0, count, step):
            span = slice(start, min(start + step, count))
            rows, own = self.dense[span, :] - origin if shifts else self.dense[span, :], weights[span]
            gram[-1, :a] += to_host(own @ rows)
            if self.coded is not None:
                self._add_coded(gram, rows, own)
            if least == most:
                gram[:a, :a] += most * to_host(rows.T @ rows)
            elif least >= 0:  # one symmetric product costs half of a general one
                rows = rows * xp.sqrt(own)[:, None]
                gram[:a, :a] += to_host(rows.T @ rows)
            else:
                gram[:a, :a] += to_host((rows * own[:, None]).T @ rows)
        gram[-1, -1], gram[:-1, -1] = total(weights), gram[-1, :-1]
        return gram

    def _add_coded(self, gram: Floats, dense: Floats, weights: Floats) -> None:
        assert self.coded is not None
        a = dense.shape[1]
        weighted = self._coded_with(self.coded.data * np.repeat(weights, np.diff(self.coded.indptr))).T
        gram[a:-1, :a] = weighted @ dense
        gram[:a, a:-1] = gram[a:-1, :a].T
        gram[a:-1, a:-1] = (weighted @ self.coded).toarray()
        gram[-1, a:-1] = self.coded.T @ weights

    def row_norms(self, centre: Floats, factors: Floats) -> Array:
        """Σⱼ factorsⱼ·(xⱼ − centreⱼ)² over the d features of each row."""
        a = self.dense.shape[1]
        deviations = self.dense - self._like_dense(centre[:a])
        xp = namespace(deviations)
        norms = xp.astype(deviations, xp.float64, copy=False) ** 2 @ to_device_of(factors[:a], deviations)
        if self.coded is not None:
            pulled = factors[a:] * centre[a:]
            norms += (
                self._coded_with(self.coded.data**2) @ factors[a:] - 2 * (self.coded @ pulled) + pulled @ centre[a:]
            )
        return xp.abs(norms)

    def squared(self) -> Design:
        """Every entry squared: its products give the diagonal of a Gram matrix."""
        return Design(self.dense * self.dense, None if self.coded is None else self._coded_with(self.coded.data**2))

    def shifted(self, centre: Floats) -> Design:
        """In float64, with `centre` taken from each row. It is 0 in the coded columns."""
        return Design(self.dense - to_device_of(centre[: self.dense.shape[1]], self.dense), self.coded)

    def widened(self) -> Design:
        """In float64."""
        xp = namespace(self.dense)
        return Design(xp.astype(self.dense, xp.float64, copy=False), self.coded)

    def compact(self) -> Design:
        """Host rows in the form that is fastest for many products: float64, and dense unless that is wasteful."""
        if self.coded is None or self.width > 8 * self.row_cells or self.width * self.dense.shape[0] > DENSE_CELLS:
            return self.widened()
        return Design(self.toarray())

    def take(self, index: Integers | slice) -> Design:
        """Some host rows."""
        return Design(self.dense[index], None if self.coded is None else sparse_rows(self.coded, index))

    def toarray(self) -> Array:
        """The n × d features, dense and in float64."""
        return (
            self.widened().dense if self.coded is None else np.hstack([self.dense, self.coded.toarray()], dtype=float)
        )

    def with_ones(self) -> Array:
        """All n × (d + 1) entries of X."""
        features = self.toarray()
        xp = namespace(features)
        return xp.concat([features, xp.ones((features.shape[0], 1), dtype=xp.float64, device=features.device)], axis=1)

    def _like_dense(self, values: Floats) -> Array:
        return namespace(self.dense).astype(to_device_of(values, self.dense), self.dense.dtype, copy=False)

    def _coded_with(self, data: Any) -> sparse.csr_array:
        assert self.coded is not None
        return sparse.csr_array((data, self.coded.indices, self.coded.indptr), shape=self.coded.shape)
