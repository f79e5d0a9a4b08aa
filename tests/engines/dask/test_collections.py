from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import corefit
from corefit import CorefitError, CorefitWarning, Table

pytestmark = pytest.mark.usefixtures("client")
SKEWED = (0, 3, 25_000, 0, 1, 14_000, 996, 0)


def partitioned(frame, sizes=SKEWED):
    edges = np.cumsum([0, *sizes])
    pieces = [dask.delayed(frame.iloc[start:stop].copy()) for start, stop in pairwise(edges)]
    return dd.from_delayed(pieces, meta=frame.iloc[:0])


def test_an_array_with_unaligned_roles_gives_the_coreset_of_its_rows(arrays, same):
    X, y, w = arrays
    data = da.from_array(X, chunks=(SKEWED, (2, 1)))
    found = corefit.build(data, da.from_array(y, chunks=9_999), weights=w, size=300, seed=1)
    same(found, corefit.build(X, y, weights=w, size=300, seed=1))
    np.testing.assert_array_equal(found.X, X[found.indices])


def test_unknown_chunk_sizes_are_counted(arrays, same):
    X, y, _ = arrays
    data, kept = da.from_array(X, chunks=(9_000, 3)), X[:, 2] > -1
    mask = data[:, 2] > -1
    found = corefit.build(data[mask], da.from_array(y, chunks=9_000)[mask], size=300, seed=2)
    same(found, corefit.build(X[kept], y[kept], size=300, seed=2))


def test_sparse_chunks(arrays, same):
    X, y, _ = arrays
    X = np.where(X > 0, X, 0)
    data = da.from_array(X, chunks=(15_000, 3)).map_blocks(sparse.csr_matrix)
    same(corefit.build(data, y, size=300, seed=0), corefit.build(sparse.csr_array(X), y, size=300, seed=0))


def test_an_array_whose_columns_are_named(arrays, same):
    options = {"names": ["a", "b", "c"], "where": "c < 1"}
    found = corefit.build(Table(da.from_array(arrays[0], chunks=(15_000, 3)), **options), "a > b / 9", size=300, seed=0)
    same(found, corefit.build(Table(arrays[0], **options), "a > b / 9", size=300, seed=0))


@pytest.mark.parametrize("target", ["column", "series", "numpy"])
def test_a_frame_with_empty_one_class_and_skewed_partitions(frame, same, target):
    data = partitioned(frame)
    given = {"column": "y", "series": dd.from_pandas(frame.y, npartitions=3), "numpy": frame.y.to_numpy()}[target]
    found = corefit.build(Table(data, exclude=["y"]), given, weights="w", size=400, seed=3)
    same(found, corefit.build(frame, "y", weights="w", size=400, seed=3))
    assert "rare" in found.rows["line"].to_pylist()
    assert found.rows["a"].to_pylist() == frame.a[found.indices].tolist()


def test_labels_that_look_like_numbers_stay_text(arrays):
    X, y, _ = arrays
    labels = da.from_array(np.where(y, "1", "0").astype(object), chunks=30_000)
    assert corefit.fit(da.from_array(X, chunks=(25_000, 3)), labels).classes.tolist() == ["0", "1"]


def test_a_column_that_is_empty_in_the_first_partitions_is_found(frame):
    rows = pd.concat([frame, frame], ignore_index=True)[["a", "y"]].assign(late=np.nan)
    rows.loc[75_000:, "late"] = np.random.default_rng(0).normal(size=5_000)
    assert len(corefit.fit(Table(dd.from_pandas(rows, npartitions=20), missing="mean"), "y").coef) == 2


def test_fit_evaluate_and_predict_agree_with_scikit_learn(arrays):
    X, y, w = arrays
    data, labels, weights = da.from_array(X, chunks=(SKEWED, 3)), da.from_array(y), da.from_array(w, chunks=7_000)
    model = corefit.fit(data, labels, weights=weights, alpha=0.5, tol=1e-10, seed=0)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, sample_weight=w)
    np.testing.assert_allclose(model.coef, peer.coef_[0], atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(data), peer.predict_proba(X), atol=1e-4)
    found = corefit.evaluate(model, data, labels, weights=weights, prove=True)
    assert found.metrics == pytest.approx(corefit.evaluate(model, X, y, weights=w).metrics)
    assert found.gap_bound < 1e-9


def test_a_path(arrays):
    X, y, _ = arrays
    options = {"alpha": [1.0, 300.0], "tol": 1e-9, "seed": 0}
    found = corefit.fit_path(da.from_array(X, chunks=(15_000, 3)), y, **options)
    for model, expected in zip(found, corefit.fit_path(X, y, **options), strict=True):
        np.testing.assert_allclose(model.coef, expected.coef, atol=1e-4)


def test_an_estimator(arrays):
    X, y, _ = arrays
    found = corefit.estimators.LogisticRegression(C=0.01).fit(da.from_array(X, chunks=(15_000, 3)), da.from_array(y))
    np.testing.assert_allclose(found.coef_, LogisticRegression(C=0.01, tol=1e-10).fit(X, y).coef_, atol=5e-3)


def test_the_same_rows_are_held_out(arrays):
    X, y, _ = arrays
    data = da.from_array(X, chunks=(15_000, 3))
    options = {"alpha": 2.0, "holdout": 0.2, "seed": 0}
    found, expected = corefit.fit(data, y, **options), corefit.fit(X, y, **options)
    assert found.holdout["rows"] == expected.holdout["rows"]
    np.testing.assert_allclose(found.coef, expected.coef, rtol=1e-6)


def test_targets_that_are_expressions(frame):
    data, targets = partitioned(frame, (2, 998)), ["a + b", "a - b"]
    model = corefit.fit(data, targets, loss="squared")
    np.testing.assert_allclose(model.coef, corefit.fit(frame[:1000], targets, loss="squared").coef, atol=1e-6)
    assert corefit.evaluate(model, data).metrics == pytest.approx(corefit.evaluate(model, frame[:1000]).metrics)


def test_lengths_must_match(arrays):
    X, y, _ = arrays
    with pytest.raises(CorefitError, match="target has 39,999 values for 40,000 rows"):
        corefit.build(da.from_array(X), da.from_array(y[1:]))


def test_wrong_chunk_sizes_are_refused(arrays):
    X, y, _ = arrays
    data = da.from_array(X, chunks=(20_000, 3)).map_blocks(lambda rows: rows[1:], dtype=float)
    with pytest.raises(CorefitError, match="19,999 rows where 20,000 are expected"):
        corefit.build(data, y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda frame: (da.ones(5), np.ones(5)), "two dimensions"),
        (lambda frame: (da.ones((0, 2)), np.ones(0)), "no rows"),
        (lambda frame: (partitioned(frame, (0, 0)), "y"), "no rows"),
        (lambda frame: (partitioned(frame, (9,)).a, "y"), "Dask Series"),
        (lambda frame: (partitioned(frame, (9,)), "z"), "no column 'z'"),
    ],
)
def test_unusable_collections(frame, make, message):
    with pytest.raises(CorefitError, match=message):
        corefit.build(*make(frame))


@pytest.mark.parametrize(("column", "value"), [("a", np.inf), ("w", -1.0)])
def test_the_first_bad_row_is_reported_as_on_one_machine(frame, column, value):
    rows = frame.copy()
    rows.loc[[30_123, 39_900], column] = value
    messages = []
    for data in (rows, partitioned(rows)):
        with pytest.raises(CorefitError, match="row 30,124") as caught:
            corefit.build(data, "y", weights="w")
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_skipped_rows_are_counted_and_keep_their_positions(frame, same):
    rows = frame.assign(a=frame.a.mask(frame.index % 100 == 0))
    with pytest.warns(CorefitWarning, match="400 of 40,000 rows"):
        same(corefit.build(partitioned(rows), "y", size=300, seed=0), corefit.build(rows, "y", size=300, seed=0))


def test_kept_columns_guides_and_given_samples_are_those_of_the_frame(frame, same):
    rows, chances = partitioned(frame), 1 / (1 + np.exp(frame.b - frame.a))
    for guide, lazy in [(chances, dd.from_pandas(chances, npartitions=3)), (LogisticRegression(),) * 2]:
        found = corefit.build(rows, "y", keep=["LINE"], guide=lazy, size=300, seed=1)
        same(found, corefit.build(frame, "y", keep=["line"], guide=guide, size=300, seed=1))
        assert found.rows["line"].to_pylist() == frame.line[found.indices].tolist()
    given = {"indices": range(0, len(frame), 50), "keep": "line", "calibrate": True, "seed": 0}
    same(corefit.Coreset.of(rows, "y", **given), corefit.Coreset.of(frame, "y", **given))
