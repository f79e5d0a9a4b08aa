"""The rule that ends a fit: within `tol`, or a warning and a gap that is no lower than the truth."""

import json
import math
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm

import corefit
from benchmarks.reference import Objective, beta_of
from corefit import plan
from corefit.estimators import LogisticRegression
from corefit.plan import Route
from corefit.solvers import descent
from tests.oracle import LOSSES, Oracle, table

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate", "error::corefit.CorefitWarning")


@pytest.mark.parametrize(("rows", "cells", "value"), [(3000, 1, 99999999), (3000, 1, 1e12), (60_000, 60, 999999999)])
def test_a_huge_cell_on_the_right_side_changes_nothing(rows, cells, value):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3))
    y = x @ [2, 1, 0] + random.logistic(size=rows) > 0
    x[:cells, 0], y[:cells] = value, True
    without = sm.Logit(y[cells:] * 1.0, sm.add_constant(x[cells:])).fit(disp=0)
    fits = [
        corefit.fit(x, y, alpha=1e-6, seed=0).coef,
        corefit.fit_path(x, y, alpha=[100, 1e-6], seed=0)[1].coef,
        LogisticRegression(C=1e6, random_state=0).fit(x, y).coef_[0],
    ]
    assert (np.abs(fits - without.params[1:]) < 0.1 * without.bse[1:]).all()


def _with_sentinels(loss, rows, sentinel, base=0.0):
    """Return a table whose first column holds `sentinel` in `rows`, where the target is 0, and the other rows' fit."""
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 3))
    z = x @ [1, -0.5, 0.3]
    y = 1.0 * (random.poisson(np.exp(z / 2)) if loss == "poisson" else z + random.logistic(size=len(z)) > 0)
    x[:, 0] += base
    x[rows, 0], y[rows] = sentinel, 0
    others = np.delete(x, rows, axis=0) - [base, 0, 0], np.delete(y, rows)
    return x, y, Oracle(*others, loss)


@pytest.mark.parametrize("rows", [slice(1800), slice(0, None, 2)], ids=["most", "every other"])
@pytest.mark.parametrize(("sentinel", "base"), [(-1e13, 0), (0, 1.7e12)])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "squared_hinge", "hinge"])
def test_sentinels_that_are_their_columns_median_change_nothing(loss, sentinel, base, rows):
    x, y, others = _with_sentinels(loss, rows, sentinel, base)
    model = corefit.fit(x, y, loss=loss, seed=0)
    assert others.gap(SimpleNamespace(coef=model.coef, intercept=model.intercept + base * model.coef[0])) < 2e-6


@pytest.mark.parametrize(("loss", "count"), [("squared_hinge", 300), ("hinge", 1)])
def test_the_least_float32_on_a_corner_gives_no_false_gap(loss, count):
    x, y, others = _with_sentinels(loss, slice(count), -3.4e38)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = corefit.fit(x, y, loss=loss, seed=0)
    assert others.gap(model) <= (model.gap if said else 1e-6)


@pytest.mark.parametrize(("power", "scale"), [(4, 5000), (10, 15)])
def test_a_large_power_that_falls_by_many_orders(power, scale):
    random = np.random.default_rng(0)
    x, noise = random.standard_normal((5000, 4)), random.standard_normal(5000)
    model = corefit.fit(x, x.sum(axis=1) * scale + noise, loss=f"lp:{power}", alpha=0, seed=0)
    reached = np.sum((noise - x @ (model.coef - scale) - model.intercept) ** power)
    beta, design = np.zeros(5), sm.add_constant(x)
    for _ in range(50):  # Newton's method on the noise alone
        r = noise - design @ beta
        beta += np.linalg.solve(design.T * r ** (power - 2) @ design, design.T @ r ** (power - 1)) / (power - 1)
    assert reached / np.sum((noise - design @ beta) ** power) - 1 < 1e-6


def test_poisson_counts_on_cauchy_columns():
    random = np.random.default_rng(2)
    x = np.hstack([random.standard_t(1, (30_000, 3)), random.standard_normal((30_000, 3))])
    effects = random.standard_normal(6) * np.repeat([4e-4, 0.4], 3)
    y = random.poisson(np.exp(np.clip(x @ effects, -30, 25))).astype(float)
    objective, models = (
        Objective(x, y, "poisson", alpha=1),
        [corefit.fit(x, y, loss="poisson", seed=s) for s in range(3)],
    )
    values = [objective(beta_of(model.coef, model.intercept)) for model in models]
    assert max(values) / min(values) - 1 < 1e-6
    assert corefit.evaluate(models[0], x, y, prove=True).gap_bound < 1e-6


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("loss", ["logistic", "absolute", "lp:3"])
def test_running_out_of_steps_warns_and_claims_nothing(loss, steps, monkeypatch):
    monkeypatch.setattr(descent, "MAX_STEPS", steps)
    with pytest.warns(corefit.CorefitWarning, match="stopped at an unknown gap"):
        model = corefit.fit(*table(loss, 200), loss=loss, tol=1e-10)
    assert model.gap == math.inf
    assert "unknown" in repr(model)


@pytest.mark.parametrize("passes", [2, 3, 4, 8])
@pytest.mark.parametrize("loss", ["poisson", "hinge"])
def test_running_out_of_passes_never_understates_the_gap(loss, passes):
    x, y = table(loss, 300)
    with plan.forced(route=Route.NEWTON, pilot_size=60), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = corefit.fit(x, y, loss=loss, max_passes=passes, seed=0)
    assert model.passes <= passes
    assert Oracle(x, y, loss).gap(model) <= (model.gap if said else 1e-6)


@pytest.mark.parametrize("weight", [1, 1e3, 1e9])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("route", [Route.NEWTON, Route.SUBSAMPLED_HESSIAN])
def test_a_likelihood_ends_within_a_tenth_of_a_standard_error(route, loss, weight):
    random = np.random.default_rng(0)
    x = np.column_stack([random.normal(size=(30_000, 3)), random.random(30_000) < 1e-3])
    z = x @ [0.5, 0.25, 0, 0.5]
    y = random.poisson(np.exp(z)) if loss == "poisson" else (z + random.logistic(size=len(z)) > 0) * 1
    family = sm.families.Poisson() if loss == "poisson" else sm.families.Binomial()
    exact = sm.GLM(y, sm.add_constant(x), family).fit(tol=1e-13)
    with plan.forced(route=route):
        model = corefit.fit(x, y, loss=loss, alpha=0, weights=np.full(len(y), weight), seed=0)
    errors = exact.bse / math.sqrt(weight)
    assert (np.abs(np.append(model.intercept, model.coef) - exact.params) < 0.1 * errors).all()
    assert [term.standard_error for term in model.summary()] == pytest.approx(errors, rel=0.03)


def test_a_well_behaved_large_fit_is_checked_by_one_gradient(monkeypatch):
    random = np.random.default_rng(0)
    x = random.standard_normal((300_000, 4))
    y = x @ [1, -0.5, 0.2, 0] + random.logistic(size=len(x)) > 0
    asked, ask = [], descent.Descent._ask

    def recorded(self, task):
        asked.extend([task] * (not self.is_held))
        return ask(self, task)

    monkeypatch.setattr(descent.Descent, "_ask", recorded)
    corefit.fit(x, y, tol=1e-5, seed=0)
    assert [task.centring for task in asked] == [None]


@pytest.mark.parametrize("alpha", [0, 2])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_proved_bound_is_within_tol_and_above_the_truth(loss, alpha):
    x, y = table(loss, 150)
    model = corefit.fit(x, y, loss=loss, alpha=alpha, tol=1e-4, prove=True)
    assert Oracle(x, y, loss, alpha=alpha).gap(model) <= model.gap_bound <= 1e-4


@pytest.mark.parametrize("mean", [1e6, 1.7e9])
def test_a_bound_allows_for_the_rounding_of_a_large_target(mean):
    random = np.random.default_rng(0)
    x = random.standard_normal((20_000, 4))
    y = x @ [1, 2, 3, 4] + random.normal(size=len(x)) + mean
    model, centred = corefit.build(x, y, seed=0).fit(), x - x.mean(axis=0)
    best = np.linalg.solve(centred.T @ centred + np.eye(4), centred.T @ (y - mean))
    value, least = (
        np.sum((y - mean - x @ coef - level) ** 2) + coef @ coef
        for coef, level in ((model.coef, model.intercept - mean), (best, np.mean(y - mean - x @ best)))
    )
    assert value / least - 1 <= corefit.evaluate(model, x, y, prove=True).gap_bound < 1.01 * (value / least - 1)


def test_a_loss_without_a_dual_warns_that_nothing_is_proved():
    with pytest.warns(corefit.CorefitWarning, match="no proof: the sigmoid loss is not known to be convex"):
        model = corefit.fit(*table("sigmoid", 100), loss="sigmoid", prove=True)
    assert model.gap < 1e-6 and model.gap_bound == math.inf


@pytest.mark.parametrize("options", [{}, {"prove": True}, {"prove": True, "max_passes": 1}])
def test_the_gap_and_its_bound_are_saved_as_plain_json(options, tmp_path):
    with plan.forced(route=Route.NEWTON, pilot_size=60), warnings.catch_warnings(action="ignore"):
        model = corefit.fit(*table("logistic", 300), seed=0, **options)
    model.save(tmp_path / "model.json")
    json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)
    again = corefit.load(tmp_path / "model.json")
    assert (again.gap, again.gap_bound) == (model.gap, model.gap_bound)
    assert (model.gap_bound is None) == (not options)
