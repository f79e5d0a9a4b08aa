"""Kept columns and segments, against pandas on the same rows."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import corefit
from corefit import CorefitError, CorefitWarning

KEEP = ["user", "region", "spend"]


def visits(count=20_000, seed=0):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.standard_normal((count, 2)), columns=["a", "b"])
    rows["plan"] = random.choice(["basic", "plus"], count)
    rows["user"] = [f"{number:05}" for number in random.integers(3000, size=count)]
    rows["region"] = random.choice(["east", "north", "west", None], count)
    rows["spend"] = random.uniform(0, 3, count).round(3)
    return rows.assign(y=rows.a - rows.b + random.logistic(size=count) > 1)


@pytest.fixture(scope="module")
def frame():
    return visits()


@pytest.fixture(scope="module")
def core(frame):
    return corefit.build(frame, "y", keep=KEEP, size=2000, seed=0)


def holds(core, frame, column):
    return core.rows[column].to_pylist() == [None if pd.isna(v) else v for v in frame[column].iloc[core.indices]]


def test_kept_columns_change_nothing_else_and_survive_a_file(core, frame, tmp_path):
    without = corefit.build(frame.drop(columns=KEEP), "y", size=2000, seed=0)
    assert core.features == without.features and np.array_equal(core.indices, without.indices)
    core.save(tmp_path / "core.parquet")
    assert all(holds(one, frame, name) for one in (core, corefit.load(tmp_path / "core.parquet")) for name in KEEP)
    np.testing.assert_allclose(core.fit().predict_proba(frame[["a", "b", "plan"]]), without.fit().predict_proba(frame))


@pytest.mark.parametrize("named", [{"features": ["a", "region"]}, {"categorical": ["region"]}])
def test_a_kept_column_is_a_feature_where_it_is_named(frame, named):
    core = corefit.build(corefit.Table(frame, **named), "y", keep=["REGION", "user", "spend"], seed=0)
    assert "region=north" in core.features and not any("user" in name or "spend" in name for name in core.features)
    assert holds(core, frame, "user") and "REGION" not in core.rows.column_names


@pytest.mark.parametrize("is_piped", [False, True])
def test_a_csv_keeps_its_ids_and_filters_by_its_own_decimal_mark(frame, tmp_path, monkeypatch, is_piped):
    frame.to_csv(path := tmp_path / "t.csv", index=False, sep=";", decimal=",")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    corefit.build("-" if is_piped else path, "y", keep=KEEP, seed=0).save(tmp_path / "core.parquet")
    core = corefit.load(tmp_path / "core.parquet")
    assert holds(core, frame, "user")
    rows = frame.iloc[core.indices]
    assert core.filter("spend > 1.5").indices.tolist() == rows.index[rows.spend > 1.5].tolist()
    user = rows.user.min()
    assert core.filter(f"user = '{user}'").indices.tolist() == rows.index[rows.user == user].tolist()


def test_a_merge_keeps_every_digit_of_an_id():
    shards = [visits(3000, seed).assign(user=np.arange(3000) + first) for seed, first in enumerate([0, 2**60, 9000])]
    for kinds in (["int32", "int64"], ["float64", "int64"]):
        cores = [
            corefit.build(s.astype({"user": k}), "y", keep=KEEP, seed=0) for s, k in zip(shards, kinds, strict=False)
        ]
        merged = corefit.merge(cores, size=500, seed=0)
        users = [int(user) for user in merged.rows["user"].to_pylist()]
        assert [user % 2**60 for user in users] == merged.indices.tolist() and max(users) > 2**60


def test_a_merge_drops_a_column_that_an_input_lacks(core):
    other = corefit.build(visits(5000, 1).drop(columns="region"), "y", keep=["user", "spend"], seed=0)
    with pytest.warns(CorefitWarning, match="drops the kept column 'region', which coreset 2 lacks"):
        merged = corefit.merge([core, other])
    assert "user" in merged.rows.column_names
    with pytest.raises(CorefitError, match="no column 'region'"):
        merged.filter("region = 'north'")


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("region = 'north'", "region == 'north'"),
        ("region IS NULL OR a > 1", "region.isna() or a > 1"),
        ("plan = 'plus' AND spend < 2", "plan == 'plus' and spend < 2"),
    ],
)
def test_a_segment_is_the_weighted_rows_that_meet_the_condition(core, frame, where, query):
    rows = frame.iloc[core.indices].assign(weight=core.weights).query(query)
    segment = core.filter(where)
    assert segment.indices.tolist() == rows.index.tolist() and segment.weights.tolist() == rows.weight.tolist()
    x = pd.get_dummies(rows[["a", "b", "plan"]], prefix_sep="=")
    peer = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-10).fit(x, rows.y, rows.weight)
    assert segment.features == tuple(x.columns)
    np.testing.assert_allclose(segment.fit().coef, peer.coef_[0], atol=1e-4)
    assert rows.weight.sum() == pytest.approx(len(frame.query(query)), rel=0.15)
    assert f"of about {round(rows.weight.sum()):,} rows" in repr(segment)


def test_a_segment_claims_nothing_that_it_cannot_know(core, frame, tmp_path):
    core.filter("region = 'north'").save(tmp_path / "north.parquet")
    other = corefit.build(visits(5000, 1), "y", keep=KEEP, seed=0)
    north = corefit.load(tmp_path / "north.parquet")
    assert "no longer calibrated" in north.guarantee
    reduced = corefit.merge([north, other], size=500, seed=0)
    again = corefit.merge([reduced, corefit.build(visits(5000, 2), "y", keep=KEEP, seed=0)])
    for one in (north, north.filter("a > 0"), corefit.merge([north, other]), reduced, again):
        assert one.guarantee.startswith("Nothing is proved") and "of about" in repr(one)
        model = one.fit()
        assert all(term.standard_error is None for term in model.summary().terms) and "about" in repr(model)
        check = corefit.evaluate(model, corefit.Table(frame, where="region = 'north'"))
        assert check.gap is None and "segment" in check.notes[0]
    weighted = corefit.build(frame, "y", weights="spend", keep=["user", "region"], seed=0)
    assert "of an unknown number of rows" in repr(weighted.filter("a > 0"))


def test_rows_of_a_segment_never_count_twice(core, frame):
    north, redrawn = core.filter("region = 'north'"), corefit.build(frame, "y", keep=KEEP, seed=1)
    for other in (core, redrawn, core.filter("a > 3"), redrawn.filter("region = 'north'")):
        with pytest.raises(CorefitError, match="count twice"):
            corefit.merge([north, other])


def test_a_segment_of_all_the_rows_is_the_build_with_that_filter(frame):
    settings = {"keep": KEEP, "size": len(frame), "class_weight": "balanced", "standardize": True}
    table = {"derive": {"size": "abs(a) + spend"}, "features": ["a", "b", "plan"]}
    segment = corefit.build(corefit.Table(frame, **table), "y", **settings).filter("size > 2")
    built = corefit.build(corefit.Table(frame, **table, where="size > 2"), "y", **settings)
    assert segment.guarantee == built.guarantee and len(segment) == (frame.a.abs() + frame.spend > 2).sum()
    np.testing.assert_allclose(segment.weights, built.weights)
    assert corefit.evaluate(segment.fit(), frame).gap < 1e-9


def test_a_segment_keeps_its_loss_and_its_positive_class():
    x = np.random.default_rng(0).standard_normal((3000, 2))
    few = corefit.build(x, np.where(x[:, 0] > 0, x[:, 1], 1.0), seed=0).filter("x0 <= 0")
    assert few.loss == "squared" and few.fit().intercept == pytest.approx(1)
    single = corefit.build(pd.DataFrame({"x": x[:, 0], "y": np.where(x[:, 1] > 0, "yes", "no")}), "y").filter(
        "y = 'no'"
    )
    assert set(single.y) == {"no"}
    with pytest.raises(CorefitError, match="only one class"):
        single.fit()


def test_mistakes(core, frame):
    x, y = frame[["a", "b"]].to_numpy(), frame.spend.to_numpy()
    for call, message in [
        (lambda: corefit.build(frame, "y", keep=["usr"]), "Did you mean 'user'"),
        (lambda: corefit.build(frame, "y", keep=[3]), "names of the input's own columns"),
        (lambda: corefit.build(corefit.Table(frame, derive={"c": "a * b"}), "y", keep="c"), "is derived"),
        (lambda: corefit.build(sparse.csr_array(x), y, keep="x0"), "no named columns"),
        (lambda: corefit.build(sparse.csr_array(x), y).filter("x0 > 0"), "no named columns"),
        (lambda: corefit.build(x, y, method="caratheodory").filter("x0 > 0"), "no sample"),
        (lambda: core.filter("regio = 'north'"), "Did you mean 'region'"),
        (lambda: core.filter("region = 'south'"), "None of the coreset's 2,000 rows"),
        (lambda: core.filter("a + 1"), "true or false"),
        (lambda: core.filter(core.weights > 1), "SQL condition"),
    ]:
        with pytest.raises(CorefitError, match=message):
            call()
