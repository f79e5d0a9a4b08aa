import numpy as np
import pandas as pd
import pytest

import corefit
from benchmarks.accuracy import Study
from benchmarks.tables import CASES
from tests.oracle import LOSSES, Oracle, table


def least_of(oracle, x, y, **settings):
    """A proved lower bound, itself checked against cvxpy on small inputs."""
    best = corefit.fit(x, y, tol=1e-8, seed=0, **settings)
    return oracle.at(best) / (1 + corefit.evaluate(best, x, y, prove=True).gap_bound)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("loss", LOSSES)
def test_far_below_a_uniform_sample_and_fit_reaches_its_tolerance(loss, penalty):
    x, y = table(loss, 40_000)
    settings, oracle = {"loss": loss, "penalty": penalty, "alpha": 20}, Oracle(x, y, loss, penalty, 20)
    least = least_of(oracle, x, y, **settings)

    def gap(method):
        cores = [corefit.build(x, y, method=method, seed=seed, **settings) for seed in range(3)]
        return np.median([oracle.at(core.fit()) / least - 1 for core in cores])

    assert gap("auto") < gap("uniform") / 20
    assert 0 <= oracle.at(corefit.fit(x, y, seed=1, **settings)) / least - 1 < 2e-6


@pytest.mark.parametrize("name", ["flights", "bank-full", "CASP"])
def test_a_real_table(name):
    if not CASES[name].path.exists():
        pytest.skip("The table is absent.")
    study = Study.of(name)
    least = study.least()
    assert study.objective(study.beta(study.call(corefit.build, seed=0).fit())) / least - 1 < 2e-4
    assert study.objective(study.beta(study.call(corefit.fit, seed=0))) / least - 1 < 2e-6


def test_one_coreset_serves_a_range_of_alpha():
    x, y = table("logistic", 40_000)
    core = corefit.build(x, y, alpha=[1, 100, 10_000], seed=0)
    for alpha in (1, 10, 1000, 10_000):
        oracle = Oracle(x, y, "logistic", "l2", alpha)
        assert oracle.at(core.fit(alpha=alpha)) / least_of(oracle, x, y, alpha=alpha) - 1 < 1e-4


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_a_level_that_the_pilot_lacks_is_kept_and_spoils_nothing(penalty):
    x, y = table("squared", 200_000, width=3)
    kind = np.where(np.arange(len(y)) % 50_000 == 7, "rare", np.where(x[:, 0] > 0.1, "a", "b"))
    rows = pd.DataFrame(x).add_prefix("x").assign(kind=kind)
    core = corefit.build(rows, y, penalty=penalty, alpha=50, seed=0)
    assert "rare" in core.rows["kind"].to_pylist()
    assert corefit.evaluate(core.fit(), rows, y, prove=True).gap_bound < 2e-5


def test_rare_scaled_indicators_cost_few_passes():
    x, y = table("logistic", 120_000)
    rare = np.random.default_rng(0).random((len(x), 8)) < 1e-4
    y = np.where(rare.any(axis=1), np.random.default_rng(1).random(len(x)) < 0.7, y)
    x = np.hstack([x, rare / rare.std(axis=0)])
    assert max(corefit.fit(x, y, alpha=0.5, seed=seed).passes for seed in range(8)) <= 6


def test_class_totals_are_matched():
    x, y = table("multinomial", 30_000)
    core = corefit.build(x, y, loss="multinomial", seed=0)
    np.testing.assert_allclose(np.bincount(core.y, core.weights), np.bincount(y), rtol=1e-3)


def test_too_few_rows_for_the_parameters_give_a_warning():
    with pytest.warns(corefit.CorefitWarning, match="50 rows are few for 6 parameters"):
        assert len(corefit.build(*table("logistic", 5000), size=50)) <= 50
