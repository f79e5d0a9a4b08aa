"""Regressors for quantiles, counts and powers of the residual."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from corefit.arguments import checked_number
from corefit.arrays import Floats
from corefit.estimators.base import Fit, Strength, solver_name
from corefit.estimators.inputs import Training, measured
from corefit.estimators.streaming import StreamingRegressor
from corefit.losses import Lp, Quantile
from corefit.losses.base import Loss
from corefit.penalties import as_penalty


class QuantileRegressor(StreamingRegressor):
    """Σ w·pinball/Σ w + alpha·‖θ‖₁, as in scikit-learn."""

    def __init__(
        self, *, quantile: float = 0.5, alpha: float = 1.0, fit_intercept: bool = True, solver: str = "highs",
        solver_options: dict[str, Any] | None = None, tol: float = 1e-4, random_state: Any = None,
        n_jobs: int | None = None, size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())

    def _terms(self) -> tuple[Loss, Strength]:
        strength = Strength.mixed(checked_number("alpha", self.alpha), 1.0, per_weight=True)
        return Quantile(checked_number("quantile", self.quantile)), strength


class PoissonRegressor(StreamingRegressor):
    """Σ w·deviance/(2·Σ w) + alpha·(l1_ratio·‖θ‖₁ + (1 − l1_ratio)·‖θ‖²/2) with a log link, as in scikit-learn.

    With an exposure, fit counts divided by it and pass it as `sample_weight`.
    """

    def __init__(
        self, *, alpha: float = 1.0, l1_ratio: float = 0.0, fit_intercept: bool = True, solver: str = "lbfgs",
        max_iter: int = 100, tol: float = 1e-4, warm_start: bool = False, verbose: int = 0, random_state: Any = None,
        n_jobs: int | None = None, size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())

    def _fits(self, rows: Training) -> Sequence[Fit]:
        self.solver_ = solver_name(self.solver)
        return super()._fits(rows)

    def _terms(self) -> tuple[str, Strength]:
        return "poisson", Strength.mixed(checked_number("alpha", self.alpha), self.l1_ratio, per_weight=True)

    def _predicted(self, X: Any) -> Floats:
        return np.exp(self._linear(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D², the share of the deviance that is explained."""
        return measured(partial(d2_tweedie_score, power=1), self.predict, X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class LpRegressor(StreamingRegressor):
    """Σ w·|r|ᵖ + alpha·penalty for p ≥ 1, by default with ‖θ‖ₚᵖ. p = 1 is regularised least absolute deviations."""

    _multi_output = True

    def __init__(
        self, p: float = 1.0, *, alpha: float = 1.0, penalty: str = "lp", fit_intercept: bool = True,
        tol: float = 1e-4, random_state: Any = None, n_jobs: int | None = None, size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())

    def _terms(self) -> tuple[Loss, Strength]:
        loss = Lp(checked_number("p", self.p))
        return loss, Strength(as_penalty(self.penalty, loss.p), checked_number("alpha", self.alpha))
