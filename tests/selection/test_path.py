import threading

import numpy as np
import pytest
from sklearn.linear_model import Lasso

import corefit
from corefit.engines.dataset import Dataset
from corefit.solvers.derivatives import Together
from tests.oracle import Oracle, table


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        ("logistic", "l2"),
        ("logistic", "l1"),
        ("squared", "elasticnet:0.3"),
        ("squared", "l1_squared"),
        ("squared", "lp:1.5"),
        ("multinomial", "l2"),
        ("poisson", "l1"),
        ("quantile:0.9", "l2"),
    ],
)
def test_every_model_is_within_tol_of_cvxpy(loss, penalty):
    x, y = table(loss, 900, width=3)
    alphas, weights = [3.0, 300.0, 0.03], np.random.default_rng(0).uniform(0.5, 2, 900)
    path = corefit.fit_path(x, y, loss=loss, penalty=penalty, alpha=alphas, weights=weights, size=60, seed=0)
    assert [model.alpha for model in path] == alphas
    for model in path:
        assert model.gap <= 1e-6
        assert Oracle(x, y, loss, penalty, model.alpha, weights).gap(model) <= 2e-6


def test_the_models_share_their_passes():
    x, y = table("logistic", 40_000)
    path = corefit.fit_path(x, y, seed=0)
    assert len(path) == 20 and path[0].method == "calibrated" and path[0].passes <= 8
    for model in path[::6]:
        alone, oracle = corefit.fit(x, y, alpha=model.alpha, tol=1e-10), Oracle(x, y, "logistic", "l2", model.alpha)
        assert oracle.at(model) <= oracle.at(alone) * (1 + 2e-6)


@pytest.mark.parametrize("penalty", ["l2", "l1", "l1_squared", "elasticnet:0.3", "lp:3"])
@pytest.mark.parametrize("units", [1e-3, 1.0, 1e4])
def test_the_default_grid_runs_from_no_effect_to_no_penalty(penalty, units):
    x, y = table("squared", 2000)
    path, free = corefit.fit_path(x * units, y, penalty=penalty), np.linalg.lstsq(np.c_[x, np.ones(2000)], y)[0][:-1]
    spread = np.std(x @ free)
    assert np.std(x @ path[0].coef * units) < 0.2 * spread
    assert np.std(x @ (path[-1].coef * units - free)) < 0.01 * spread


def test_a_lasso_path_with_collinear_columns_matches_coordinate_descent():
    x, y = table("squared", 500)
    x = np.c_[x, x[:, 1] + x[:, 2], x[:, 0], np.ones(500)]
    for model in corefit.fit_path(x, y, penalty="l1")[::3]:
        theirs = Lasso(model.alpha / 1000, tol=1e-12, max_iter=10**6).fit(x, y)
        np.testing.assert_allclose(model.predict(x), theirs.predict(x), atol=1e-5)


def test_running_out_of_passes_is_one_warning():
    x, y = table("logistic", 20_000)
    with pytest.warns(corefit.CorefitWarning, match="max_passes ran out") as caught:
        path = corefit.fit_path(x, y, max_passes=2, seed=0)
    assert len(caught) == 1 and path[0].passes == 2 and path[0].gap == np.inf


def test_an_interrupted_pass_leaves_no_thread(monkeypatch):
    run = Dataset.run

    def interrupted(rows, task):
        if isinstance(task, Together):
            raise KeyboardInterrupt
        return run(rows, task)

    monkeypatch.setattr(Dataset, "run", interrupted)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        corefit.fit_path(*table("logistic", 20_000), seed=0)
    assert set(threading.enumerate()) <= before


def test_constant_columns_and_bad_alphas():
    y = np.arange(50.0) / 3
    assert corefit.fit_path(np.ones((50, 2)), y)[0].intercept == pytest.approx(y.mean())
    for alpha, message in (([], "empty"), ([1, -1], "not negative"), ("big", "finite number")):
        with pytest.raises(corefit.CorefitError, match=message):
            corefit.fit_path(np.ones((50, 2)), y, alpha=alpha)
