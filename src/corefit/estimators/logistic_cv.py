"""Logistic regression that chooses its own C."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, log_loss

from corefit.arguments import checked_count
from corefit.arrays import Floats
from corefit.coresets.method import Request
from corefit.estimators.base import Fit
from corefit.estimators.classifiers import Logistic
from corefit.estimators.inputs import Training, measured
from corefit.estimators.splits import means, schemes_for, scored
from corefit.selection.validation import Trained, mistakes, train


class LogisticRegressionCV(Logistic):
    """As in scikit-learn. Each fold trains on a coreset, and is scored on its real validation rows.

    Accuracy, the default, and `scoring="neg_log_loss"` take one pass for all candidates. With `refit=False` the
    model is a mean of the folds' fits, and `gap_` is NaN.
    """

    def __init__(
        self, *, Cs: Any = 10, l1_ratios: Any = "warn", fit_intercept: bool = True, cv: Any = None,
        dual: bool = False, penalty: str = "deprecated", scoring: Any = "warn", solver: str = "lbfgs",
        tol: float = 1e-4, max_iter: int = 100, class_weight: Any = None, n_jobs: int | None = None,
        verbose: int = 0, refit: bool = True, intercept_scaling: float = 1.0, random_state: Any = None,
        use_legacy_attributes: bool | str = "warn", size: int | None = None,
    ) -> None:  # fmt: skip
        self._remember(locals())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`."""
        if self._scoring == "accuracy":
            return super().score(X, y, sample_weight)
        if self._scoring == "neg_log_loss":
            return -measured(partial(log_loss, labels=self.classes_), y, self.predict_proba(X), sample_weight)
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(get_scorer(self._scoring)(self, X, y, **weighted))

    @property
    def _scoring(self) -> Any:
        return "accuracy" if self.scoring in (None, "warn") else self.scoring

    def _fits(self, rows: Training) -> Sequence[Fit]:
        several = not isinstance(self.Cs, numbers.Integral)
        self.Cs_ = np.array(self.Cs, float).ravel() if several else np.logspace(-4, 4, checked_count("Cs", self.Cs))
        mixed = self.l1_ratios is not None and not isinstance(self.l1_ratios, str)
        ratios = np.ravel(self.l1_ratios).tolist() if mixed else [None]
        checked_count("The number of candidates", len(self.Cs_) * len(ratios))
        strengths = [self._strength(c, ratio) for c in self.Cs_ for ratio in ratios]
        context = self._logistic_context(rows)
        order = np.lexsort((self.Cs_.repeat(len(ratios)), np.tile(np.arange(len(ratios)), len(self.Cs_))))
        candidates = [strengths[at].objective(context) for at in order]
        schemes = schemes_for(self.cv, rows, context, classified=True)
        trained = train(context, schemes, candidates, size=Request.checked(self.size).size)
        scores = self._validated(rows, trained)[:, np.argsort(order)]
        betas = self._for_all_classes(context, trained.betas)[:, np.argsort(order)]
        if self.refit:
            best = np.argmax(scores.sum(axis=0), keepdims=True)
            fit = self._solve(context, strengths[best[0]], trained.sample)
            fit = replace(fit, beta=self._for_all_classes(context, fit.beta))
        else:
            best = scores.argmax(axis=1)
            fit = Fit(betas[np.arange(len(best)), best].mean(axis=0), math.nan, context.rows.scanner.passes)
        self.l1_ratios_ = np.array(ratios)
        self.C_: Any = float(self.Cs_[best // len(ratios)].mean())
        self.l1_ratio_: Any = self.l1_ratios_[best % len(ratios)].mean() if mixed else float(self.penalty == "l1")
        self._lay_out(scores, betas, mixed)
        return [fit]

    def _validated(self, rows: Training, trained: Trained) -> Floats:
        if self._scoring == "accuracy":
            return 1 - means(*trained.costs(mistakes))
        if self._scoring == "neg_log_loss":
            return -means(*trained.costs(trained.context.problem.objective.loss.value))
        whole = replace(trained, betas=self._for_all_classes(trained.context, trained.betas))
        return scored(self._scoring, self, Logistic._hold, rows, whole)

    def _lay_out(self, scores: Floats, betas: Floats, mixed: bool) -> None:
        """`scores_` and `coefs_paths_`, in whichever of scikit-learn's two layouts is asked for."""
        grid = (len(scores), len(self.Cs_), len(self.l1_ratios_))
        paths = (betas if self.fit_intercept else betas[:, :, :-1]).swapaxes(2, 3)
        scores, paths = scores.reshape(grid), paths.reshape(*grid, *paths.shape[2:])
        self.scores_: Any = scores.swapaxes(1, 2)
        self.coefs_paths_: Any = paths.swapaxes(1, 2)
        if self.use_legacy_attributes:
            labels, ratio = self.classes_[-betas.shape[3] :], slice(None) if mixed else 0
            self.scores_ = dict.fromkeys(labels, scores[:, :, ratio])
            self.coefs_paths_ = {label: paths[:, :, ratio, k] for k, label in enumerate(labels)}
            self.C_ = np.full(len(labels), self.C_)
            self.l1_ratio_ = np.full(len(labels), self.l1_ratio_ if mixed else None)

    def _iterations(self, passes: int) -> Any:
        if self.use_legacy_attributes:
            return np.full((1, *self.scores_[self.classes_[-1]].shape), passes)
        return np.full(self.scores_.shape, passes)
