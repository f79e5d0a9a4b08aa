"""Rows that could mislead a survey's sums, or take a loop outside its memory."""

import numpy as np
import pytest
from scipy import sparse

import corefit
from corefit import plan
from corefit.design.batch import RawBatch
from corefit.design.reference import design_of
from corefit.design.summary import DataSummary


def standardized_ridge(x, y, weights, alpha, fit_intercept):
    """Return the coefficients by least squares, with the penalty as further rows."""
    means = np.average(x, 0, weights)
    deviations = np.sqrt(np.average((x - means) ** 2, 0, weights))
    if fit_intercept:
        x, y = x - means, y - np.average(y, 0, weights)
    rows = np.vstack([np.sqrt(weights)[:, None] * x, np.diag(np.sqrt(alpha) * deviations)])
    scales = np.linalg.norm(rows, axis=0)
    return np.linalg.lstsq(rows / scales, np.append(np.sqrt(weights) * y, np.zeros(x.shape[1])))[0] / scales


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("first_weight", [0, 1e-20])
def test_a_wild_first_row_without_weight_leaves_the_scales_alone(first_weight, compiled):
    random = np.random.default_rng(0)
    x, weights = random.standard_normal((3000, 4)), random.uniform(0.5, 2, 3000)
    y = x.sum(axis=1) + random.standard_normal(3000)
    x[0], weights[0] = 999_999_999, first_weight
    with plan.forced(compiled=compiled):
        model = corefit.fit(x, y, weights=weights, standardize=True, alpha=3000, tol=1e-12, seed=0)
    np.testing.assert_allclose(model.coef, standardized_ridge(x, y, weights, 3000, True), rtol=1e-5)


def test_a_far_column_is_scaled_exactly_without_an_intercept():
    random = np.random.default_rng(0)
    x = random.standard_normal((20_000, 1)) + 1.7e9
    y = x[:, 0] + random.standard_normal(len(x))
    settings = {"loss": "huber:1e12", "standardize": True, "fit_intercept": False, "alpha": 5e22}
    with plan.forced(compiled=True, defers_moments=True, pilot_size=500):
        model = corefit.fit(x, y, **settings, tol=1e-12, seed=0)
    np.testing.assert_allclose(model.coef, standardized_ridge(x, y, np.ones(len(x)), 5e22, False), rtol=1e-5)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("index", [6, 10**9, -3])
def test_a_sparse_column_index_outside_the_matrix_is_refused(index, missing, compiled):
    x = sparse.random_array((500, 6), density=0.3, format="csr", rng=0)
    y, indices = x @ np.arange(6.0), x.indices.copy()
    indices[-1] = index
    broken = sparse.csr_array((x.data, indices, x.indptr), x.shape)
    with plan.forced(compiled=compiled):
        model = corefit.fit(corefit.Table(x, missing=missing), y)
        with pytest.raises(corefit.CorefitError, match="6 columns, but holds a column index outside"):
            corefit.fit(corefit.Table(broken, missing=missing), y)
        with pytest.raises(corefit.CorefitError, match="6 columns, but holds a column index outside"):
            model.predict(broken)


def test_one_unaligned_row_that_is_repeated_is_read_by_rows():
    row = np.zeros(41, np.uint8)[1:].view(float)
    row[:] = [1, 2, 3, 4, 5]
    x, beta = np.broadcast_to(row, (9, 5)), np.arange(6.0)[:, None]
    np.testing.assert_allclose(design_of(x, compiled=True).matmul(beta), x @ beta[:-1] + beta[-1])


def test_a_row_index_outside_a_matrix_of_columns_is_refused():
    x = sparse.csc_array(([1.0, 2.0], [0, 10**8], [0, 1, 2]), shape=(4, 2))
    with pytest.raises(corefit.CorefitError, match="4 rows, but holds a row index"):
        corefit.fit(x, np.arange(4.0), loss="squared")


@pytest.mark.parametrize("compiled", [False, True])
def test_a_sparse_column_far_from_zero_keeps_its_spread(compiled):
    x = np.random.default_rng(0).standard_normal((500, 2)) + np.array([0, 1.7e9])
    batch = RawBatch(sparse.csr_array(x), (), None, None, None, 0, range(len(x)))
    np.testing.assert_allclose(DataSummary.of(batch, 0, compiled=compiled).deviations, x.std(axis=0), rtol=1e-6)
