"""The compiled loop against the same passes in NumPy, and against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import corefit
from benchmarks.reference import Objective, beta_of
from corefit.coresets.anchors import Scoring, anchor, balance
from corefit.design import compiled
from corefit.design.batch import RawBatch
from corefit.design.draws import Draws
from corefit.design.encoded import EncodedBatch
from corefit.design.fused import COMPILED_LOSSES, can_sweep, rows_above_threshold, sweep
from corefit.design.matrix import Design
from corefit.objective import Objective as OwnObjective
from corefit.penalties import as_penalty
from tests.oracle import table

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "part of the rows": lambda x: np.hstack([x, x])[:, : x.shape[1]],
    "part of the columns": lambda x: np.asfortranarray(np.vstack([x, x]))[: len(x)],
}


@pytest.fixture
def everything_is_bulk(monkeypatch):
    for module in ("coresets.calibrated", "engines.dataset"):
        monkeypatch.setattr(f"corefit.{module}.BULK_CELLS", 1)


def block_of(x, y, weighted=False):
    random = np.random.default_rng(0)
    weights, offset = (random.uniform(0, 2, len(x)), random.normal(0, 0.1, len(x))) if weighted else (None, None)
    y = y.astype(float)[:, None]
    return EncodedBatch(Design(x), y, RawBatch(x, (), y, weights, offset, 3, range(50, 50 + len(x))), bulk=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-11), (np.float32, 2e-5)])
@pytest.mark.parametrize("loss", COMPILED_LOSSES, ids=str)
def test_the_sums_and_scores_are_numpys(loss, dtype, error, layout):
    x, y = table(loss.name, 1003, width=11)
    block = block_of(LAYOUTS[layout](x.astype(dtype)), y, weighted=layout != "rows")
    assert can_sweep(block, loss)
    wide, fit = block.widened(), anchor(OwnObjective(loss, as_penalty("l2"), 500.0), block.widened(), 0.1)
    beta = fit.beta * 0.9
    z, swept = wide.linear(beta), sweep(block, loss, beta)
    grad = block.weigh(loss.derivatives(block.y, z)[0])
    assert swept.value == pytest.approx(block.sum(loss.value(block.y, z)), rel=error)
    np.testing.assert_allclose(swept.gradient, wide.x.rmatmul(grad), atol=error * np.abs(grad).sum())

    binary = loss.task == "binary"
    plain = type(fit)(beta, loss, loss, fit.preconditioner.diagonal(), fit.cap / 300, (0.3, 0.5, 0.2))
    evenly = balance(np.array([700.0, 300.0] if binary else [1000.0]), np.zeros(11), binary)
    expected = Scoring([plain], evenly, 10, Draws(0)).scores(wide)[0]
    scored = sweep(block, loss, beta, plain.formula(evenly.classes))
    np.testing.assert_allclose(scored.scores, expected, rtol=50 * error)
    np.testing.assert_allclose(scored.gradient, swept.gradient, atol=10 * error * np.abs(grad).sum())
    np.testing.assert_allclose(scored.moments.mean, wide.x.dense.mean(axis=0), rtol=error)
    np.testing.assert_allclose(scored.moments.squares, wide.x.dense.var(axis=0) * len(x), rtol=error)


def test_margins_of_a_thousand():
    x, y = np.array([[1000.0], [-1000.0], [1000.0], [0.0]]), np.array([1, 1, 0, 1])
    swept = sweep(block_of(x, y), COMPILED_LOSSES[0], np.array([[1.0], [0.0]]))
    assert swept.value == pytest.approx(2000 + np.log(2))
    np.testing.assert_allclose(swept.gradient[:, 0], [2000, -0.5])


def test_no_row_above_the_floor_is_skipped():
    x, y = table("squared", 50_000, width=1)
    block, scores, draws = block_of(x, y), np.random.default_rng(0).lognormal(size=len(x)), Draws(7)
    expected = np.flatnonzero(scores / draws.uniform(block.batch) > 40)
    assert rows_above_threshold(block, scores, draws, 40).tolist() == expected.tolist() != []


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_matrix_is_built_in_one_read_and_fitted_to_its_tolerance(everything_is_bulk, dtype):
    x, y = table("logistic", 150_000)
    x = x.astype(dtype)
    objective, peer = Objective(x, y), LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x.astype(float), y)
    least = objective(beta_of(peer.coef_, peer.intercept_))
    model, core = corefit.fit(x, y, alpha=0.5, seed=0), corefit.build(x, y, alpha=0.5, seed=0)
    assert model.passes <= 3
    assert objective(beta_of(model.coef, model.intercept)) / least - 1 < 1e-6
    small = core.fit()
    assert objective(beta_of(small.coef, small.intercept)) / least - 1 < 2e-5
    assert corefit.evaluate(small, x, y).gap is not None  # the moments from the scoring pass are those of all rows
    assert core.indices.tolist() == corefit.build(x, y, alpha=0.5, seed=0, engine="threads:1").indices.tolist()


def test_a_bad_value_that_the_pilot_misses_is_still_found(everything_is_bulk):
    x, y = table("logistic", 150_000)
    x[77_777, 2] = np.nan
    with pytest.warns(corefit.CorefitWarning, match="1 of 150,000 rows"):
        assert 77_777 not in corefit.build(x, y, seed=0).indices
    x[77_777, 2] = -np.inf
    with pytest.raises(corefit.CorefitError, match=r"x2.*row 77,778"):
        corefit.fit(x, y, seed=0)


def test_three_rows_of_a_class_are_found_without_a_survey(everything_is_bulk):
    x, _ = table("logistic", 150_000)
    y = np.isin(np.arange(len(x)), [5, 70_000, 149_999])
    assert {5, 70_000, 149_999} <= set(corefit.build(x, y, seed=0).indices)
    objective, model = Objective(x, y, alpha=1.0), corefit.fit(x, y, seed=0)
    assert objective(beta_of(model.coef, model.intercept)) / objective(objective.logistic_optimum()) - 1 < 2e-6


def test_the_loop_needs_no_folder_for_its_cache(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert compiled._outer(lambda x: x + 1)(1) == 2
