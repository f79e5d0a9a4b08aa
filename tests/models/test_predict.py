import pickle

import array_api_strict as xs
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

import corefit
from corefit import CorefitError, CorefitWarning


def dummies(frame):
    return pd.get_dummies(frame[["a", "b", "city"]]).to_numpy(float)


@pytest.mark.parametrize(("target", "loss"), [("sold", "logistic"), ("grade", "multinomial")])
def test_a_classifier_agrees_with_scikit_learn(frame, fitted, target, loss):
    model, x = fitted(target, loss=loss), dummies(frame)
    peer = LogisticRegression(C=0.5, tol=1e-12, max_iter=1000).fit(x, frame[target])
    reordered = frame[["city", "price", "b", "a"]]
    assert_allclose(model.predict_proba(reordered), peer.predict_proba(x), atol=1e-4)
    assert_array_equal(model.predict(reordered), peer.predict(x))
    assert_allclose(model.decision_function(reordered), x @ model.coef.T + model.intercept, atol=1e-12)


def test_probabilities_follow_the_classes_whichever_is_positive(frame, fitted):
    usual, flipped = fitted("sold"), fitted("sold", positive="no")
    assert (usual.positive, flipped.positive) == ("yes", "no")
    assert_allclose(flipped.predict_proba(frame), usual.predict_proba(frame), atol=1e-5)
    assert_array_equal(flipped.predict(frame), usual.predict(frame))
    assert_array_equal(flipped.decision_function(frame) > 0, flipped.predict(frame) == "no")


def test_several_responses_agree_with_ridge(frame, fitted):
    peer = Ridge().fit(dummies(frame), frame[["price", "claims"]])
    assert_allclose(fitted(["price", "claims"]).predict(frame), peer.predict(dummies(frame)), atol=1e-6)


@pytest.mark.parametrize(
    ("target", "loss"), [("sold", "auto"), ("grade", "multinomial"), ("price > 0", "auto"), ("price", "auto")]
)
def test_a_missing_number_leaves_a_gap_in_its_own_place(frame, fitted, target, loss):
    model, holed = fitted(target, loss=loss), frame.assign(b=frame.b.mask(frame.index % 100 == 7))
    with pytest.warns(CorefitWarning, match=r"6 of 600 rows have no prediction, for a missing value \(b 6\)"):
        found = model.predict(holed)
    assert_array_equal(pd.isna(found), holed.b.isna())
    assert found[holed.b.notna()].tolist() == pytest.approx(model.predict(frame)[holed.b.notna()].tolist())


def test_a_model_that_fills_gaps_predicts_at_the_mean(frame):
    model = corefit.fit(corefit.Table(frame, features=["a", "b"], missing="mean"), "price")
    assert_allclose(model.predict({"a": [1.0], "b": [None]}), model.predict({"a": [1.0], "b": [frame.b.mean()]}))


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"penalty": "l1"}])
def test_an_unseen_level_has_the_mean_effect_of_the_training_rows(frame, fitted, options):
    model = fitted("price", **options)
    with pytest.warns(CorefitWarning, match="In 2 of 3 rows, column 'city' .* 'Lima', 'Pune'"):
        found = model.predict({"a": [1.0] * 3, "b": [2.0] * 3, "city": ["Pune", "Bern", "Lima"]})
    assert_allclose(found[[0, 2]], model.predict(frame.assign(a=1.0, b=2.0)).mean())


def test_an_unseen_level_joins_the_pooled_ones(frame):
    with pytest.warns(CorefitWarning, match="pooled"):
        model = corefit.fit(corefit.Table(frame, features=["city"], max_categories=2), "price")
    with pytest.warns(CorefitWarning, match=r"In 1 of 2 rows.*\(other\)"):
        pooled, unseen = model.predict({"city": ["Rome", "Lima"]})
    assert pooled == unseen


def test_exposure_comes_from_the_training_column_unless_it_is_given(frame, fitted):
    model = fitted("claims", loss="poisson", exposure="years")
    rate = np.exp(dummies(frame) @ model.coef + model.intercept)
    assert_allclose(model.predict(frame), rate * frame.years)
    assert_allclose(model.predict(frame, exposure=2 * frame.years.to_numpy()), 2 * rate * frame.years)
    assert_allclose(model.predict(frame.drop(columns="years"), exposure=1), rate)
    assert_allclose(model.predict(frame, exposure="1", offset=0.5), rate * np.exp(0.5))
    with pytest.raises(CorefitError, match=r"no column 'years'.*1 for rates"):
        model.predict(frame.drop(columns="years"))
    with pytest.raises(CorefitError, match="exposure cannot be 0"):
        model.predict(frame, exposure=0)


@pytest.mark.parametrize("role", ["offset", "exposure"])
def test_an_array_that_training_used_is_not_dropped(frame, role):
    x, years = dummies(frame), frame.years.to_numpy()
    model = corefit.fit(x, frame.claims, loss="poisson", **{role: years})
    with pytest.raises(CorefitError, match=f"trained with an array as its {role}"):
        model.predict(x)
    assert model.predict(x, **{role: years}).sum() == pytest.approx(frame.claims.sum(), rel=1e-4)


@pytest.mark.parametrize(("target", "loss"), [("sold", "hinge"), ("sold", "sigmoid"), ("price", "squared")])
def test_probabilities_are_refused_without_a_probability_model(frame, target, loss):
    model = corefit.fit(frame[["a", "b"]], frame[target], loss=loss)
    with pytest.raises(CorefitError, match=f"The {loss} loss has no probabilities"):
        model.predict_proba(frame)


def test_bad_rows_are_refused_and_no_rows_give_no_predictions(frame, fitted):
    model = fitted("sold")
    with pytest.raises(CorefitError, match="column 'a', row 3: inf"):
        model.predict(frame.assign(a=frame.a.mask(frame.index == 2, np.inf)))
    with pytest.raises(CorefitError, match="no column 'city'"):
        model.predict(frame[["a", "b"]])
    assert model.predict_proba(frame[:0]).shape == (0, 2)


def test_every_kind_of_matrix_gives_the_same_predictions_where_it_lies(frame):
    x = np.tile(dummies(frame), (120, 1))  # more than one batch
    model = corefit.fit(x[:600], frame.grade, loss="multinomial")
    expected = (x @ model.coef.T + model.intercept).argmax(axis=1) + 3
    for matrix in (x, sparse.csr_array(x), x.astype(np.float32)):
        assert_array_equal(model.predict(matrix), expected)
    there = xs.asarray(x, device=xs.Device("device1"))
    labels, chances = model.predict(there), model.predict_proba(there)
    assert labels.device == chances.device == there.device
    assert_array_equal(np.from_dlpack(labels.to_device(xs.Device("CPU_DEVICE"))), expected)


def test_a_dask_array_gives_a_lazy_array(frame):
    x, years = dummies(frame), frame.years.to_numpy()
    counts = corefit.fit(x, frame.claims, loss="poisson", exposure=years)
    lazy = counts.predict(da.from_array(x, (250, 2)), exposure=da.from_array(years, 100))
    assert lazy.chunks == ((250, 250, 100),)
    assert_allclose(lazy.compute(scheduler="sync"), counts.predict(x, exposure=years))
    grades = corefit.fit(x, frame.grade, loss="multinomial")
    assert_allclose(grades.predict_proba(da.from_array(x, 250)).compute(scheduler="sync"), grades.predict_proba(x))
    x[599, 0] = np.nan  # only the last partition needs room for a gap
    with pytest.warns(CorefitWarning, match="no prediction"):
        assert_array_equal(grades.predict(da.from_array(x, 250)).compute(scheduler="sync"), grades.predict(x))


def test_a_dask_frame_gives_columns_with_its_index(frame, fitted):
    model, lazy = fitted("sold"), dd.from_pandas(frame.set_axis(frame.index * 3), 4)
    found = lazy.assign(label=model.predict(lazy), p=model.predict_proba(lazy)["yes"]).compute(scheduler="sync")
    assert found.label.tolist() == model.predict(frame).tolist()
    assert_allclose(found.p, model.predict_proba(frame)[:, 1])
    counts = fitted("claims", loss="poisson", exposure="years")
    assert_allclose(counts.predict(lazy, exposure=lazy.years * 2).compute(scheduler="sync"), 2 * counts.predict(frame))


def test_a_model_says_what_it_predicts(frame, fitted):
    assert fitted("sold").description == f"P(sold = yes), {(frame.sold == 'yes').mean():.1%} of rows"
    assert fitted("price > 1").description == f"P(price > 1), {(frame.price > 1).mean():.1%} of rows"
    assert fitted("grade", loss="multinomial").description == "P(grade = each of 3 classes)"
    assert corefit.fit(frame[["a"]], frame.price, loss="quantile:0.9").description == "the 0.9 quantile of y"


def test_names_stay_text_in_a_notebook(frame):
    model = corefit.fit(frame[["a", "price"]].rename(columns={"a": "<b>a</b>"}), "price")
    assert "<b>a</b>" in repr(model)
    assert "&lt;b&gt;a" in model._repr_html_()
    assert "<b>" not in model._repr_html_()


def test_a_saved_or_pickled_model_predicts_the_same(frame, fitted, tmp_path):
    model = fitted("sold")
    model.save(tmp_path / "model.json")
    for copy in (corefit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(frame), model.predict_proba(frame))
