"""An estimator's X, y and weights: checked as scikit-learn checks them, but read no more often than the fit needs."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from corefit.coresets.reservoir import Aim, survey_for
from corefit.coresets.survey import FitContext
from corefit.design.problem import Settings
from corefit.design.spec import WEIGHT
from corefit.engines.dask import is_collection
from corefit.engines.dask.pairing import paired
from corefit.errors import CorefitError
from corefit.fitting.driver import open_scanner, require_rows
from corefit.io.roles import Roles
from corefit.io.table import Table
from corefit.parallel import cores

FLOATS = [np.float64, np.float32]


@dataclass(frozen=True)
class Training:
    """Arrays in memory, or Dask collections."""

    X: Any
    y: Any
    weights: Any
    engine: str | None = None
    for_splitter: Mapping[str, Any] = field(default_factory=dict)  # such as `groups`
    for_scorer: Mapping[str, Any] = field(default_factory=dict)  # such as `sample_weight`
    parts: tuple[Training, ...] = ()  # where each objective has rows of its own, as it has in a stream

    @staticmethod
    def checked(estimator: Any, X: Any, y: Any, sample_weight: Any, **rules: bool) -> Training:
        """Also records the features' number and names on `estimator`. `rules` are those of `validate_data`."""
        require_rows(X)
        X, y, sample_weight = paired(X, y, sample_weight)
        if is_collection(X):
            _note_features(estimator, X, y, reset=True)
            y = _lazy_target(y if is_collection(y) else np.asarray(y), rules.get("multi_output", False))
        else:
            X, y = validate_data(estimator, X, y, accept_sparse="csr", dtype=FLOATS, ensure_all_finite=False, **rules)
            sample_weight = _weights(sample_weight, X.shape[0])
        if WEIGHT in list(getattr(estimator, "feature_names_in_", ())):
            raise CorefitError(f"X holds a coreset's weights. Take {WEIGHT!r} out of X, and give it as sample_weight.")
        engine = threads_engine(estimator.n_jobs)
        return Training(X, y, sample_weight, None if is_collection(X) else engine)

    @property
    def is_remote(self) -> bool:
        return is_collection(self.X)

    def part(self, at: int, target: Callable[[Any], Any]) -> Training:
        """Return the rows for one of several objectives, whose own target is `target(y)`."""
        return self.parts[at] if self.parts else replace(self, y=target(self.y))

    def coded(self, given: np.ndarray | None = None) -> tuple[Training, np.ndarray]:
        """With each label as its position among the sorted classes, which may be `given`; and those classes."""
        is_series = hasattr(self.y, "map_partitions")
        classes = _series_labels(self.y) if is_series else np.asarray(np.unique(self.y))
        if given is not None:
            if strangers := set(classes.tolist()) - set(given.tolist()):
                raise CorefitError(f"y has the label {min(strangers)!r}, which is not in classes={given.tolist()!r}.")
            classes = given
        kind = type_of_target(classes, input_name="y")
        if kind not in ("binary", "multiclass"):
            raise CorefitError(f"Unknown label type: {kind}. A classifier needs classes; for numbers use a regressor.")
        if len(classes) < 2:
            raise CorefitError(f"y has only one class, {classes.tolist()[0]!r}, and a classifier needs two.")
        if not is_collection(self.y):
            return replace(self, y=_codes(classes, self.y)), classes
        each = self.y.map_partitions if is_series else self.y.map_blocks
        return replace(self, y=each(partial(_codes, classes), meta=np.empty(0, np.intp))), classes

    def context(self, settings: Settings, seed: int, aim: Aim | None) -> FitContext:
        """The survey finds any missing value, and scikit-learn then words the refusal."""
        if hasattr(self.X, "iloc"):  # every column is a feature and a number, as in an array
            table = Table(self.X.astype(float), features=list(self.X.columns), missing="error")
        else:
            table = Table(self.X, missing="error")
        try:
            return survey_for(aim, open_scanner(table, Roles(self.y, self.weights), self.engine, False), settings, seed)
        except CorefitError:
            if not self.is_remote:
                assert_all_finite(self.X, input_name="X")
            raise


def threads_engine(n_jobs: Any) -> str | None:
    """The engine for `n_jobs`. As in joblib, −1 is every core, −2 is all but one, and so on down to one thread."""
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise CorefitError(f"n_jobs must be a whole number other than 0, or None for every core, not {n_jobs!r}.")
    count = int(n_jobs)
    return f"threads:{count if count > 0 else max(cores() + 1 + count, 1)}"


def _lazy_target(y: Any, multi_output: bool) -> Any:
    """One column, or an array of them if the estimator takes several targets."""
    if y.ndim != 2:
        return y
    is_frame = hasattr(y, "iloc")
    if multi_output:
        return y.astype(float).to_dask_array() if is_frame else y
    if y.shape[1] != 1:
        raise CorefitError(f"y has {y.shape[1]} columns, and this estimator takes one. Fit each on its own.")
    return y[y.columns[0]] if is_frame else y[:, 0]


def _series_labels(y: Any) -> np.ndarray:
    """The sorted labels of a Dask Series, whose nullable or categorical type a Dask array would lose."""
    labels = y.drop_duplicates(split_out=1).compute()
    if labels.isna().any():
        raise CorefitError("y has a missing label. Leave those rows out.")
    return np.unique(np.asarray(labels))


def _codes(classes: np.ndarray, labels: Any) -> np.ndarray:
    return np.searchsorted(classes, np.asarray(labels))


def measured(metric: Callable[..., Any], predict: Callable[[Any], Any], X: Any, y: Any, weights: Any) -> float:
    """scikit-learn's metrics need arrays in memory. One `dask.compute` may reorder a mix of arrays and Series."""
    X, y, weights = paired(X, y, weights)
    y, predicted, weights = (one.compute() if is_collection(one) else one for one in (y, predict(X), weights))
    return float(metric(y, predicted, sample_weight=weights))


def for_rows(estimator: Any, X: Any, compute: Callable[[Any], np.ndarray]) -> Any:
    """`compute` on checked rows. For a Dask collection it is a lazy Dask array."""
    check_is_fitted(estimator)
    if not is_collection(X):
        return compute(validate_data(estimator, X, accept_sparse=["csr", "csc", "coo"], dtype=FLOATS, reset=False))
    _note_features(estimator, X, "no_validation", reset=False)
    blocks = X.astype(float).to_dask_array() if hasattr(X, "iloc") else X.rechunk({1: -1})
    like = compute(np.zeros((1, estimator.n_features_in_)))[:0]
    shape = {"drop_axis": 1} if like.ndim == 1 else {"chunks": (blocks.chunks[0], like.shape[1:])}
    return blocks.map_blocks(partial(_on_block, compute), meta=like, **shape)


def _on_block(compute: Callable[[Any], np.ndarray], block: Any) -> np.ndarray:
    return compute(check_array(block, accept_sparse="csr", dtype=FLOATS, ensure_min_samples=0, input_name="X"))


def _note_features(estimator: Any, X: Any, y: Any, reset: bool) -> None:
    """From a stand-in with no rows, so that nothing is computed."""
    if X.ndim != 2:
        raise CorefitError(f"X must have two dimensions, rows and features, but it has {X.ndim}.")
    if hasattr(X, "iloc"):
        import pandas as pd

        empty = pd.DataFrame(columns=X.columns).astype(X.dtypes)
        if text := [name for name, kind in X.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise CorefitError(f"Column {text[0]!r} is not numbers. Encode it, or use corefit.fit, which does.")
    else:
        empty = np.empty((0, X.shape[1]))
    validate_data(estimator, empty, None if y is None else "no_validation", reset=reset, skip_check_array=True)


def _weights(given: Any, count: int) -> np.ndarray | None:
    if given is None:
        return None
    if np.isscalar(given):
        given = np.full(count, given)
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,):
        raise CorefitError(f"sample_weight has the shape {weights.shape}. Give one value for each of {count:,} rows.")
    return weights
