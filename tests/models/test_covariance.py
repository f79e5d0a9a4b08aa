"""Standard errors against statsmodels on all rows, and the cases that have none."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import corefit
from benchmarks.tables import CASES, frame
from corefit import plan

ROWS = 60_000


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "age": random.normal(1000, 12, ROWS),
            "income": random.lognormal(0, 0.7, ROWS),
            "region": random.choice(["east", "north", "south", "west"], ROWS, p=[0.3, 0.55, 0.14, 0.01]),
            "years": random.uniform(0.1, 2, ROWS),
            "repeats": random.integers(1, 5, ROWS),
        }
    )
    z = 0.03 * (rows.age - 1000) + 0.2 * rows.income + 0.5 * (rows.region == "south") - 1
    return rows.assign(
        bought=random.random(ROWS) < 1 / (1 + np.exp(-z)),
        claims=random.poisson(rows.years * np.exp(z / 2)),
        spend=40 * z + 7 * random.standard_t(5, ROWS),
        saved=z + random.normal(0, 300, ROWS),
        plan=np.array(["a", "b", "c"])[(np.outer(z, [1, 0, -1]) + random.gumbel(size=(ROWS, 3))).argmax(axis=1)],
    )


def features(table, names=("age", "income", "region")):
    return corefit.Table(table, features=names)


def design(rows):
    """With the commonest level of each category left out."""
    text = rows.select_dtypes(exclude="number")
    dummies = pd.get_dummies(rows, prefix_sep="=").drop(columns=[f"{c}={text[c].mode()[0]}" for c in text])
    return dummies.astype(float).assign(**{"(intercept)": 1.0})


def assert_agrees(model, coefficients, errors, output=None, margin=0.01, distance=0.05):
    summary = model.summary()
    for name, error in errors.items():
        term = summary[name] if output is None else summary[name, output]
        assert term.standard_error == pytest.approx(error, rel=margin), name
        assert abs(term.coefficient - coefficients[name]) < distance * error, name


@pytest.fixture(scope="module")
def x(table):
    return design(table[["age", "income", "region"]])


@pytest.mark.parametrize("standardize", [False, True])
def test_logistic(table, x, standardize):
    truth = sm.Logit(table.bought.astype(float), x).fit(disp=0)
    model = corefit.fit(features(table), "bought", alpha=1e-3, tol=1e-9, standardize=standardize, seed=0)
    assert_agrees(model, truth.params, truth.bse)
    south = model.summary()["region=south"]
    assert (south.low, south.high) == pytest.approx(tuple(truth.conf_int().loc["region=south"]), rel=0.01)
    assert model.summary()["region=west"].p_value == pytest.approx(truth.pvalues["region=west"], rel=0.05)


def test_poisson_with_exposure(table, x):
    truth = sm.GLM(table.claims, x, sm.families.Poisson(), exposure=table.years).fit()
    model = corefit.fit(features(table), "claims", loss="poisson", exposure="years", alpha=0, tol=1e-9, seed=0)
    assert_agrees(model, truth.params, truth.bse)


@pytest.mark.parametrize("rows", [12, ROWS])
def test_squared_uses_the_residual_variance(table, rows):
    some = table[:rows]
    truth = sm.OLS(some.spend, design(some[["age", "income"]])).fit()
    model = corefit.fit(features(some, ["age", "income"]), "spend", alpha=0, seed=0)
    assert_agrees(model, truth.params, truth.bse, margin=1e-4)


def test_each_response_has_its_own_variance(table, x):
    model = corefit.fit(features(table), ["spend", "saved"], loss="squared", alpha=0, seed=0)
    for response in ("spend", "saved"):
        truth = sm.OLS(table[response], x).fit()
        assert_agrees(model, truth.params, truth.bse, response, margin=0.05)


def test_multinomial_against_the_commonest_class(table, x):
    order = list(table.plan.value_counts().index)
    truth = sm.MNLogit(table.plan.map(order.index), x).fit(disp=0)
    model = corefit.fit(features(table), "plan", alpha=1e-3, tol=1e-9, seed=0)
    assert model.summary().reference_class == order[0]
    for k, label in enumerate(order[1:]):
        assert_agrees(model, truth.params[k], truth.bse[k], label)


def test_huber(table, x):
    truth = sm.RLM(table.spend, x, sm.robust.norms.HuberT(1.0)).fit(update_scale=False)
    model = corefit.fit(features(table), "spend", loss=f"huber:{truth.scale}", alpha=0, tol=1e-9, seed=0)
    assert_agrees(model, truth.params, truth.bse, margin=0.05)


@pytest.mark.parametrize(("target", "family"), [("bought", sm.families.Binomial()), ("spend", sm.families.Gaussian())])
def test_a_weight_counts_as_repeated_rows(table, x, target, family):
    truth = sm.GLM(table[target].astype(float), x, family, freq_weights=table.repeats).fit()
    model = corefit.fit(features(table), target, weights="repeats", alpha=0, tol=1e-9, seed=0)
    assert_agrees(model, truth.params, truth.bse)


def test_without_an_intercept_each_level_stands_alone(table):
    truth = sm.OLS(table.spend, pd.get_dummies(table[["income", "region"]], prefix_sep="=").astype(float)).fit()
    model = corefit.fit(features(table, ["income", "region"]), "spend", alpha=0, fit_intercept=False, seed=0)
    assert_agrees(model, truth.params, truth.bse)
    assert len(model.summary().terms) == len(truth.params)


def test_a_strong_penalty_is_a_normal_prior(table):
    some, alpha = table[:200], 300.0
    x = design(some[["income"]]).to_numpy()
    inverse = np.linalg.inv(x.T @ x + np.diag([alpha, 0]))
    residuals = some.spend - x @ inverse @ x.T @ some.spend
    variance = residuals @ residuals / (len(x) - np.trace(inverse @ x.T @ x))
    model = corefit.fit(features(some, ["income"]), "spend", alpha=alpha)
    assert model.summary()["income"].standard_error == pytest.approx(np.sqrt(variance * inverse[0, 0]), rel=1e-6)


def test_numbers_alone_may_use_a_samples_curvature():
    random = np.random.default_rng(1)
    x = np.column_stack([random.standard_t(5, (150_000, 7)), random.random(150_000) < 0.3])
    y = random.random(len(x)) < 1 / (1 + np.exp(1 - x.sum(axis=1) / 3))
    truth = sm.Logit(y.astype(float), pd.DataFrame(x).add_prefix("x").assign(**{"(intercept)": 1.0})).fit(disp=0)
    assert_agrees(corefit.fit(x, y, alpha=1e-3, tol=1e-8, seed=0), truth.params, truth.bse, margin=0.05)


def test_a_rare_indicator_is_exact_as_a_category():
    random = np.random.default_rng(2)
    rows = pd.DataFrame(
        {"size": random.normal(size=150_000), "rare": np.where(random.random(150_000) < 0.002, "y", "n")}
    )
    y = random.random(len(rows)) < 1 / (1 + np.exp(1 - rows["size"] - (rows.rare == "y")))
    truth = sm.Logit(y.astype(float), design(rows)).fit(disp=0)
    assert_agrees(corefit.fit(rows, y, alpha=1e-3, tol=1e-9, seed=0), truth.params, truth.bse)


def test_a_coreset_gives_the_errors_of_all_rows(table, x):
    truth = sm.Logit(table.bought.astype(float), x).fit(disp=0)
    model = corefit.build(features(table), "bought", alpha=1e-3, seed=0).fit()
    assert_agrees(model, truth.params, truth.bse, margin=0.15, distance=1)
    assert "estimated from a coreset" in " ".join(model.summary().notes)


def test_a_level_with_a_few_sampled_rows_has_no_error(table):
    summary = corefit.build(features(table), "bought", method="uniform", size=400, seed=0).fit().summary()
    assert summary["region=west"].standard_error is None
    assert summary["region=east"].standard_error > 0


@pytest.mark.parametrize("alpha", [0, 1])
def test_only_what_the_data_determine_has_an_error(table, x, alpha):
    truth = sm.OLS(table.spend, x).fit()
    rows = table.assign(twice=2 * table.income, seven=7.0, zero=0.0)
    names = ["age", "income", "twice", "seven", "zero", "region"]
    summary = corefit.fit(features(rows, names), "spend", alpha=alpha, seed=0).summary()
    blank = {term.feature for term in summary if term.standard_error is None and not term.is_reference}
    assert blank == {"income", "twice", "seven", "zero", "(intercept)"}
    for name in ("age", "region=south"):
        assert summary[name].standard_error == pytest.approx(truth.bse[name], rel=0.01)
    assert "combination of others" in " ".join(summary.notes)


@pytest.mark.parametrize(
    ("target", "arguments", "reason"),
    [
        ("bought", {"loss": "hinge"}, "corner"),
        ("spend", {"loss": "quantile:0.9"}, "corner"),
        ("spend", {"loss": "lp:1.5"}, "corner"),
        ("bought", {"loss": "squared_hinge"}, "not a likelihood"),
        ("bought", {"penalty": "l1"}, "l1 penalty"),
        ("bought", {"class_weight": "balanced"}, "class weights"),
    ],
)
def test_no_errors_and_why(table, target, arguments, reason):
    summary = corefit.fit(features(table[:300]), target, tol=1e-3, seed=0, **arguments).summary()
    assert all(term.standard_error is None for term in summary)
    assert reason in " ".join(summary.notes)


def test_no_errors_without_a_stored_hessian():
    x = np.random.default_rng(0).normal(size=(40, 1200))
    summary = corefit.fit(x, x[:, 0] > 0, alpha=10, tol=1e-3).summary()
    assert summary["x0"].standard_error is None
    assert "up to 1,100 coefficients" in " ".join(summary.notes)


def test_no_errors_when_no_residual_is_left():
    x = np.random.default_rng(0).normal(size=(4, 3))
    assert all(term.standard_error is None for term in corefit.fit(x, x[:, 0] ** 2, loss="squared", alpha=0).summary())


@pytest.mark.skipif(not CASES["bank-full"].path.exists(), reason="the bank table is absent")
def test_bank_at_the_default_tolerance():
    rows, y = frame("bank-full")
    truth = sm.Logit(y.astype(float), design(rows)).fit(disp=0)
    model = corefit.fit(CASES["bank-full"].table, "y", alpha=0.5, seed=0)
    assert_agrees(model, truth.params, truth.bse, margin=0.05, distance=0.3)


@pytest.mark.parametrize("rows", [5, 30])
def test_least_squares_uses_students_t(table, rows, tmp_path):
    truth = sm.OLS(table.spend[:rows], design(table[["age", "income"]][:rows])).fit()
    corefit.fit(features(table[:rows], ["age", "income"]), "spend", alpha=0).save(tmp_path / "model.json")
    for term in corefit.load(tmp_path / "model.json").summary():
        expected = (*truth.conf_int().loc[term.feature], truth.pvalues[term.feature])
        assert (term.low, term.high, term.p_value) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_twins_that_differ_in_too_few_rows_for_a_sample(loss, seed):
    random = np.random.default_rng(0)
    x = random.standard_normal((100_000, 3))
    x[100:, 1] = x[100:, 0]
    y = x @ [0.3, 0.2, -0.4] + random.logistic(size=len(x))
    truth = (
        sm.OLS(y, sm.add_constant(x)).fit() if loss == "squared" else sm.Logit(y > 0, sm.add_constant(x)).fit(disp=0)
    )
    with plan.forced(route=plan.Route.SUBSAMPLED_HESSIAN):
        model = corefit.fit(x, y if loss == "squared" else y > 0, alpha=1e-6, seed=seed)
    assert [term.standard_error for term in model.summary()] == pytest.approx(truth.bse, rel=0.03)


@pytest.mark.parametrize("rows", [2000, ROWS])
@pytest.mark.parametrize(("target", "loss"), [("bought", "logistic"), ("claims", "poisson")])
@pytest.mark.parametrize("cause", ["flag", "region=west", "difference"])
def test_separation_is_named_with_its_columns(table, target, loss, cause, rows, tmp_path):
    some = table[:rows]
    apart = (some.region == "west") if cause == "region=west" else (some.repeats == 4)
    extra = {"flag": {"flag": apart * 1.0}, "difference": {"paid": some.income + apart}}.get(cause, {})
    some = some.assign(**extra, **{target: some[target] * ~apart})
    names, expected = ["age", "income", "region", *extra], ["income", "paid"] if cause == "difference" else [cause]
    with pytest.warns(corefit.CorefitWarning, match=f"separated: .* from {', '.join(map(repr, expected))}, which"):
        corefit.fit(features(some, names), target, loss=loss, alpha=0, seed=0).save(tmp_path / "model.json")
    summary = corefit.load(tmp_path / "model.json").summary()
    assert [term.feature for term in summary if term.standard_error is None and not term.is_reference] == expected
    assert "separated" in " ".join(summary.notes)
    others = some[~apart]
    family = sm.families.Poisson() if loss == "poisson" else sm.families.Binomial()
    truth = sm.GLM(others[target].astype(float), design(others[["age", "income", "region"]]), family).fit()
    assert summary["age"].standard_error == pytest.approx(truth.bse["age"], rel=0.03)
    assert abs(summary["age"].coefficient - truth.params["age"]) < 0.1 * truth.bse["age"]


def test_separation_spares_a_full_set_of_dummies():
    random = np.random.default_rng(0)
    y, flag = random.integers(0, 2, 8000), np.arange(8000) < 30
    x = np.column_stack([flag, np.eye(30)[np.arange(8000) % 30]])
    with pytest.warns(corefit.CorefitWarning, match="separated: .* from 'x0', which"):
        corefit.fit(x, y | flag, alpha=0, seed=0)


@pytest.mark.parametrize("seed", range(4))
def test_the_error_of_a_level_with_six_rows_is_taken_at_the_optimum(seed):
    random = np.random.default_rng(seed)
    x = np.column_stack([random.standard_normal((300_000, 3)), np.arange(300_000) < 6])
    y = x @ [1, -0.5, 0.3, 3] + random.logistic(size=len(x)) > 0
    y[:2] = False, True
    errors = [term.standard_error for term in corefit.fit(x, y, alpha=0, seed=0).summary()]
    assert errors == pytest.approx(sm.Logit(y, sm.add_constant(x)).fit(disp=0).bse, rel=0.03)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_complete_separation_is_named(loss):
    x = np.random.default_rng(0).normal(size=(200, 1))
    with pytest.warns(corefit.CorefitWarning, match="separated: .* from 'x0'"):
        corefit.fit(x, np.digitize(x[:, 0], [0] if loss == "logistic" else [-0.5, 0.5]), loss=loss, alpha=0)


@pytest.mark.parametrize("target", ["spend", "bought"])
def test_the_summary_names_what_the_penalty_has_moved(table, target, tmp_path):
    rows = table.assign(income=table.income / 1e4)
    corefit.fit(features(rows), target, seed=0).save(tmp_path / "model.json")
    summary = corefit.load(tmp_path / "model.json").summary()
    x, y = design(rows[["age", "income", "region"]]), rows[target].astype(float)
    free = (sm.OLS(y, x).fit() if target == "spend" else sm.Logit(y, x).fit(disp=0)).params.drop("(intercept)")
    moved = [name for name in free.index if abs(summary[name].coefficient - free[name]) > summary[name].standard_error]
    (note,) = [note for note in summary.notes if note.startswith("The penalty has moved 'income'")]
    assert [name for name in free.index if repr(name) in note] == moved
    assert "has moved" not in " ".join(corefit.fit(features(rows), target, standardize=True, seed=0).summary().notes)
