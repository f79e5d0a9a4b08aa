"""Ridge regression that chooses its own alpha."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer

from corefit.arguments import checked_count, checked_number
from corefit.arrays import Floats
from corefit.coresets.method import Request
from corefit.coresets.survey import FitContext
from corefit.errors import CorefitError
from corefit.estimators.base import Fit, Strength
from corefit.estimators.inputs import Training
from corefit.estimators.least_squares import Ridged
from corefit.estimators.scorers import accepted, best_of, scored
from corefit.estimators.splits import CrossValidated, means, schemes_for
from corefit.selection.leave_one_out import leave_one_out
from corefit.selection.validation import train


class RidgeCV(CrossValidated, Ridged):
    """As in scikit-learn: exact leave-one-out errors by default, or with `cv` the folds' mean R²."""

    def __init__(
        self, alphas: Any = (0.1, 1.0, 10.0), *, fit_intercept: bool = True, scoring: Any = None, cv: Any = None,
        gcv_mode: str | None = None, store_cv_results: bool = False, alpha_per_target: bool = False, tol: float = 1e-4,
        random_state: Any = None, n_jobs: int | None = None, size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())

    def _fits(self, rows: Training) -> Sequence[Fit]:
        alphas = np.array([checked_number("alphas", alpha) for alpha in np.ravel(self.alphas).tolist()])
        checked_count("The number of alphas", len(alphas))
        if self.cv is not None and (self.store_cv_results or self.alpha_per_target):
            raise CorefitError("store_cv_results and alpha_per_target are for leave-one-out. Leave cv out.")
        if self.cv is None and not alphas.all():
            raise CorefitError("Leave-one-out needs every alpha to be above 0. Leave 0 out, or give cv.")
        context = self._context(rows, "squared")
        scores = self._left_out(rows, context, alphas) if self.cv is None else self._folded(rows, context, alphas)
        self.alpha_, self.best_score_ = alphas[best_of(scores)], np.fmax.reduce(scores)
        if scores.ndim > 1:
            return self._ridges(rows, self.alpha_)
        return [self._solve(context, Strength.mixed(2 * self.alpha_, 0.0))]

    def _left_out(self, rows: Training, context: FitContext, alphas: Floats) -> Floats:
        """A score for each alpha, and under `alpha_per_target` for each target."""
        kept = self.store_cv_results or self.scoring is not None
        if kept and rows.is_remote:
            raise CorefitError("scoring and store_cv_results need the rows in memory. For Dask, leave them out.")
        found = leave_one_out(context, alphas, kept)
        apart = self.alpha_per_target and found.errors.shape[1] > 1
        if kept:
            residuals, y = np.concatenate(found.residuals), rows.y.reshape(len(rows.y), -1, 1)
            weights = 1 if rows.weights is None else rows.weights[:, None, None]
            results = weights * residuals**2 if self.scoring is None else y - residuals
            if self.store_cv_results:
                self.cv_results_ = results if rows.y.ndim > 1 else results[:, 0]
        if self.scoring is None:
            return -(found.errors if apart else found.errors.mean(axis=1)) / context.count
        scorer = get_scorer(self.scoring)
        params = accepted(scorer, rows.for_scorer)
        columns = range(y.shape[1]) if apart else [slice(None) if rows.y.ndim > 1 else 0]
        scores = [
            [scorer(_Echo(), results[:, k, at], y[:, k, 0], **params) for k in columns] for at in range(len(alphas))
        ]
        return np.array(scores) if apart else np.ravel(scores)

    def _folded(self, rows: Training, context: FitContext, alphas: Floats) -> Floats:
        candidates = [Strength.mixed(2 * alpha, 0.0).objective(context) for alpha in alphas]
        schemes = schemes_for(self.cv, rows, context, classified=False)
        trained = train(context, schemes, candidates, size=Request.checked(self.size).size)
        outputs = context.problem.encoding.outputs
        if self.scoring == "neg_mean_squared_error":
            return -means(*trained.losses()).mean(axis=0) / outputs
        if self.scoring in (None, "r2") and outputs == 1 and trained.held and all(trained.held):
            spreads = np.array([held.spread for held in trained.held if held])
            if (spreads > 1e-12 * context.problem.summary.target.squares).all():  # type: ignore[union-attr]
                return 1 - (trained.losses()[0] / spreads[:, None]).mean(axis=0)
        return scored(self.scoring or "r2", self, _hold, rows, trained).mean(axis=0)


def _hold(model: RidgeCV, beta: Floats) -> None:
    model.coef_, model.intercept_ = beta[:-1, 0] if beta.shape[1] == 1 else beta[:-1].T, beta[-1]


class _Echo(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions
