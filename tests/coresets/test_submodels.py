"""`build(tol=…)`, and other models on its rows, against cvxpy and statsmodels on all rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import corefit
from benchmarks.reference import Objective, beta_of
from corefit import CorefitError, CorefitWarning
from tests.oracle import Oracle, table

pytestmark = pytest.mark.filterwarnings("error::corefit.CorefitWarning", "ignore:Solution may be inaccurate")
ROWS = 60_000


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    x = random.standard_t(5, (ROWS, 5))
    x[:, 1] += 0.7 * x[:, 0] + 100
    z = (x - x.mean(axis=0)) @ [0.5, -0.3, 0.2, 0.1, 0]
    noisy = z + random.logistic(size=ROWS)
    return x, {"logistic": noisy > 1, "squared": noisy, "poisson": random.poisson(np.exp(z / 2)) * 1.0}


def true_gap(x, y, loss, model, alpha=1.0):
    objective, beta = Objective(x, y, loss, alpha=alpha), beta_of(model.coef, model.intercept)
    return objective(beta) / objective.minimum(beta) - 1


@pytest.mark.parametrize("loss", ["logistic", "squared", "poisson"])
def test_a_checked_coreset_serves_smaller_models_and_standard_errors(rows, loss):
    x, y = rows[0], rows[1][loss]
    core = corefit.build(x, y, loss=loss, tol=1e-8, seed=0)
    assert len(core) <= 1000 and (core.weights > 0).all() and "second moments" in core.guarantee
    assert true_gap(x, y, loss, core.fit()) <= max(2 * core.gap, 1e-11) and core.gap <= 1e-8
    assert true_gap(np.delete(x, 2, axis=1), y, loss, core.fit(exclude=["x2"])) < 1e-6
    assert true_gap(x[:, 2:4], y, loss, core.fit(features=["x3", "X2"], alpha=50), alpha=50) < 1e-5
    family = {"logistic": sm.families.Binomial, "squared": sm.families.Gaussian, "poisson": sm.families.Poisson}[loss]
    errors = [term.standard_error for term in core.fit(alpha=0).summary()]
    assert errors == pytest.approx(sm.GLM(y * 1.0, sm.add_constant(x), family()).fit().bse, rel=0.01)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("multinomial", {}),
        ("squared_hinge", {"penalty": "l1", "alpha": 20.0}),
        ("huber:0.7", {"alpha": 0.0}),
        ("lp:3", {"penalty": "elasticnet:0.3"}),
    ],
)
def test_the_gap_is_true_for_other_smooth_objectives(loss, options):
    x, y = table(loss, 2500)
    core = corefit.build(x, y, loss=loss, **options, size=500, tol=1e-8, seed=0)
    assert max(core.gap, Oracle(x, y, loss, **options).gap(core.fit())) <= 1e-8


def test_a_coreset_that_misses_its_tol_warns_and_keeps_its_true_gap():
    x, y = table("absolute", 3000)
    with pytest.warns(CorefitWarning, match="short of tol=1e-12: .* Give a larger size"):
        core = corefit.build(x, y, loss="absolute", size=150, tol=1e-12, seed=0)
    assert core.gap == pytest.approx(Oracle(x, y, "absolute").gap(core.fit()), rel=0.1, abs=1e-9)


def test_the_gap_is_saved_and_belongs_to_one_fit(rows, tmp_path):
    x, y = rows[0], rows[1]["logistic"]
    core = corefit.build(x, y, tol=1e-8, seed=0)
    core.save(tmp_path / "core.parquet")
    loaded = corefit.load(tmp_path / "core.parquet")
    assert loaded.gap == loaded.fit().gap == core.gap
    others = [core.fit(alpha=2), core.fit(penalty="l1"), core.fit(exclude="x0")]
    others += [corefit.build(x, y, seed=0), corefit.merge([core])]
    assert [one.gap for one in others] == [None] * 5


def test_an_input_that_is_its_own_coreset_has_a_gap(rows):
    assert corefit.build(rows[0][:300], rows[1]["logistic"][:300], tol=1e-8).gap <= 1e-8


def test_another_penalty_reaches_its_own_optimum():
    x, y = table("logistic", 4000)
    model = corefit.build(x, y, size=600, tol=1e-8, seed=0).fit(penalty="l1", alpha=30)
    assert Oracle(x, y, "logistic", "l1", 30).gap(model) < 1e-6


@pytest.mark.parametrize("size", [None, 1000])
def test_merged_shards_of_different_alphas_still_serve_smaller_models(rows, size):
    x, y = rows[0], rows[1]["logistic"]
    shards = [corefit.build(x[at::3], y[at::3], alpha=10.0**at, tol=1e-8, seed=at) for at in range(3)]
    merged = corefit.merge(shards, size=size, seed=0)
    assert merged.alpha == 10 and "different alphas" in merged.guarantee
    assert true_gap(np.delete(x, 2, axis=1), y, "logistic", merged.fit(exclude=["x2"], alpha=1)) < 1e-6


@pytest.mark.parametrize("form", ["dense", "sparse", "libsvm"])
def test_a_smaller_model_of_a_matrix_takes_the_whole_matrix(rows, form, tmp_path):
    x, y = rows[0][:3000], rows[1]["logistic"][:3000]
    dump_svmlight_file(x, y, str(tmp_path / "rows.svm"))
    data = {"dense": (x, y), "sparse": (sparse.csr_array(x), y), "libsvm": (tmp_path / "rows.svm",)}[form]
    corefit.build(*data, tol=1e-8, seed=0).fit(features=["x0", "x3"]).save(tmp_path / "model.json")
    model = corefit.load(tmp_path / "model.json")
    assert model.decision_function(data[0]) == pytest.approx(x[:, [0, 3]] @ model.coef + model.intercept)
    expected = true_gap(x[:, [0, 3]], y, "logistic", model)
    assert corefit.evaluate(model, *data).gap == pytest.approx(expected, rel=0.05, abs=1e-11)
    with pytest.raises(CorefitError, match="has 2 columns, but 5 are expected"):
        model.predict(x[:, [0, 3]])


def test_a_smaller_model_of_a_table_needs_only_its_own_columns(rows):
    frame = pd.DataFrame(rows[0][:900, :3], columns=["a", "b", "c"]).assign(y=rows[1]["squared"][:900])
    frame["shop"], frame.loc[::7, "c"] = np.resize(["web", "app", "store"], 900), np.nan
    derive = {"half": "a / 2", "cube": "half ** 3", "root": "sqrt(b)"}
    data = corefit.Table(frame, derive=derive, features=["cube", "root", "c", "shop"], missing="mean")
    model = corefit.build(data, "y", standardize=True).fit(exclude=["root"], alpha=200)
    narrow = corefit.Table(frame, derive=derive, features=["cube", "c", "shop"], missing="mean")
    expected = corefit.fit(narrow, "y", standardize=True, alpha=200)
    assert model.predict(frame[["a", "c", "shop"]]) == pytest.approx(expected.predict(frame), abs=1e-8)


def test_mistakes_are_named():
    frame = pd.DataFrame({"age": [1.0, 2, 3, 5], "city": list("abab"), "y": [0.1, 0.3, 0.2, 0.9]})
    core = corefit.build(frame, "y", fit_intercept=False)
    for options, message in [
        ({"features": ["aeg"]}, "aeg.* only the features that it was built with"),
        ({"exclude": ["city=a"]}, "goes in or out whole, so name 'city'"),
        ({"features": []}, "nothing to fit"),
    ]:
        with pytest.raises(CorefitError, match=message):
            core.fit(**options)
    for data, options, message in [
        (frame, {"tol": 0}, "tol must be a positive"),
        (frame, {"tol": 1e-8, "method": "uniform"}, "tol does not apply to the method 'uniform'"),
        ("-", {"tol": 1e-8}, "a pipe is read once"),
    ]:
        with pytest.raises(CorefitError, match=message):
            corefit.build(data, "y", **options)
