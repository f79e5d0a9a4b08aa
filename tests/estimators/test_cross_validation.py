"""The CV estimators score the same splits as their namesakes, and so choose alike."""

import itertools
import warnings

import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context, linear_model, metrics
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline

import corefit
from corefit import estimators
from corefit.estimators.splits import _in_order
from tests.oracle import table

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
BEFORE_1_10 = pytest.mark.skipif(
    "alphas" in linear_model.LogisticRegressionCV().get_params(), reason="From 1.10, class weights weigh its scores."
)
FROM_1_9 = pytest.mark.skipif(sklearn.__version__.startswith("1.8."), reason="In 1.8, its metrics are told no classes.")
SPLITTERS = [3, ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0), TimeSeriesSplit(3)]
SPLITTERS += [RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)]


def both(name, x, y, weights=None, size=None, **params):
    ours, theirs = getattr(estimators, name)(size=size, **params), getattr(linear_model, name)(**params)
    return ours.fit(x, y, weights), theirs.fit(x.toarray() if sparse.issparse(x) else x, y, weights)


def rows(loss, count=400):
    x, y = table(loss, count, width=4)
    return x / x.std(axis=0), y, np.random.default_rng(1).uniform(0.2, 3, count)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.integers(0, 2), max_size=30), st.integers(2, 5))
def test_unshuffled_folds_are_scikit_learns(start, count):
    y = np.array(start + [0, 1, 2] * count)
    for splitter, strata in ((StratifiedKFold(count), y), (KFold(count), 0 * y)):
        for fold, (_, test) in enumerate(splitter.split(y, y)):
            assert np.flatnonzero(_in_order(strata, count) == fold).tolist() == test.tolist()


@pytest.mark.parametrize(
    ("loss", "params"),
    [
        ("logistic", {}),
        ("logistic", {"scoring": "neg_log_loss", "use_legacy_attributes": False}),
        ("logistic", {"scoring": "roc_auc", "cv": SPLITTERS[1], "fit_intercept": False}),
        ("logistic", {"scoring": "neg_log_loss", "refit": False, "cv": SPLITTERS[2]}),
        ("logistic", {"scoring": "neg_log_loss", "l1_ratios": [0.2, 1], "solver": "saga", "max_iter": 10**5}),
        pytest.param("logistic", {"scoring": "neg_log_loss", "class_weight": "balanced"}, marks=BEFORE_1_10),
        ("multinomial", {}),
        ("multinomial", {"use_legacy_attributes": True}),
        ("multinomial", {"scoring": "neg_log_loss", "use_legacy_attributes": False}),
    ],
)
def test_logistic(loss, params):
    x, y, weights = rows(loss)
    params = {"Cs": [0.3, 0.02, 0.1], "cv": 3, "tol": 1e-9, "solver": "newton-cholesky"} | params
    ours, theirs = both("LogisticRegressionCV", x, np.array(list("abc"))[y], weights, **params)
    for name in ("Cs_", "C_", "scores_", "coefs_paths_", "coef_", "intercept_"):
        mine, wanted = getattr(ours, name), getattr(theirs, name)
        if isinstance(wanted, dict):
            assert mine.keys() == wanted.keys()
            mine, wanted = list(mine.values()), list(wanted.values())
        assert np.shape(mine) == np.shape(wanted), name
        np.testing.assert_allclose(mine, wanted, atol=5e-4, err_msg=name)
    assert np.array_equal(ours.l1_ratio_, theirs.l1_ratio_) or not ours.refit
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(x, np.array(list("abc"))[y]) == pytest.approx(theirs.score(x, np.array(list("abc"))[y]), abs=1e-3)


@pytest.mark.parametrize("alphas", [3, [3.0, 50.0, 0.0]])
def test_logistic_with_alphas(alphas):
    x, y, _ = rows("logistic", 200)
    params = {"cv": 3, "scoring": "neg_log_loss", "l1_ratios": [0], "use_legacy_attributes": False}
    grid = {"Cs": 3 if alphas == 3 else [1 / 3, 1 / 50, np.inf]}
    if "alphas" in linear_model.LogisticRegressionCV().get_params():
        grid = {"alphas": alphas}
    ours = estimators.LogisticRegressionCV(alphas=alphas, tol=1e-9, **params).fit(x, y)
    theirs = linear_model.LogisticRegressionCV(**grid, solver="newton-cholesky", tol=1e-10, **params).fit(x, y)
    np.testing.assert_allclose(ours.alphas_, 1 / theirs.Cs_)
    np.testing.assert_allclose(ours.scores_, theirs.scores_, atol=1e-4)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert (ours.alpha_, ours.C_) == pytest.approx((1 / theirs.C_, theirs.C_))
    each_folds_best = ours.alphas_[theirs.scores_[:, 0].argmax(axis=1)]
    assert ours.set_params(refit=False).fit(x, y).alpha_ == pytest.approx(each_folds_best.mean())


def test_class_weights_weigh_the_fits_and_not_the_scores():
    x, y, weights = rows("logistic")
    params = {"class_weight": {0: 4}, "tol": 1e-9}
    ours = estimators.LogisticRegressionCV(Cs=[0.1], cv=KFold(2), scoring="neg_log_loss", use_legacy_attributes=False)
    ours.set_params(**params).fit(x, y, weights)
    for score, (train, test) in zip(ours.scores_.ravel(), KFold(2).split(x), strict=True):
        fit = linear_model.LogisticRegression(C=0.1, **params).fit(x[train], y[train], weights[train])
        loss = metrics.log_loss(y[test], fit.predict_proba(x[test]), sample_weight=weights[test])
        assert -score == pytest.approx(loss, abs=1e-4)


def outcome(estimator, x, y, attribute):
    with warnings.catch_warnings(action="ignore"):
        try:
            return getattr(estimator.fit(x, y), attribute)
        except (ValueError, TypeError, IndexError):
            return None


@pytest.mark.parametrize("labels", ["text", "zero and one", pytest.param("a class that folds lack", marks=FROM_1_9)])
def test_every_scorer_that_logistic_regression_takes(labels):
    x, y, _ = rows("multinomial" if labels.endswith("lack") else "logistic", 90)
    y = {"text": np.array(["no", "yes", ""])[y], "zero and one": y}.get(labels, np.append([3, *y[1:-1]], 3))
    params = {"Cs": [0.1], "cv": KFold(3), "l1_ratios": [0], "use_legacy_attributes": False, "tol": 1e-10}
    compared = 0
    for scoring in metrics.get_scorer_names():
        if labels == "text" and any(word in scoring for word in ("error", "deviance", "r2", "variance")):
            continue  # these treat the labels as numbers
        theirs = linear_model.LogisticRegressionCV(scoring=scoring, solver="newton-cholesky", **params)
        if (wanted := outcome(theirs, x, y, "scores_")) is not None and not np.isnan(wanted).any():
            ours = outcome(estimators.LogisticRegressionCV(scoring=scoring, **params), x, y, "scores_")
            assert ours == pytest.approx(wanted, rel=1e-4, abs=1e-5), scoring
            compared += 1
    assert compared > 25


@pytest.mark.parametrize("cv", [None, 3])
def test_a_scorer_that_takes_no_weights(cv):
    x, y, weights = rows("squared", 60)
    with pytest.warns(corefit.CorefitWarning, match="takes no sample_weight"):
        model = estimators.RidgeCV([5.0], cv=cv, scoring="neg_max_error").fit(x, y, weights)
    fit = linear_model.Ridge(5.0).fit
    errors = [
        np.abs(fit(x[train], y[train], weights[train]).predict(x[test]) - y[test]).max()
        for train, test in KFold(cv or 60).split(x)
    ]
    assert -model.best_score_ == pytest.approx(np.mean(errors) if cv else max(errors))


def test_a_scorer_sees_the_candidates_in_the_order_given():
    (x, y, _), norms = rows("logistic"), []
    scoring = lambda model, X, y: norms.append(np.linalg.norm(model.coef_)) or 0.0  # noqa: E731
    estimators.LogisticRegressionCV(Cs=[0.1, 1e-3, 0.01], cv=2, scoring=scoring).fit(x, y)
    assert np.argsort(norms[:3]).tolist() == [1, 2, 0]


def test_a_score_of_nan_never_wins():
    x, y, _ = rows("logistic", 60)

    def scoring(model, *_):
        size = np.abs(model.coef_).max()
        return -size if size > 0.01 else np.nan

    assert estimators.LogisticRegressionCV(Cs=[1e-6, 0.1, 10], cv=2, scoring=scoring).fit(x, y).C_ == 0.1
    assert estimators.RidgeCV([1e6, 10, 0.1], cv=2, scoring=scoring).fit(x, y).alpha_ == 10
    with pytest.warns(corefit.CorefitWarning, match="every candidate is NaN"):
        assert estimators.RidgeCV([1e6, 1e7], cv=2, scoring=scoring).fit(x, y).alpha_ == 1e6


@pytest.mark.parametrize(
    ("name", "params", "attribute"),
    [
        ("LassoCV", {"alphas": 4, "tol": 1e-12}, "mse_path_"),
        ("ElasticNetCV", {"alphas": 4, "tol": 1e-12}, "mse_path_"),
        ("RidgeCV", {}, "best_score_"),
        ("LogisticRegressionCV", {"Cs": 2, "scoring": "roc_auc", "use_legacy_attributes": False}, "scores_"),
    ],
)
def test_groups_reach_the_splitter(name, params, attribute):
    (x, y, _), groups = rows("logistic", 120), np.random.default_rng(3).integers(0, 7, 120)
    theirs = getattr(linear_model, name)(cv=list(GroupKFold(3).split(x, y, groups)), **params).fit(x, y)
    for routing in (False, True):
        with config_context(enable_metadata_routing=routing):
            ours = getattr(estimators, name)(cv=GroupKFold(3), **params)
            (make_pipeline(ours) if routing else ours).fit(x, y, groups=groups)
        np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-3)
    for cv in (None, 3):
        with pytest.raises(corefit.CorefitError, match="GroupKFold"):
            ours.set_params(cv=cv).fit(x, y, groups=groups)
    with pytest.raises(corefit.CorefitError, match=r"'group' .* enable_metadata_routing"):
        ours.fit(x, y, group=groups)


@config_context(enable_metadata_routing=True)
def test_a_scorer_gets_the_metadata_that_it_requests():
    x, y, weights = rows("logistic", 120)
    scoring = metrics.get_scorer("neg_log_loss").set_score_request(sample_weight="stakes")
    params = {"Cs": 2, "cv": 3, "scoring": scoring, "use_legacy_attributes": False, "tol": 1e-9}
    ours, theirs = (m.LogisticRegressionCV(**params).fit(x, y, stakes=weights) for m in (estimators, linear_model))
    np.testing.assert_allclose(ours.scores_, theirs.scores_, atol=1e-4)
    assert ours.score(x, y, stakes=weights) == pytest.approx(theirs.score(x, y, stakes=weights), abs=1e-4)


@pytest.mark.parametrize("cv", [5, SPLITTERS[2], ShuffleSplit(2, train_size=0.02, random_state=0)])
def test_logistic_on_coresets_of_rows_that_drift(cv):
    x, y, _ = rows("logistic", 24_000)
    order = np.argsort(x[:, 0] + np.random.default_rng(2).normal(0, 3, len(x)))
    params = {"Cs": 7, "cv": cv, "scoring": "neg_log_loss", "solver": "newton-cholesky", "tol": 1e-8}
    ours, theirs = both("LogisticRegressionCV", x[order], y[order], use_legacy_attributes=False, **params)
    exact = theirs.scores_.mean(axis=(0, 1))
    assert exact[ours.Cs_ == ours.C_] >= exact.max() - 1e-5
    np.testing.assert_allclose(ours.scores_.mean(axis=(0, 1)), exact, atol=5e-4)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("LassoCV", {"alphas": 12}),
        ("ElasticNetCV", {"alphas": 6, "l1_ratio": [0.2, 0.9], "fit_intercept": False}),
        ("ElasticNetCV", {"alphas": [0.01, 1, 0.1], "l1_ratio": [0.2, 0.9]}),
    ],
)
def test_lasso_and_elastic_net(name, params, cv):
    ours, theirs = both(name, *rows("squared"), cv=cv, tol=1e-12, max_iter=10**6, **params)
    for attribute in ("alphas_", "alpha_", "mse_path_", "coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-6, strict=False)
    assert ours.mse_path_.shape == theirs.mse_path_.shape and 0 <= ours.dual_gap_ < 1e-9


def test_a_constant_target_has_the_namesakes_grid():
    ours, theirs = both("LassoCV", rows("squared", 40)[0], np.full(40, 5.0), alphas=3)
    assert ours.alphas_.tolist() == theirs.alphas_.tolist() and ours.intercept_ == pytest.approx(5)


def test_n_alphas_is_the_older_name_for_a_number_of_alphas():
    assert len(estimators.LassoCV(n_alphas=7).fit(*rows("squared", 40)).alphas_) == 7


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize(
    "params",
    [
        {"store_cv_results": True},
        {"fit_intercept": False, "alpha_per_target": True},
        {"scoring": "neg_mean_absolute_error", "store_cv_results": True},
        {"cv": 4},
        {"cv": SPLITTERS[2], "scoring": "neg_mean_squared_error"},
        {"cv": 3, "scoring": "neg_mean_absolute_error"},
    ],
)
def test_ridge(params, targets, form):
    x, y, weights = rows("squared", 60)
    y = y if targets == 1 else np.c_[y, np.random.default_rng(2).standard_normal(60)]
    ours, theirs = both("RidgeCV", form(x), y, weights, alphas=[0.1, 10, 1e3], **params)
    for attribute in ["alpha_", "best_score_", "coef_", "intercept_"] + ["cv_results_"] * ours.store_cv_results:
        np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-7, err_msg=attribute)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("width", [12, 40])
def test_leave_one_out_on_wide_rows_is_that_of_refitting(width, intercept, form):
    random = np.random.default_rng(0)
    x, y = 1000 * (random.standard_normal((12, width)) + 1), random.standard_normal((12, 2)) + 5
    weights, alphas = np.append(random.uniform(0.5, 2, 11), 0)[random.permutation(12)], [1e-10, 1e-3, 1e7]
    expected = np.empty((12, 2, 3))
    for (others, row), (at, alpha) in itertools.product(LeaveOneOut().split(x), enumerate(alphas)):
        others = others[weights[others] > 0]
        refit = linear_model.Ridge(alpha, fit_intercept=intercept, solver="svd")
        # Beside columns this large, the small alphas are as good as none.
        refit = refit if alpha > 1 else linear_model.LinearRegression(fit_intercept=intercept)
        expected[row, :, at] = refit.fit(x[others], y[others], weights[others]).predict(x[row])
    model = estimators.RidgeCV(alphas, fit_intercept=intercept, store_cv_results=True)
    errors = weights[:, None, None] * (y[:, :, None] - expected) ** 2
    assert model.fit(form(x), y, weights).best_score_ == pytest.approx(-errors.mean(axis=(0, 1)).min())
    np.testing.assert_allclose(model.set_params(scoring="r2").fit(form(x), y, weights).cv_results_, expected, atol=1e-5)


def test_leave_one_out_needs_few_features_or_few_rows(monkeypatch):
    monkeypatch.setattr("corefit.selection.leave_one_out.MAX_ORDER", 10)
    x, y = np.random.default_rng(0).standard_normal((11, 11)), np.arange(11.0)
    for part, targets in ((x[:10], y[:10]), (x[:, :10], y)):
        ours, theirs = both("RidgeCV", part, targets)
        assert ours.best_score_ == pytest.approx(theirs.best_score_)
    with pytest.raises(corefit.CorefitError, match="at most 10 features or at most as many rows"):
        estimators.RidgeCV().fit(x, y)


def test_more_features_than_rows_or_than_a_gram_matrix_holds():
    random = np.random.default_rng(0)
    x = sparse.random_array((90, 1200), density=0.05, rng=random, format="csr") + sparse.eye_array(90, 1200)
    y = x[:, :100].sum(axis=1) + 0.1 * random.standard_normal(90)
    ours, theirs = both("ElasticNetCV", x, y, alphas=3, eps=0.05, cv=3, tol=1e-8, max_iter=10**5)
    np.testing.assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-3)
    ours, theirs = both("RidgeCV", x[:, :200], y)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([([0, 1, 2], [2, 3])], "twice"),
        ([([0, 0, 1], [2])], "twice"),
        ([], "no split"),
        (1, "at least 2"),
        (KFold(2), "no training row"),
    ],
)
@pytest.mark.parametrize("kind", [estimators.LassoCV, estimators.LogisticRegressionCV])
def test_splits_that_cannot_be_honoured(kind, cv, message):
    x, y, _ = rows("logistic", 40)
    with pytest.raises(corefit.CorefitError, match=message):
        kind(cv=cv).fit(x, y, np.arange(40) < 20)
