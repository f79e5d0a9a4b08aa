"""The few rows have the Gram matrix of all."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import corefit


def gram(x, y, w):
    matrix = np.column_stack([x, np.ones(len(x)), y])
    return (matrix.T * w) @ matrix


@pytest.mark.parametrize(("count", "responses"), [(30, 1), (3000, 2), (100_000, 1)])
def test_the_gram_matrix_is_kept(count, responses):
    rng = np.random.default_rng(0)
    x = rng.standard_cauchy((count, 4)) * [1e-6, 1, 1e6, 1] + [0, 0, 0, 1e4]
    y, w = rng.standard_normal((count, responses)), rng.lognormal(0, 2, count)
    core = corefit.build(x, y, weights=w, loss="squared", method="caratheodory", seed=0)
    whole = gram(x, y, w)
    scale = np.outer(*[np.sqrt(np.diag(whole))] * 2)
    assert len(core) <= (5 + responses) * (6 + responses) // 2
    np.testing.assert_array_equal(core.X, x[core.indices])
    np.testing.assert_allclose(gram(core.X, core.y, core.weights) / scale, whole / scale, atol=1e-11)


def test_a_lasso_on_categories_is_that_of_all_rows():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.standard_normal(20_000), "kind": rng.choice(list("abcd"), 20_000)})
    x = pd.get_dummies(frame).to_numpy(float)
    y = x @ [2, 1, 0, 0, -1] + rng.standard_normal(20_000)
    core = corefit.build(frame, y, loss="squared", penalty="l1", method="caratheodory", seed=0)
    assert len(core) <= 15  # for each level its count and its sums of x and y; then x², xy and y²
    reference = Lasso(alpha=400 / 40_000, tol=1e-12).fit(x, y)
    np.testing.assert_allclose(core.fit(alpha=400).predict(frame), reference.predict(x), atol=1e-4)


def test_what_it_cannot_do_is_refused():
    x = np.random.default_rng(0).standard_normal((500, 70))
    with pytest.raises(corefit.CorefitError, match=r"needs 21 rows.*size is 10"):
        corefit.build(x[:, :4], x[:, 5], method="caratheodory", size=10)
    with pytest.raises(corefit.CorefitError, match="at most 64 independent columns"):
        corefit.build(x[:, 1:], x[:, 0], method="caratheodory")
