"""A row's sensitivity under an lp loss is 1/min F over the queries that give it a cost of 1: a convex programme."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import linalg, sparse

from corefit import theory


def rows(seed, count=24):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, 3)) * rng.lognormal(0, 1, (count, 1)) + 1
    y = x @ [1, -2, 0.5] + rng.standard_normal(count)
    y[0] += 30
    return x, y, rng.lognormal(0, 1, count)


def brute_force(x, y, w, p, alpha, intercept, q=None):
    matrix = np.column_stack([x, *[np.ones(len(x))] * intercept, y]) * w[:, None] ** (1 / p)
    z, row = cp.Variable(matrix.shape[1]), cp.Parameter(matrix.shape[1])
    size = cp.Variable(1)
    length = cp.pnorm(cp.hstack([matrix @ z, alpha ** (1 / p) * size]), p)
    programme, found = cp.Problem(cp.Minimize(length), [row @ z == 1, cp.pnorm(z[:3], q or p) <= size]), []
    for values in matrix:
        row.value = values
        found.append(programme.solve(solver=cp.CLARABEL) ** -p)
    return np.array(found)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("alpha", [0, 1, 1e4])
@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 5])
def test_lewis_weights_bound_the_sensitivity(p, alpha, intercept):
    x, y, w = rows(0)
    found = theory.sensitivities(x, y, loss=f"lp:{p}", penalty="lp", alpha=alpha, weights=w, fit_intercept=intercept)
    truth = brute_force(x, y, w, p, alpha, intercept)
    assert (found.scores >= truth * (1 - 1e-4)).all()
    assert found.total <= 1.05 * (4 + intercept) ** max(p / 2, 1)
    if p == 2:
        np.testing.assert_allclose(found.scores, truth, rtol=1e-4)


def test_the_modified_lasso_takes_the_ridge_scores():
    x, y, w = rows(1)
    found = theory.sensitivities(x, y, loss="squared", penalty="l1_squared", alpha=100, weights=w)
    assert (found.scores >= brute_force(x, y, w, 2, 100, True, q=1) * (1 - 1e-5)).all()
    np.testing.assert_allclose(found.scores, brute_force(x, y, w, 2, 100, True), rtol=1e-4)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3])
@pytest.mark.parametrize("penalty", ["l1", "l2", "elasticnet:0.3"])
def test_any_penalty_is_covered_at_every_scale(p, penalty):
    x, y, w = rows(2)
    rng = np.random.default_rng(0)
    betas = rng.standard_normal((4, 40_000)) * np.geomspace(1e-3, 1e7, 40_000) * rng.lognormal(0, 2, (4, 40_000))
    ratio = {"l1": 1, "l2": 0}.get(penalty, 0.3)
    costs = w[:, None] * np.abs(x @ betas[:3] + betas[3] - y[:, None]) ** p
    objective = costs.sum(axis=0) + 1e3 * (ratio * np.abs(betas[:3]) + (1 - ratio) * betas[:3] ** 2).sum(axis=0)
    found = theory.sensitivities(x, y, loss=f"lp:{p}", penalty=penalty, alpha=1e3, weights=w)
    assert (found.scores >= (costs / objective).max(axis=1) * (1 - 1e-9)).all()


def test_several_responses_have_the_exact_sensitivity():
    x, y, _ = rows(3)
    targets = np.column_stack([y, np.cos(y)])
    design = np.column_stack([x, np.ones(len(x))])
    forms = [np.column_stack([np.kron(np.eye(2), a), b]) for a, b in zip(design, targets, strict=True)]
    whole = sum(form.T @ form for form in forms) + 7 * np.diag([1, 1, 1, 0] * 2 + [0])
    truth = [linalg.eigh(form.T @ form, whole, eigvals_only=True)[-1] for form in forms]
    np.testing.assert_allclose(theory.sensitivities(x, targets, loss="squared", alpha=7).scores, truth, rtol=1e-8)


def test_several_responses_are_covered_under_the_absolute_loss():
    """The objective is a sum over responses, so a row's share is at most its largest share in any one."""
    x, y, w = rows(4)
    targets = np.column_stack([y, np.cos(y)])
    found = theory.sensitivities(x, targets, loss="absolute", penalty="l1", alpha=5, weights=w)
    assert all((found.scores >= brute_force(x, each, w, 1, 5, True) * (1 - 1e-5)).all() for each in targets.T)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_dependent_shifted_and_rescaled_columns_change_nothing_without_a_penalty(loss):
    x, y, _ = rows(5)
    awkward = np.column_stack([x * [1e-9, 1, 1e9] + [0, 1e6, 0], x[:, 0] + x[:, 2], np.zeros(len(x)), np.ones(len(x))])
    plain, other = (theory.sensitivities(data, y, loss=loss, alpha=0) for data in (x, awkward))
    np.testing.assert_allclose(other.scores, plain.scores, rtol=1e-5)


def test_a_perfect_fit_has_no_residual_term():
    x, _, _ = rows(6)
    found = theory.sensitivities(x, x @ [1, 2, 3], loss="squared", alpha=0, fit_intercept=False)
    np.testing.assert_allclose(found.scores, np.diag(x @ np.linalg.pinv(x)), rtol=1e-9)


def test_standardize_scales_the_penalty():
    x, y, _ = rows(7)
    options = {"loss": "absolute", "penalty": "l1", "alpha": 20}
    scaled = theory.sensitivities(sparse.csr_array(x), y, standardize=True, **options)
    np.testing.assert_allclose(scaled.scores, theory.sensitivities(x / x.std(axis=0), y, **options).scores, rtol=1e-6)


@pytest.mark.parametrize("p", [10, 40, 3000])
def test_a_large_p_still_gives_bounds(p):
    x, y, _ = rows(8, 300)
    sizes = np.abs(x @ np.random.default_rng(0).standard_normal((3, 2000)) - y[:, None])
    costs = (sizes / sizes.max(axis=0)) ** p
    found = theory.sensitivities(x, y, loss=f"lp:{p}", alpha=0, fit_intercept=False)
    assert (found.scores >= (costs / costs.sum(axis=0)).max(axis=1) * (1 - 1e-9)).all()


def test_the_total_falls_with_alpha_only_where_loss_and_penalty_grow_alike():
    x, y, _ = rows(9)

    def totals(loss, penalty):
        return [theory.sensitivities(x, y, loss=loss, penalty=penalty, alpha=a).total for a in (1, 100, 1e4)]

    for loss, penalty in [("squared", "l2"), ("squared", "l1_squared"), ("absolute", "l1"), ("lp:1.5", "lp")]:
        assert (np.diff(totals(loss, penalty)) < -0.01).all()
    assert totals("squared", "l1") == pytest.approx([5, 5, 5])
