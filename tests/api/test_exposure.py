"""What `loss="auto"` chooses beside an exposure."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm

import corefit
from corefit import CorefitWarning


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    x, years = random.normal(size=800), random.uniform(0.1, 1, 800)
    return {"x": x, "years": years, "claims": random.poisson(years * np.exp(0.5 * x))}


@pytest.mark.parametrize("scale", [1, 0.37])
def test_a_target_that_is_never_negative_is_a_rate(rows, scale):
    x, y, years = rows["x"][:, None], rows["claims"] * scale, rows["years"]
    expected = sm.GLM(y, sm.add_constant(x), sm.families.Poisson(), exposure=years).fit().params
    with warnings.catch_warnings(action="error"):
        models = [
            corefit.fit(rows | {"claims": y}, "claims", exposure="years", alpha=0, tol=1e-10),
            corefit.fit(x, y, exposure=years, alpha=0, tol=1e-10),
        ]
    for model in models:
        assert model.loss == "poisson" and [model.intercept, *model.coef] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("target", "loss"), [("least(claims, 1)", "logistic"), ("claims - 0.5", "squared")])
def test_other_targets_keep_their_loss_with_a_hint(rows, target, loss):
    with pytest.warns(CorefitWarning, match=f"chose the {loss} loss.*poisson for a rate"):
        assert corefit.fit(rows, target, exposure="years").loss == loss
    with warnings.catch_warnings(action="error"):
        corefit.fit(rows, target, exposure="years", loss=loss)


def test_a_stream_and_a_merge_choose_it_too(rows):
    halves = [{name: values[half::2] for name, values in rows.items()} for half in (0, 1)]
    assert corefit.Stream().update(halves[0], "claims", exposure="years").update(halves[1]).coreset().loss == "poisson"
    assert corefit.merge(corefit.build(half, "claims", exposure="years") for half in halves).loss == "poisson"
