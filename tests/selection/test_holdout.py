import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import corefit
from tests.oracle import table


def check(model, x, y, held):
    peer = Ridge().fit(x[~held], y[~held])
    np.testing.assert_allclose(model.coef, peer.coef_, rtol=1e-6)
    assert model.holdout["rows"] == held.sum()
    assert model.holdout["metrics"]["rmse"] == pytest.approx(np.sqrt(np.mean((peer.predict(x[held]) - y[held]) ** 2)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rows", [10, 150_000])
def test_the_last_rows_of_a_matrix(form, rows):
    x, y = table("squared", rows, width=2)
    check(corefit.fit(form(x), y, loss="squared", holdout="last:0.3"), x, y, np.arange(rows) >= 0.7 * rows)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_the_last_usable_rows_across_files(tmp_path, share):
    x, y = table("squared", 3000, width=2)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": np.where(np.arange(3000) % 7, y, np.nan)})
    paths = [tmp_path / name for name in ("z.csv", "a.csv", "m.csv")]
    for part, path in enumerate(paths):
        frame[1000 * part : 1000 * (part + 1)].to_csv(path, index=False)
    with pytest.warns(corefit.CorefitWarning, match="missing value"):
        model = corefit.fit(corefit.Table(paths, where="b > -5"), "y", holdout=f"last:{share}")
    kept = frame.dropna().query("b > -5")
    held = np.arange(len(kept)) >= len(kept) - round(share * len(kept))
    check(model, kept[["a", "b"]].to_numpy(), kept["y"].to_numpy(), held)


def test_random_rows_are_unseen_and_follow_the_seed():
    y = np.random.default_rng(0).standard_normal(400)

    def held(seed):
        """Each row has its own column, so only a training row gets a coefficient."""
        model = corefit.fit(np.eye(400), y, alpha=1e-6, fit_intercept=False, holdout=0.25, seed=seed)
        unseen = np.abs(model.coef) < 1e-12
        assert model.holdout["rows"] == unseen.sum()
        assert model.holdout["metrics"]["rmse"] == pytest.approx(np.sqrt(np.mean(y[unseen] ** 2)))
        return unseen

    assert abs(held(0).sum() - 100) < 3 * np.sqrt(400 * 0.25 * 0.75)
    assert (held(0) == held(0)).all() and (held(0) != held(1)).any()


def test_held_out_rows_take_no_part_in_choosing_alpha():
    x, y = table("squared", 500)
    spoiled = np.r_[y[:400], y[400:] * 100]
    first, second = (corefit.fit(x, target, alpha="auto", holdout="last:0.2", seed=0) for target in (y, spoiled))
    assert first.validation == second.validation and first.holdout != second.holdout


@pytest.mark.parametrize("holdout", [0, 1, 20, -0.1, True, "last", "first:0.2", "last:2", "nan", [0.2]])
def test_a_share_is_needed(holdout):
    with pytest.raises(corefit.CorefitError, match="share between 0 and 1"):
        corefit.fit(*table("squared", 40), holdout=holdout)


def test_no_rows_to_fit_are_refused():
    with pytest.raises(corefit.CorefitError, match="none to fit"):
        corefit.fit(*table("squared", 40), holdout="last:0.999")


def test_no_rows_to_score_cost_only_the_report():
    with pytest.warns(corefit.CorefitWarning, match="no metrics on the rows held out"):
        assert corefit.fit(*table("squared", 40), holdout=1e-9, seed=0).holdout is None


def test_a_class_that_is_only_held_out_is_counted_and_not_scored():
    x, y = table("logistic", 500)
    labels = np.r_[np.where(y > 0, "yes", "no")[:-1], ["new"]]
    with pytest.warns(corefit.CorefitWarning, match="1 row is not scored.*'new'"):
        model = corefit.fit(x, labels, holdout="last:0.2")
    with pytest.warns(corefit.CorefitWarning, match="1 row is not scored"):
        again = corefit.evaluate(model, x, labels)
    assert again.on_held_out_rows and again.rows == 99 and again.metrics == pytest.approx(model.holdout["metrics"])
    np.testing.assert_allclose(model.coef, corefit.fit(x[:400], labels[:400]).coef, atol=1e-3)
