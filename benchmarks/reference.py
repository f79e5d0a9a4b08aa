"""The objective written out again in NumPy, so that no benchmark takes corefit's word for a gap."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

GAP = 1e-5  # what every timed fit must reach
HESSIAN_ROWS, HESSIAN_WIDTH = 500_000, 1000  # the most that `minimum` forms a Hessian from
STEP = 2**18  # rows at a time, so that float32 rows are multiplied in float64 without a copy of them all

LOSSES = {
    "logistic": lambda y, z: np.logaddexp(0, np.where(y, -z, z)),
    "hinge": lambda y, z: np.maximum(0, 1 + np.where(y, -z, z)),
    "squared_hinge": lambda y, z: np.maximum(0, 1 + np.where(y, -z, z)) ** 2,
    "multinomial": lambda y, z: special.logsumexp(z, axis=1) - z[np.arange(len(y)), y],
    "squared": lambda y, z: (y - z) ** 2,
    "absolute": lambda y, z: np.abs(y - z),
    "quantile:0.9": lambda y, z: np.maximum(0.9 * (y - z), 0.1 * (z - y)),
    "poisson": lambda y, z: special.xlogy(y, y) - y * (z + 1) + np.exp(z),
}
# The first and second derivatives in z.
DERIVATIVES = {
    "logistic": lambda y, z: (special.expit(z) - y, special.expit(z) * special.expit(-z)),
    "squared": lambda y, z: (2 * (z - y), np.full(len(z), 2.0)),
    "poisson": lambda y, z: (np.exp(z) - y, np.exp(z)),
}
PENALTIES = {
    "l2": lambda coef: np.vdot(coef, coef),
    "l1": lambda coef: np.abs(coef).sum(),
    "l1_squared": lambda coef: np.abs(coef).sum() ** 2,
}


@dataclass(frozen=True)
class OneHot:
    """A frame as a matrix that is never formed: its numbers, and then a column for each level of each category."""

    frame: pd.DataFrame
    __array_ufunc__ = None  # so that an array on the left leaves the product to `__rmatmul__`

    @property
    def names(self) -> list[str]:
        categories = self.frame.select_dtypes("category")
        levels = [f"{name}={level}" for name, column in categories.items() for level in column.cat.categories]
        return [*self.frame.columns.difference(categories.columns, sort=False), *levels]

    def __getitem__(self, rows: Any) -> "OneHot":
        return OneHot(self.frame.iloc[rows])

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        numbers = self.frame.select_dtypes(exclude="category")
        first = numbers.shape[1]
        product = numbers.to_numpy(float) @ coef[:first]
        for _, column in self.frame.select_dtypes("category").items():
            product += coef[first:][column.cat.codes.to_numpy()]
            first += len(column.cat.categories)
        return product

    def __rmatmul__(self, values: np.ndarray) -> np.ndarray:
        categories = [column.cat for _, column in self.frame.select_dtypes("category").items()]
        sums = [np.bincount(category.codes, values, len(category.categories)) for category in categories]
        return np.concatenate([values @ self.frame.select_dtypes(exclude="category").to_numpy(float), *sums])

    def toarray(self) -> np.ndarray:
        return pd.get_dummies(self.frame).to_numpy(float)


@dataclass(frozen=True)
class Objective:
    """Σ w·loss + alpha·penalty. A `beta` is the coefficients and then the intercept, with a column for each class."""

    x: Any
    y: np.ndarray
    loss: str = "logistic"
    penalty: str = "l2"
    alpha: float = 0.5
    weights: np.ndarray | None = None
    scales: np.ndarray | None = None  # the columns' deviations, where the penalty is on standardised coefficients

    def __call__(self, beta: np.ndarray) -> float:
        total = self.alpha * PENALTIES[self.penalty](beta[:-1] if self.scales is None else self.scales * beta[:-1])
        for start in range(0, len(self.y), STEP):
            rows = slice(start, start + STEP)
            terms = LOSSES[self.loss](self.y[rows], self.x[rows] @ beta[:-1].astype(float) + beta[-1])
            total += terms.sum() if self.weights is None else self.weights[rows] @ terms
        return float(total)

    @property
    def settings(self) -> dict[str, Any]:
        """As corefit's arguments."""
        settings = {"loss": self.loss, "penalty": self.penalty, "alpha": self.alpha, "weights": self.weights}
        return settings if self.scales is None else settings | {"standardize": True}

    @property
    def names(self) -> list[str] | None:
        """A frame's features, in the order of the columns."""
        return getattr(self.x, "names", None)

    def minimum(self, near: np.ndarray) -> float:
        """Return the least value, from a fit that is near it.

        A smooth objective takes Newton steps with its exact gradient, until they gain under a thousandth of `GAP`.
        Any other, and a very wide one, has only the value at `near`, which must then come from a far tighter fit.
        """
        beta, value = near, self(near)
        if self.loss not in DERIVATIVES or self.penalty != "l2" or len(beta) > HESSIAN_WIDTH:
            return value
        ridge = np.append(2 * self.alpha * (np.ones(len(beta) - 1) if self.scales is None else self.scales**2), 0)
        for _ in range(50):
            gradient, hessian = self._gradient(beta) + ridge * beta, self._hessian(beta) + np.diag(ridge)
            scale = np.diag(hessian) ** -0.5
            step = scale * np.linalg.solve(hessian * np.outer(scale, scale), scale * gradient)
            if gradient @ step / 2 <= GAP / 1000 * value:
                return value - float(gradient @ step) / 2
            beta = next((beta - t * step for t in 0.5 ** np.arange(30) if self(beta - t * step) < value), beta)
            value = self(beta)
        raise RuntimeError("The reference fit did not converge.")

    def _derivatives(self, rows: slice, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = DERIVATIVES[self.loss](self.y[rows], self.x[rows] @ beta[:-1] + beta[-1])
        weights = 1 if self.weights is None else self.weights[rows]
        return weights * first, weights * second

    def _gradient(self, beta: np.ndarray) -> np.ndarray:
        gradient = np.zeros(len(beta))
        for start in range(0, len(self.y), STEP):
            rows = slice(start, start + STEP)
            first, _ = self._derivatives(rows, beta)
            gradient += np.append(first @ self.x[rows], first.sum())
        return gradient

    def _hessian(self, beta: np.ndarray) -> np.ndarray:
        """From evenly spaced rows, where there are more than `HESSIAN_ROWS`."""
        hessian, stride = np.zeros((len(beta), len(beta))), -(-len(self.y) // HESSIAN_ROWS)
        for start in range(0, len(self.y), stride * STEP // 8):
            rows = slice(start, start + stride * STEP // 8, stride)
            x, (_, second) = self.x[rows], self._derivatives(rows, beta)
            rooted = np.column_stack([x.toarray() if hasattr(x, "toarray") else x, np.ones(len(second))])
            rooted *= np.sqrt(stride * second)[:, None]
            hessian += rooted.T @ rooted
        return hessian

    def standardised(self) -> "Objective":
        """For a dense matrix without weights."""
        pieces = [self.x[start : start + STEP] for start in range(0, len(self.y), STEP)]
        mean = sum(piece.sum(axis=0, dtype=float) for piece in pieces) / len(self.y)
        return replace(self, scales=np.sqrt(sum(((piece - mean) ** 2).sum(axis=0) for piece in pieces) / len(self.y)))

    def head(self, count: int) -> "Objective":
        """The same problem on its first rows, with their share of the penalty."""
        weights = None if self.weights is None else self.weights[:count]
        alpha = self.alpha * min(count / len(self.y), 1)
        first = replace(self, x=self.x[:count], y=self.y[:count], weights=weights, alpha=alpha)
        return first if self.scales is None else first.standardised()

    def uniform(self, size: int, seed: int) -> "Objective":
        index = np.sort(np.random.default_rng(seed).choice(len(self.y), size, replace=False))
        weights = np.ones(size) if self.weights is None else self.weights[index]
        return replace(self, x=self.x[index], y=self.y[index], weights=weights * len(self.y) / size)

    def logistic_optimum(self, start: np.ndarray | None = None) -> np.ndarray:
        """By damped Newton steps on a unit diagonal. On the raw KDD table scikit-learn's solvers stop far short."""
        x = np.column_stack([self.x.toarray() if sparse.issparse(self.x) else self.x, np.ones(len(self.y))])
        beta, weights = np.zeros(x.shape[1]) if start is None else start, 1 if self.weights is None else self.weights
        ridge = np.append(np.full(len(beta) - 1, 2 * self.alpha), 1e-12)
        for _ in range(500):
            chance, value = special.expit(x @ beta), self(beta)
            gradient = (weights * (chance - self.y)) @ x + ridge * beta
            rooted = x * np.sqrt(weights * chance * (1 - chance))[:, None]
            hessian = rooted.T @ rooted + np.diag(ridge)
            scale = np.diag(hessian) ** -0.5
            step = scale * np.linalg.solve(hessian * np.outer(scale, scale), scale * gradient)
            beta = next((beta - t * step for t in 0.5 ** np.arange(60) if self(beta - t * step) <= value), beta)
            if gradient @ step <= 1e-11 * value:
                return beta
        raise RuntimeError("The reference fit did not converge.")


def beta_of(coef: Any, intercept: Any) -> np.ndarray:
    """From coefficients in scikit-learn's layout."""
    rows = np.vstack([np.atleast_2d(coef).T, np.reshape(intercept, (1, -1))]).astype(float)
    return rows[:, 0] if rows.shape[1] == 1 else rows


def beta_by_name(result: Any, coef: Any, intercept: Any, names: list[str] | None) -> np.ndarray:
    """From coefficients in the order of a coreset's or a model's features to the order of `names`."""
    beta = beta_of(coef, intercept)
    return beta if names is None else beta[[*map(result.features.index, names), -1]]
