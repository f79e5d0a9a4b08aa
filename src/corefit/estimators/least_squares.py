"""Regressors with squared loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from corefit.arguments import checked_number
from corefit.errors import CorefitError
from corefit.estimators.base import Fit, Regressor, Strength
from corefit.estimators.inputs import Training
from corefit.penalties import L1Squared


class Ridged(Regressor):
    _multi_output = True

    def _ridges(self, rows: Training, alpha: Any) -> Sequence[Fit]:
        """One alpha for all targets, or one for each."""
        strengths = [Strength.mixed(2 * checked_number("alpha", one), 0.0) for one in np.ravel(alpha).tolist()]
        if len(strengths) == 1:
            return [self._solve(self._context(rows, "squared", strength=strengths[0]), strengths[0])]
        if rows.y.shape[1:] != (len(strengths),):
            raise CorefitError(f"alpha has {len(strengths)} values. Give one, or one for each column of y.")
        studies = (self._context(replace(rows, y=rows.y[:, k]), "squared") for k in range(len(strengths)))
        return [self._solve(context, strength) for context, strength in zip(studies, strengths, strict=True)]


class Ridge(Ridged):
    """Σ w·r² + alpha·‖θ‖², as in scikit-learn."""

    def __init__(
        self, alpha: Any = 1.0, *, fit_intercept: bool = True, copy_X: bool = True, max_iter: int | None = None,
        tol: float = 1e-4, solver: str = "auto", positive: bool = False, random_state: Any = None,
        size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())

    def _fits(self, rows: Training) -> Sequence[Fit]:
        return self._ridges(rows, self.alpha)


def elastic(alpha: Any, l1_ratio: Any) -> Strength:
    """From scikit-learn's alpha, which stands beside half the mean squared error."""
    return Strength.mixed(2 * checked_number("alpha", alpha), l1_ratio, per_weight=True)


class ElasticNet(Regressor):
    """Σ w·r²/(2·Σ w) + alpha·(l1_ratio·‖θ‖₁ + (1 − l1_ratio)·‖θ‖²/2), as in scikit-learn."""

    _multi_output = True

    def __init__(
        self, alpha: float = 1.0, *, l1_ratio: float = 0.5, fit_intercept: bool = True, precompute: Any = False,
        max_iter: int = 1000, copy_X: bool = True, tol: float = 1e-4, warm_start: bool = False,
        positive: bool = False, random_state: Any = None, selection: str = "cyclic", size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """The input is always checked."""
        return super().fit(X, y, sample_weight)

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        return sparse.csr_matrix(self.coef_)

    def _terms(self) -> tuple[str, Strength]:
        return "squared", elastic(self.alpha, self.l1_ratio)


class Lasso(ElasticNet):
    """Σ w·r²/(2·Σ w) + alpha·‖θ‖₁, as in scikit-learn."""

    l1_ratio = 1.0

    def __init__(
        self, alpha: float = 1.0, *, fit_intercept: bool = True, precompute: Any = False, copy_X: bool = True,
        max_iter: int = 1000, tol: float = 1e-4, warm_start: bool = False, positive: bool = False,
        random_state: Any = None, selection: str = "cyclic", size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())


class ModifiedLasso(Regressor):
    """Σ w·r² + alpha·‖θ‖₁². It is as sparse as the lasso, and alpha is on the scale of `Ridge`'s."""

    def __init__(
        self, alpha: float = 1.0, *, fit_intercept: bool = True, tol: float = 1e-4, random_state: Any = None,
        size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())

    def _terms(self) -> tuple[str, Strength]:
        return "squared", Strength(L1Squared(), checked_number("alpha", self.alpha))
