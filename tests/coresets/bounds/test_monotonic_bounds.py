"""Every bound called proved is at least the sensitivity that a dense search over queries finds."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from corefit import CorefitError, theory
from corefit.losses import Monotone

CURVES = {
    "logistic": lambda t: np.logaddexp(0, t),
    "sigmoid": expit,
    "hinge": lambda t: np.maximum(0, 1 + t),
    "squared_hinge": lambda t: np.maximum(0, 1 + t) ** 2,
    "ramp": lambda t: np.clip(1 + t, 0, 2),
    "root": lambda t: np.sqrt(np.logaddexp(0, t)),
}
PENALTIES = {
    "l2": lambda t: (t**2).sum(axis=0),
    "l1": lambda t: np.abs(t).sum(axis=0),
    "l1_squared": lambda t: np.abs(t).sum(axis=0) ** 2,
    "elasticnet:0.7": lambda t: (0.7 * np.abs(t) + 0.3 * t**2).sum(axis=0),
    "lp:1.5": lambda t: (np.abs(t) ** 1.5).sum(axis=0),
    "lp:3": lambda t: (np.abs(t) ** 3).sum(axis=0),
}


def loss_of(name):
    return Monotone(CURVES[name]) if name in ("ramp", "root") else name


def rows(seed, count=40):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, 2)) * rng.lognormal(-1.5, 1, (count, 1)) * [1, 0.3] + [0.1, 0]
    y = (x[:, 0] + 0.2 * rng.standard_normal(count) > 0.2).astype(float)
    x[0] = 0
    return x, y, rng.lognormal(0, 1, count)


def brute_force(x, y, w, curve, penalty, alpha, intercept=False, radius=1e4):
    angles, lengths = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.append(0, np.geomspace(1e-2, radius, 36))
    thetas = (np.array([np.cos(angles), np.sin(angles)])[:, :, None] * lengths).reshape(2, -1)
    shifts = np.geomspace(0.2, 300, 7)
    worst = np.zeros(len(x))
    for shift in [0, *shifts, *-shifts] if intercept else [0]:
        costs = w[:, None] * curve((1 - 2 * y)[:, None] * (x @ thetas + shift))
        worst = np.maximum(worst, (costs / (costs.sum(axis=0) + alpha * penalty(thetas) + 1e-300)).max(axis=1))
    return worst


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", CURVES)
def test_the_bounds_in_use_hold(loss, penalty, intercept):
    for seed, alpha in enumerate([0.3, 300.0]):
        x, y, w = rows(seed)
        radius = 4.0 if loss == "squared_hinge" and penalty in ("l1", "lp:1.5") else None
        options = {"penalty": penalty, "alpha": alpha, "weights": w, "fit_intercept": intercept, "radius": radius}
        found = theory.sensitivities(x, y, loss=loss_of(loss), **options)
        truth = brute_force(x, y, w, CURVES[loss], PENALTIES[penalty], alpha, intercept, radius or 1e4)
        assert found.proved
        assert (found.scores >= truth * (1 - 1e-9)).all()
    assert found.total < (6 if intercept else 2) * truth.sum()  # at the large alpha: bounds of 1 would hold too


@pytest.mark.parametrize("loss", CURVES)
@pytest.mark.parametrize("k", [10, 1000])
def test_the_generic_bound_holds_and_is_never_below_the_direct(loss, k):
    x, y, w = rows(2)
    options = {"loss": loss_of(loss), "alpha": w.sum() / k, "weights": w, "fit_intercept": False, "radius": 4}
    generic, direct = (theory.sensitivities(x, y, bound=bound, **options) for bound in ("generic", "auto"))
    assert generic.proved
    assert (generic.scores >= direct.scores).all()
    assert (direct.scores >= brute_force(x, y, w, CURVES[loss], PENALTIES["l2"], w.sum() / k, radius=4) - 1e-12).all()


@pytest.mark.parametrize(("loss", "radius"), [("sigmoid", None), ("logistic", 4)])
def test_the_closed_forms_hold_in_the_unit_ball(loss, radius):
    x, y, w = (column[1:] for column in rows(3))
    x /= np.linalg.norm(x, axis=1).max()
    options = {"loss": loss, "alpha": w.sum() / 100, "weights": w, "fit_intercept": False, "radius": radius}
    found = theory.sensitivities(x, y, bound="closed_form", **options)
    assert found.proved
    assert (found.scores >= brute_force(x, y, w, CURVES[loss], PENALTIES["l2"], w.sum() / 100, radius=4)).all()


@pytest.mark.parametrize("intercept", [False, True])
def test_scales_and_class_weights_are_covered(intercept):
    x, y, w = rows(4)
    x = x * [1000, 0.01]
    deviations = np.sqrt(np.diag(np.cov(x.T, aweights=w, ddof=0)))
    options = {"alpha": 200, "fit_intercept": intercept, "loss": "logistic"}
    found = theory.sensitivities(x, y, weights=w, class_weight={1: 5}, standardize=True, **options)
    plain = theory.sensitivities(x / deviations, y, weights=w * (1 + 4 * y), **options)
    np.testing.assert_allclose(found.scores, plain.scores, rtol=1e-9)
    truth = brute_force(x / deviations, y, w * (1 + 4 * y), CURVES["logistic"], PENALTIES["l2"], 200, intercept)
    assert (found.scores >= truth).all()


@pytest.mark.parametrize("loss", ["logistic", "sigmoid"])
def test_sparse_rows_have_the_bounds_of_dense_ones(loss):
    x, y, _ = rows(5)
    x[::3, 1] = 0
    dense, packed = (theory.sensitivities(data, y, loss=loss, alpha=30) for data in (x, sparse.csr_array(x)))
    np.testing.assert_allclose(packed.scores, dense.scores, rtol=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "sigmoid", "hinge", "ramp"])
def test_rows_of_one_class_still_have_bounds(loss):
    x, _, w = rows(6)
    found = theory.sensitivities(x, np.ones(40), loss=loss_of(loss), alpha=50, weights=w)
    assert (found.scores >= brute_force(x, np.ones(40), w, CURVES[loss], PENALTIES["l2"], 50, True) - 1e-12).all()


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"loss": "logistic", "alpha": 0}, "positive alpha or a radius"),
        ({"loss": "squared_hinge", "penalty": "l1"}, "Give a radius"),
        ({"loss": Monotone(np.exp)}, "Give a radius"),
        ({"loss": Monotone(np.exp), "radius": 1}, "fit_intercept=False"),
        ({"loss": "hinge", "bound": "generic"}, "Give a radius"),
        ({"loss": "hinge", "bound": "closed_form"}, "Use 'generic'"),
        ({"loss": "poisson"}, "No sensitivity bound"),
        ({"loss": "squared", "radius": 1}, "radius is for a monotonic loss"),
        ({"bound": "generik"}, "Did you mean 'generic'"),
    ],
)
def test_what_is_not_proved_is_refused(options, remedy):
    with pytest.raises(CorefitError, match=remedy):
        theory.sensitivities(*rows(0)[:2], **options)


def test_an_exponential_loss_is_bounded_on_a_ball():
    x, y, w = rows(7)
    found = theory.sensitivities(x, y, loss=Monotone(np.exp), alpha=0, weights=w, fit_intercept=False, radius=1)
    truth = brute_force(x, y, w, np.exp, PENALTIES["l2"], 0, radius=1)
    assert (found.scores >= truth).all()
    assert found.total < 2 * truth.sum()


def test_a_users_f_and_g_have_a_generic_bound():
    x, y, w = rows(8)
    bounds = theory.generic_bound(CURVES["ramp"], np.linalg.norm(x, axis=1), 50, g=np.sqrt, weights=w)
    truth = brute_force(x, y, w, CURVES["ramp"], lambda t: np.linalg.norm(t, axis=0) ** 0.5, w.sum() / 50)
    assert (bounds >= truth).all()


def test_peeling_with_layers_of_two():
    """In one dimension the two extreme points are an exact L∞ coreset."""
    points = np.random.default_rng(0).standard_normal(41)
    bounds = theory.peel(41, lambda left: left[[points[left].argmin(), points[left].argmax()]], 0)
    costs = np.logaddexp(0, np.outer(points, np.linspace(-50, 50, 1001)))
    assert (bounds >= (costs / costs.sum(axis=0)).max(axis=1)).all()
    assert bounds.sum() == pytest.approx(2 * sum(1 / j for j in range(1, 21)) + 1 / 21)
    with pytest.raises(CorefitError, match="In round 2"):
        theory.peel(5, lambda left: [0], 0)
