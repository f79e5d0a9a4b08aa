"""epsilon, delta, replace, radius and a user's scores, and what `guarantee` then says."""

import math

import numpy as np
import pytest
from scipy import linalg

import corefit
from corefit import CorefitError, CorefitWarning, theory

RNG = np.random.default_rng(0)
X = RNG.standard_normal((8000, 2)) * RNG.lognormal(0, 1, (8000, 1))
Y = X @ [1, 2] + RNG.standard_normal(8000)


def test_epsilon_sets_a_size_at_which_the_error_holds_for_every_theta():
    options = {"loss": "squared", "alpha": 10}
    bounds = theory.sensitivities(X, Y, **options)
    draws = math.ceil(8 / 3 * bounds.total * math.log(2 * 4 / 0.01) / 0.2**2)
    assert theory.proved_size(bounds.total, 4, 0.2, 0.01, quadratic=True) == draws
    matrix = np.column_stack([X, np.ones(len(X)), Y])
    whole = matrix.T @ matrix
    for seed in range(10):
        core = corefit.build(X, Y, method="leverage", epsilon=0.2, delta=0.01, seed=seed, **options)
        miss = (matrix[core.indices].T * core.weights) @ matrix[core.indices] - whole
        assert np.abs(linalg.eigvalsh(miss, whole + np.diag([10, 10, 0, 0]))).max() <= 0.2
        assert f"With probability 0.99, these {draws:,} draws" in core.guarantee


def test_a_proved_size_above_the_rows_is_said_plainly():
    with pytest.warns(CorefitWarning, match=r"takes [\d,]+ draws by the proved bound, and there are only 8,000 rows"):
        core = corefit.build(X, Y > 0, method="sensitivity", epsilon=0.1)
    assert len(core) == 8000
    assert (core.weights == 1).all()
    assert "only 8,000 rows" in core.guarantee


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"method": "leverage", "penalty": "l1"}, "does not fall with alpha: the squared loss and the l1 penalty"),
        ({"method": "leverage", "penalty": "l1_squared"}, "falls as alpha grows"),
        ({"method": "lp_leverage", "loss": "absolute", "penalty": "l1"}, "No error is proved at 200 draws"),
        ({"method": "leverage", "replace": False}, "No error is proved without replacement"),
        ({"method": "sensitivity", "loss": "hinge", "radius": 2}, "every θ with ‖θ‖ ≤ 2 "),
        ({"method": "sensitivity", "loss": "hinge", "alpha": 1e-9}, "little better than a uniform"),
        ({"method": "monotonic", "loss": "hinge"}, "No error is proved"),
    ],
)
def test_the_guarantee_says_what_holds(options, phrase):
    assert phrase in corefit.build(X, Y > 0, size=200, seed=0, **{"loss": "squared"} | options).guarantee


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "leverage", "epsilon": 1}, "epsilon must be above 0 and below 1"),
        ({"method": "leverage", "epsilon": math.nan}, "epsilon must be"),
        ({"method": "leverage", "delta": "0.1"}, "delta must be"),
        ({"method": "leverage", "epsilon": 0.5, "size": 10}, "not both"),
        ({"method": "leverage", "epsilon": 0.5, "replace": False}, "independent draws only"),
        ({"method": "leverage", "replace": "no"}, "replace must be"),
        ({"method": "sensitivity", "radius": 0}, "radius must be a positive"),
        ({"epsilon": 0.5}, "epsilon does not apply to the method 'auto'.*'leverage'"),
        ({"method": "calibrated", "replace": False}, "replace does not apply"),
        ({"method": "monotonic", "delta": 0.5}, "delta does not apply"),
        ({"method": "leverage", "radius": 1}, "radius does not apply.*'sensitivity'"),
        ({"method": "leverage", "size": 10**6}, "'leverage' is for the squared loss, but the loss is logistic"),
        ({"method": "sensitivity", "loss": "squared"}, "is for a monotonic loss"),
        ({"method": "lp_leverage", "loss": "huber:1"}, "is for an lp loss"),
        ({"method": "sensitivity", "offset": Y}, "not proved with an offset"),
        ({"method": "monotonic", "alpha": 0}, "positive alpha"),
        ({"method": lambda x: x}, r"must take \(X, y\)"),
        ({"method": lambda x, y: x}, r"gave shape \(8000, 2\)"),
        ({"method": lambda x, y: "high"}, "must give numbers"),
        ({"method": lambda x, y: np.arange(len(x)) != 7}, "gave 0 for the row at index 7"),
    ],
)
def test_a_mistake_is_one_clear_error(options, message):
    with pytest.raises(CorefitError, match=message):
        corefit.build(X, Y > 0, **options)


def test_a_users_scores_set_the_chances():
    def score(x, y):
        x[:] = np.abs(x)
        return 1 + x[:, 0] + y**2

    before = X.copy()
    core = corefit.build(X, Y, method=score, size=300, replace=True, seed=0)
    np.testing.assert_array_equal(X, before)
    scores = score(before, Y)
    counts = core.weights * 300 * scores[core.indices] / scores.sum()
    np.testing.assert_allclose(counts, counts.round())
    assert (core.method, counts.round().sum()) == ("custom", 300)
    assert len(corefit.build(X, Y, method=score, size=300)) == 300
