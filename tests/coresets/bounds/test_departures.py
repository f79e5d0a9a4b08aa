"""The inputs on which a published formula fails, and on which the form that the methods use does not."""

import numpy as np
import pytest
from scipy.special import expit

import corefit
from corefit import theory


def softplus(t):
    return np.logaddexp(0, t)


@pytest.mark.parametrize(
    ("loss", "f", "k", "radius", "truth"), [("sigmoid", expit, 1e4, None, 172), ("logistic", softplus, 1e3, 4, 116)]
)
def test_the_square_root_of_k_is_too_small(loss, f, k, radius, truth):
    """9,999 copies of −p, and then p."""
    n, z = 10_000, np.linspace(0, radius or 50, 20_001)
    share = np.max(f(z) / (f(z) + (n - 1) * f(-z) + n / k * z**2))
    options = {"loss": loss, "alpha": n / k, "fit_intercept": False, "radius": radius}
    x, y = np.ones((n, 1)), np.arange(n) < n - 1
    published, used = (theory.sensitivities(x, y, bound=bound, **options) for bound in ("algorithm_1", "auto"))
    assert n * share == pytest.approx(truth, rel=0.01)
    assert n * published.scores[-1] == pytest.approx(np.sqrt(k) + 2)
    assert published.scores[-1] < share <= used.scores[-1]
    assert not published.proved


@pytest.mark.parametrize(("f", "radius"), [(expit, None), (softplus, 4), (softplus, None)])
@pytest.mark.parametrize("k", [10, 1e3, 1e6])
def test_the_numerical_b_is_just_above_the_supremum(f, radius, k):
    z = np.geomspace(1e-3, radius or 1e3, 100_000)
    truth = np.max((f(z) + z**2 / k) / (f(-z) + z**2 / k))
    assert truth <= theory.cost_ratio(f, 1.0, k, radius=radius)[0] <= 1.06 * truth


def test_b_for_the_hinge_has_a_closed_form():
    assert theory.cost_ratio(lambda t: np.maximum(0, 1 + t), 2.0, 50)[0] == pytest.approx(1 + 2 * 50 * 4, rel=0.05)


@pytest.mark.parametrize(("norm", "k", "z"), [(1e-4, 100, 0.0), (1e5, 500, 2.7e-4)])
def test_the_closed_form_of_b_fails_for_tiny_and_huge_norms(norm, k, z):
    attained = (expit(norm * z) + z**2 / k) / (expit(-norm * z) + z**2 / k)
    assert 66 * k * norm < attained <= theory.cost_ratio(expit, norm, k)[0]
    options = {"loss": "sigmoid", "alpha": 2 / k, "fit_intercept": False}
    found = theory.sensitivities(np.full((2, 1), norm), [0, 1], bound="closed_form", **options)
    assert found.scores[0] == pytest.approx(2 * (66 * k * norm + 1))
    assert not found.proved


@pytest.mark.parametrize(("n", "harmonic"), [(1, 1), (20_010, 10.48)])
def test_the_ranks_add_up_to_more_than_ln_n(n, harmonic):
    total = theory.sensitivities(np.zeros((n, 1)), np.ones(n), loss="sigmoid", bound="algorithm_1").total / 2
    assert total == pytest.approx(harmonic, abs=0.005)
    assert np.log(n) < total <= 1 + np.log(n)


def test_the_penalty_is_not_resampled():
    """Inside each point's cost it would be off by as much as the total weight is."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 4)) / 5
    options = {"loss": "sigmoid", "alpha": 3, "fit_intercept": False, "method": "monotonic", "size": 60}
    cores = [corefit.build(x, x[:, 0] > 0, seed=seed, **options) for seed in range(10)]
    theta = np.full(4, 50.0)

    def value(x, y, w, alpha):
        return w @ expit((1 - 2 * y) * (x @ theta)) + alpha * theta @ theta

    whole = value(x, x[:, 0] > 0, np.ones(3000), 3)
    fixed = np.mean([abs(value(c.X, c.y, c.weights, 3) / whole - 1) for c in cores])
    resampled = np.mean([abs(value(c.X, c.y, c.weights, c.weights.sum() / 1000) / whole - 1) for c in cores])
    assert resampled > 10 * fixed
    assert cores[0].fit().alpha == 3


def test_the_slides_penalise_the_target():
    """At θ = 0 the first row is the whole objective."""
    x, y = np.ones((100, 1)), np.eye(100)[0]
    options = {"loss": "squared", "alpha": 1e4, "fit_intercept": False}
    assert theory.sensitivities(x, y, bound="slides", **options).scores[0] == pytest.approx(0.0199, abs=1e-4)
    assert theory.sensitivities(x, y, **options).scores[0] == pytest.approx(1)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3])
def test_the_slides_hold_when_the_target_is_penalised(p):
    rng = np.random.default_rng(0)
    matrix, queries = rng.standard_cauchy((30, 3)), rng.standard_normal((3, 20_000))
    costs = np.abs(matrix @ queries) ** p
    shares = costs / (costs.sum(axis=0) + 50 * (np.abs(queries) ** p).sum(axis=0))
    options = {"loss": f"lp:{p}", "penalty": "lp", "alpha": 50, "fit_intercept": False}
    scores = theory.sensitivities(matrix[:, :2], matrix[:, 2], bound="slides", **options).scores
    assert (scores >= shares.max(axis=1)).all()


def test_a_free_intercept_breaks_the_generic_bound():
    """As the intercept falls, the one positive row becomes the whole loss."""
    angles = np.linspace(0, 6, 1000)
    x, y = np.column_stack([np.cos(angles), np.sin(angles)]), np.arange(1000) == 999
    generic, used = (theory.sensitivities(x, y, loss="sigmoid", alpha=100, bound=b) for b in ("generic", "auto"))
    assert generic.scores[-1] == pytest.approx(0.0071, abs=2e-4)
    assert not generic.proved
    assert used.scores[-1] == 1


def test_the_rank_factor_is_not_needed():
    """(M/f(0))/Σ(1/b) bounds every row alike, so a uniform sample has the paper's guarantee with a smaller total."""
    rng = np.random.default_rng(0)
    points, queries = rng.uniform(-0.7, 0.7, (200, 2)), rng.standard_normal((2, 5000)) * np.geomspace(0.1, 1e3, 5000)
    norms = np.linalg.norm(points, axis=1)
    flat = 2 / np.sum(1 / theory.cost_ratio(expit, norms, 1000))
    costs = expit(points @ queries) + (queries**2).sum(axis=0) / 1000
    assert flat >= (costs / costs.sum(axis=0)).max()
    assert 200 * flat < theory.generic_bound(expit, norms, 1000).sum()
