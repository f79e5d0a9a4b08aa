"""`Coreset.of`, against scikit-learn on the same weighted rows and on all of them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import corefit
from corefit import CorefitError, CorefitWarning, Coreset
from tests import oracle

ROWS = 20_000
RANDOM = np.random.default_rng(0)
INDICES, ROW_WEIGHTS = RANDOM.integers(ROWS, size=600), RANDOM.uniform(0.5, 2, ROWS)


def test_given_rows_and_weights_are_fitted_as_they_are():
    x, y = oracle.table("squared", ROWS)
    weights = np.random.default_rng(1).uniform(0, 2 * ROWS / 600, 600) * (np.arange(600) > 0)
    core = Coreset.of(x, y, indices=INDICES, weights=weights, alpha=30)
    assert core.indices.tolist() == sorted(set(INDICES[1:])) and len(core) < 599
    np.testing.assert_allclose(core.fit().coef, Ridge(30).fit(x[INDICES], y[INDICES], weights).coef_, rtol=1e-6)


def test_a_built_coreset_goes_round(tmp_path):
    x, y = oracle.table("logistic", ROWS, width=2)
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(y=y, w=ROW_WEIGHTS, id=np.arange(ROWS))
    table, settings = corefit.Table(frame, where="a > 0"), {"class_weight": "balanced", "keep": "id"}
    built = corefit.build(table, "y", weights="w", seed=0, **settings)
    Coreset.of(table, "y", indices=built.indices, weights=built.weights, row_weights="w", **settings).save(
        tmp_path / "core.parquet"
    )
    core = corefit.load(tmp_path / "core.parquet")
    assert core.rows["id"].to_pylist() == built.indices.tolist() and core.guarantee.startswith("Nothing is proved")
    assert corefit.evaluate(core.fit(), frame).gap == pytest.approx(corefit.evaluate(built.fit(), frame).gap)


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "squared"])
@pytest.mark.parametrize("rows", [5000, ROWS])
def test_calibration_brings_a_uniform_sample_near_the_fit_of_all_rows(loss, rows):
    (x, y), weights = oracle.table(loss, rows, width=3), ROW_WEIGHTS[:rows]
    peer = Ridge(1) if loss == "squared" else LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-10)
    best = peer.fit(x, y, weights).coef_
    plain, raked = (
        Coreset.of(x, y, indices=INDICES % rows, row_weights=weights, loss=loss, calibrate=calibrate, seed=0)
        for calibrate in (False, True)
    )
    misses = [np.linalg.norm((core.fit().coef - best) * x.std(axis=0)) for core in (plain, raked)]
    assert misses[1] < misses[0] / 30 and raked.guarantee.startswith("Measured")
    assert plain.weights.sum() == pytest.approx(weights.sum()) and (raked.weights < 3 * plain.weights).all()


def test_weights_that_cannot_serve_are_named():
    x, y = oracle.table("logistic", 5000)
    with pytest.warns(CorefitWarning, match="Calibration fell short"):
        core = Coreset.of(x, y, indices=np.flatnonzero(y)[:300], calibrate=True)
    assert "fell short" in core.guarantee
    with pytest.warns(CorefitWarning, match="add up to 300, and those of all the rows to 5,000"):
        Coreset.of(x, y, indices=range(300), weights=np.ones(300))


def test_mistakes(tmp_path):
    x, y = oracle.table("squared", 100)
    for arguments, message in [
        ({"indices": [3, 100]}, "such as 100, name no row"),
        ({"indices": [0], "row_weights": np.arange(100)}, "weighs 0"),
        ({"indices": [-1]}, "integers, from 0"),
        ({"indices": [0.5]}, "integers, from 0"),
        ({"indices": []}, "one or more"),
        ({"indices": y > 3}, "flatnonzero"),
        ({"indices": [1, 2], "weights": np.ones(100)}, "row_weights="),
        ({"indices": [1, 2], "weights": "w"}, "row_weights="),
        ({"indices": [1, 2], "weights": [1, -1]}, "not negative"),
        ({"indices": [1, 2], "weights": [1, np.nan]}, "finite"),
    ]:
        with pytest.raises(CorefitError, match=message):
            Coreset.of(x, y, **arguments)
    for name in "ab":
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(CorefitError, match="2 files"):
        Coreset.of(tmp_path, "y", indices=[1])
