"""scikit-learn's `cv` and `scoring`, in terms of passes."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from corefit.arguments import checked_count
from corefit.arrays import Floats, Integers
from corefit.coresets.survey import FitContext
from corefit.errors import CorefitError
from corefit.estimators.inputs import Training
from corefit.selection.folds import UNUSED, Folds, GivenFolds, RandomFolds
from corefit.selection.validation import Trained


def schemes_for(cv: Any, rows: Training, context: FitContext, classified: bool) -> list[Folds]:
    """The splits that scikit-learn would make. Dask rows are split at random, since no one holds all their labels."""
    cv = 5 if cv is None else cv
    if isinstance(cv, numbers.Integral):
        count = checked_count("cv", cv, least=2)
        if rows.is_remote:
            return [RandomFolds(count, context.draws.stage("folds"))]
        strata = rows.y if classified else np.zeros(len(rows.y), np.intp)
        if np.bincount(strata).min() >= count:
            return [GivenFolds(count, _in_order(strata, count))]
    elif rows.is_remote:
        raise CorefitError("For a Dask collection, cv must be a number of folds.")
    splits = list(check_cv(cv, rows.y, classifier=classified).split(rows.X, rows.y))
    return _schemes([_roles(train, test, len(rows.y)) for train, test in splits])


def _in_order(strata: Integers, count: int) -> Integers:
    """Unshuffled folds: each stratum is cut into runs, whose lengths come from dealing the strata out in turn."""
    folds, dealt = np.empty(len(strata), np.min_scalar_type(-count - 1)), 0
    members = [np.flatnonzero(strata == stratum) for stratum in range(strata.max() + 1)]
    for index in sorted(members, key=lambda index: index[0]):
        lengths = len(index) // count + ((np.arange(count) - dealt) % count < len(index) % count)
        folds[index], dealt = np.repeat(np.arange(count, dtype=folds.dtype), lengths), dealt + len(index)
    return folds


def _roles(train: Any, test: Any, count: int) -> Integers:
    """The folds of one split alone: 0 validates and 1 trains."""
    roles, rows = np.full(count, UNUSED, np.int8), np.arange(count)
    train, test = rows[train], rows[test]
    roles[train], roles[test] = 1, 0
    if np.count_nonzero(roles != UNUSED) != len(train) + len(test):
        raise CorefitError("A split of cv uses a row twice. Give splits whose training and test rows are all distinct.")
    return roles


def _schemes(splits: Sequence[Integers]) -> list[Folds]:
    """Splits that use the same rows and validate on different ones share their passes."""
    if not splits:
        raise CorefitError("cv gave no split. A generator is used up by one fit, so give a list or a splitter.")
    schemes: list[GivenFolds] = []
    for roles in splits:
        last = schemes[-1] if schemes else None
        if (
            last
            and ((last.folds == UNUSED) == (roles == UNUSED)).all()
            and (last.folds[roles == 0] == last.count).all()
        ):
            schemes[-1] = GivenFolds(last.count + 1, last.folds + ((last.folds == last.count) & (roles == 1)))
        else:
            schemes.append(GivenFolds(1, roles.astype(np.int32)))
    return list(schemes)


def means(sums: Floats, weights: Floats) -> Floats:
    """splits × candidates."""
    if not (weights > 1e-90).all():
        raise CorefitError("A split has no validation row with any weight. Use more rows, or other folds.")
    return sums / weights[:, None]


def scored(
    scoring: Any, estimator: Any, hold: Callable[[Any, Floats], None], rows: Training, trained: Trained
) -> Floats:
    """splits × candidates, by any scorer. It is called for each fit, on a copy of `estimator` told to `hold` it."""
    if rows.is_remote:
        raise CorefitError(f"scoring={scoring!r} needs the rows in memory. For a Dask collection, leave scoring out.")
    scorer, model = get_scorer(scoring), copy.copy(estimator)
    vars(model).pop("feature_names_in_", None)
    masks = (folds.folds == k for folds in trained.schemes if isinstance(folds, GivenFolds) for k in range(folds.count))
    scores = np.empty(trained.betas.shape[:2])
    for split, mask in enumerate(masks):
        y = model.classes_[rows.y[mask]] if hasattr(model, "classes_") else rows.y[mask]
        X, weighted = rows.X[mask], {} if rows.weights is None else {"sample_weight": rows.weights[mask]}
        for candidate, beta in enumerate(trained.betas[split]):
            hold(model, beta)
            scores[split, candidate] = scorer(model, X, y, **weighted)
    return scores
