"""What the estimators share: the fit of one objective, and predictions from it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_random_state

from corefit.arguments import checked_number
from corefit.arrays import Floats
from corefit.coresets.calibrated import auto
from corefit.coresets.method import Request
from corefit.coresets.reservoir import Aim
from corefit.coresets.survey import FitContext, with_objective
from corefit.design.encoded import EncodedBatch
from corefit.design.problem import ClassWeight, Settings
from corefit.errors import CorefitError, unknown, warn
from corefit.estimators.inputs import Training, for_rows, measured
from corefit.fitting.routes import fit_all
from corefit.losses.base import Loss
from corefit.objective import Objective
from corefit.parallel import serial_blas
from corefit.penalties import ElasticNet, Penalty

GAP_PER_TOL = 0.01  # scikit-learn's default tol of 1e-4 asks for corefit's default gap


@dataclass(frozen=True)
class Strength:
    """alpha·penalty, where alpha is for each unit of the rows' weight if `per_weight`."""

    penalty: Penalty
    alpha: float
    per_weight: bool = False

    @staticmethod
    def mixed(size: float, l1_ratio: Any, per_weight: bool = False) -> Strength:
        """size·(l1_ratio·‖θ‖₁ + (1 − l1_ratio)·‖θ‖²/2), as scikit-learn writes its penalties."""
        ratio = ElasticNet(checked_number("l1_ratio", l1_ratio)).l1_ratio
        return Strength(ElasticNet(2 * ratio / (1 + ratio)), size * (1 + ratio) / 2, per_weight)

    def objective(self, context: FitContext) -> Objective:
        alpha = self.alpha * (context.problem.summary.weight if self.per_weight else 1)
        return replace(context.problem.objective, penalty=self.penalty, alpha=alpha)


@dataclass(frozen=True)
class Fit:
    beta: Floats
    gap: float
    passes: int


def inverse(c: Any) -> float:
    """1/C."""
    if c != math.inf and checked_number("C", c) == 0:
        raise CorefitError("C must be above 0.")
    return 1 / float(c)


class Linear(BaseEstimator):
    """Every subclass has the parameters `fit_intercept`, `tol`, `random_state` and `size`."""

    def _remember(self, arguments: dict[str, Any]) -> None:
        """Keep the constructor's arguments as they are given."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _context(
        self, rows: Training, loss: Loss | str, class_weight: ClassWeight = None, strength: Strength | None = None
    ) -> FitContext:
        """Without a `random_state` the seed is fixed, as the namesakes' fits repeat. A `strength` saves a pass."""
        if getattr(self, "positive", False):
            raise CorefitError("corefit cannot hold coefficients positive. For positive=True, use scikit-learn's.")
        checked_number("tol", self.tol)
        seed = 0 if self.random_state is None else int(check_random_state(self.random_state).randint(2**31))
        penalty: Penalty = ElasticNet(0.0)
        alpha, aim = 1.0, None
        if strength is not None and not rows.is_remote:
            penalty, aim = strength.penalty, Aim(Request.checked(self.size).size, GAP_PER_TOL * self.tol)
            alpha = strength.alpha * (len(rows.y) if strength.per_weight else 1)
        context = rows.context(
            Settings.checked(loss, penalty, alpha, class_weight, None, self.fit_intercept), seed, aim
        )
        context.problem.require_classes()
        return context

    def _solve(self, context: FitContext, strength: Strength, start: EncodedBatch | None = None) -> Fit:
        context, gap = with_objective(context, strength.objective(context)), max(GAP_PER_TOL * self.tol, 1e-14)
        with serial_blas():
            if start is None and self.size is not None:
                start = context.block(auto(context, Request.checked(self.size)).rows)
            solution, _ = fit_all(context, gap, coreset=start)
        if solution.gap > max(gap, 1e-9):
            warn(
                f"The fit stopped at an estimated gap of {solution.gap:.1e}, short of {gap:g}: {solution.stop_reason}."
            )
        return Fit(solution.beta, solution.gap, context.rows.scanner.passes)

    def _linear(self, X: Any) -> Floats:
        """float32 rows are multiplied as they are, not copied."""
        return X @ self.coef_.T.astype(X.dtype, copy=False) + np.asarray(self.intercept_, float)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, Linear):
    _multi_output: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Sets `coef_`, `intercept_`, `gap_` (estimated, on all rows) and `n_iter_` (the passes over the rows)."""
        rows = Training.checked(self, X, y, sample_weight, y_numeric=True, multi_output=self._multi_output)
        with serial_blas():
            fits = self._fits(rows)
        beta = np.hstack([fit.beta for fit in fits])
        self.coef_ = beta[:-1, 0] if beta.shape[1] == 1 else beta[:-1].T
        self.intercept_ = beta[-1] if rows.y.ndim > 1 and self.fit_intercept else beta[-1, 0]
        self.gap_, self.n_iter_ = max(fit.gap for fit in fits), max(fit.passes for fit in fits)
        return self

    def _fits(self, rows: Training) -> Sequence[Fit]:
        loss, strength = self._terms()
        return [self._solve(self._context(rows, loss, strength=strength), strength)]

    def _terms(self) -> tuple[Loss | str, Strength]:
        raise NotImplementedError

    def predict(self, X: Any) -> Floats:
        return for_rows(self, X, self._predicted)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        return measured(r2_score, y, self.predict(X), sample_weight)

    def _predicted(self, X: Any) -> Floats:
        return self._linear(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._multi_output
        return tags


class Classifier(ClassifierMixin, Linear):
    """Its subclasses have the parameter `class_weight` too."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Sets `classes_`, `coef_`, `intercept_`, `gap_` (estimated, on all rows) and `n_iter_` (the passes)."""
        rows, self.classes_ = Training.checked(self, X, y, sample_weight).coded()
        with serial_blas():
            fits = self._fits(rows)
        self._hold(np.hstack([fit.beta for fit in fits]))
        self.gap_, self.n_iter_ = max(fit.gap for fit in fits), self._iterations(max(fit.passes for fit in fits))
        return self

    def _fits(self, rows: Training) -> Sequence[Fit]:
        raise NotImplementedError

    def _iterations(self, passes: int) -> Any:
        return passes

    def _hold(self, beta: Floats) -> None:
        self.coef_, self.intercept_ = beta[:-1].T, beta[-1]

    def _class_weights(self) -> ClassWeight:
        """By each class's code."""
        asked, classes = self.class_weight, self.classes_.tolist()
        if not isinstance(asked, Mapping):
            return asked
        strangers = [label for label in asked if label not in classes]
        if strangers and not all(label in asked for label in classes):
            raise unknown("class", strangers[0], map(repr, classes))
        return {code: asked.get(label, 1.0) for code, label in enumerate(classes)}

    def decision_function(self, X: Any) -> Floats:
        """For two classes, one score that favours the second; for more, a score for each."""
        return for_rows(self, X, self._scores)

    def predict(self, X: Any) -> np.ndarray:
        return for_rows(self, X, self._labels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        return measured(accuracy_score, y, self.predict(X), sample_weight)

    def _scores(self, X: Any) -> Floats:
        scores = self._linear(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _labels(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]
