"""Guides and arrays of scores: each row's chance against the formula, and the sums that the weights give."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import corefit
from corefit import CorefitError

ROWS = 20_000
RANDOM = np.random.default_rng(0)
X, WEIGHTS, YEARS = RANDOM.standard_normal((ROWS, 3)), RANDOM.uniform(0.5, 2, ROWS), RANDOM.uniform(0.1, 3, ROWS)
Z = 2 * X[:, 0] - X[:, 1] - 2


def case(loss):
    """Return a target, its true expectation, and the score that the manual gives for that prediction."""
    random = np.random.default_rng(1)
    if loss == "logistic":
        y = random.random(ROWS) < (p := expit(Z))
        return y, p, np.sqrt((p - y) ** 2 + p * (1 - p) / 4)
    if loss == "multinomial":
        members = random.multinomial(1, p := softmax(2 * X, axis=1))
        return members.argmax(axis=1), p, np.sqrt(((p - members) ** 2 + p * (1 - p) / 4).sum(axis=1))
    if loss == "poisson":
        y = random.poisson(p := YEARS * np.exp(Z / 2))
        return y, p, np.sqrt((p - y) ** 2 + p / 4)
    y = Z + random.laplace(size=ROWS)
    slopes = Z - y if loss == "squared" else np.where(y > Z, 0.9, 0.1)
    return y, Z, np.sqrt(slopes**2 + np.mean(slopes**2) / 4)


def chance_errors(core, scores):
    """Return how far each sampled row's chance is from a constant times its score, mixed with a tenth uniform."""
    expected = (0.9 * scores / scores.mean() + 0.1)[core.indices] * WEIGHTS[core.indices]
    ratios = WEIGHTS[core.indices] / core.weights / expected
    return np.abs(ratios / np.median(ratios) - 1)


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson", "squared", "quantile:0.9"])
def test_chances_follow_the_formula(loss):
    y, predictions, scores = case(loss)
    core = corefit.build(X, y, loss=loss, weights=WEIGHTS, guide=predictions, size=300, seed=0)
    assert (len(core), core.method) == (300, "guided") and chance_errors(core, scores).max() < 0.04


@pytest.mark.parametrize(
    ("loss", "estimator"),
    [
        ("logistic", LogisticRegression()),
        ("logistic", make_pipeline(StandardScaler(), LogisticRegression())),
        ("multinomial", LogisticRegression()),
        ("poisson", PoissonRegressor(alpha=0)),
        ("squared", LinearRegression()),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_an_estimator_of_the_true_family_comes_near_the_true_scores(loss, estimator, form):
    y, _, scores = case(loss)
    more = {"poisson": {"exposure": YEARS}, "squared": {"offset": YEARS}}.get(loss, {})
    y = y + YEARS if loss == "squared" else y
    core = corefit.build(form(X), y, loss=loss, weights=WEIGHTS, guide=estimator, size=300, seed=0, **more)
    assert np.quantile(chance_errors(core, scores), 0.9) < 0.15 and not hasattr(estimator, "coef_")


def test_sums_are_unbiased_under_a_wrong_guide_and_quieter_under_a_right_one():
    (y, p, _), seeds = case("logistic"), range(150)
    x, y, p = X[:3000], y[:3000], p[:3000]
    terms = np.column_stack([np.ones(3000), y, (p - y) * x[:, 0]])

    def errors(**how):
        cores = (corefit.build(x, y, size=200, seed=seed, **how) for seed in seeds)
        return np.array([core.weights @ terms[core.indices] for core in cores]) - terms.sum(axis=0)

    right, wrong, uniform = errors(guide=p), errors(guide=1 - p), errors(method="uniform")
    for found in (right, wrong):
        assert (np.abs(found.mean(axis=0)) < 3.5 * found.std(axis=0) / np.sqrt(len(seeds))).all()
    assert right[:, 2].var() < uniform[:, 2].var() / 1.5


def test_every_form_of_predictions_gives_the_same_rows(tmp_path):
    y, p, _ = case("logistic")
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=np.where(y, "yes", "no"))
    frame.loc[::7, "a"], p = np.nan, np.where(np.arange(ROWS) % 7, p, np.nan)
    frame.assign(**{"p hat": p}).to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")

    def built(data, guide, **more):
        with pytest.warns(corefit.CorefitWarning, match="left out"):
            return corefit.build(corefit.Table(data, where="b < 1"), "y", guide=guide, size=400, seed=0, **more)

    expected = built(frame, p)
    for core in [
        built(tmp_path / "t.csv", "p hat"),
        built(frame.assign(z=Z), "1 / (1 + exp(-z))"),
        built(frame.assign(no=1 - p, yes=p), ["no", "yes"]),
        built(frame, np.column_stack([1 - p, p]), positive="no"),
        built(frame, pd.Series(1 - p), positive="no", engine="threads:1"),
    ]:
        assert core.features == ("a", "b", "c") and np.array_equal(core.indices, expected.indices)
        core.save(tmp_path / "core.parquet")
        model = corefit.load(tmp_path / "core.parquet").fit()
        assert model.predict(frame.dropna()).tolist() == expected.fit().predict(frame.dropna()).tolist()


def test_a_seed_repeats_a_random_estimator_and_a_rare_class_reaches_it():
    y = np.append(case("multinomial")[0][1:], 3)
    forest = RandomForestClassifier(3, max_depth=4)
    one, other = (corefit.build(sparse.csr_array(X), y, loss="multinomial", guide=forest, seed=3) for _ in range(2))
    assert np.array_equal(one.indices, other.indices) and forest.random_state is None


def test_an_array_of_scores_goes_with_its_rows_across_files(tmp_path):
    scores, frame = 1 + X[:, 2] ** 2, pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Z, w=WEIGHTS)
    frame[:7000].to_csv(tmp_path / "0.csv", index=False)
    frame[7000:].to_csv(tmp_path / "1.csv", index=False)
    table = corefit.Table(tmp_path / "*.csv", where="a > 0")
    core = corefit.build(table, "y", weights="w", method=np.where(X[:, 0] > 0, scores, np.nan), size=300, seed=0)
    products = core.weights * (1 + core.X[:, 2] ** 2)
    assert len(set(core.sources)) == 2 and np.ptp(products) < 1e-9 * products[0]
    assert core.weights.sum() == pytest.approx(WEIGHTS[X[:, 0] > 0].sum(), rel=0.2)
    model = corefit.fit(X, case("logistic")[0], method=scores, seed=0)
    assert model.method == "custom" and model.gap < 1e-6


def test_mistakes():
    y, p, _ = case("logistic")
    for arguments, message in [
        ({"guide": Z}, "give probabilities"),
        ({"guide": p[1:]}, "19,999 values for 20,000 rows"),
        ({"guide": np.where(np.arange(ROWS) == 19_000, np.nan, p)}, "nan for the row at index 19,000"),
        ({"guide": X}, "3 columns of predictions"),
        ({"guide": p, "loss": "multinomial"}, "one for each of the 2 classes"),
        ({"guide": Z, "loss": "poisson"}, "not its logarithm"),
        ({"guide": LinearSVC()}, "no predict_proba"),
        ({"guide": LogisticRegression(), "loss": "squared"}, "does not predict numbers"),
        ({"guide": LogisticRegression}, "the class LogisticRegression"),
        ({"guide": expit}, "an estimator with fit and predict"),
        ({"guide": p, "method": "uniform"}, "Leave out method"),
        ({"guide": p, "epsilon": 0.1}, "does not apply"),
        ({"method": np.where(y, 1, 0)}, "finite and positive"),
        ({"method": np.ones(5)}, "5 values for 20,000 rows"),
        ({"method": np.ones((ROWS, 2))}, "one score for each row"),
    ]:
        with pytest.raises(CorefitError, match=message):
            corefit.build(X, y, **arguments)
    with pytest.raises(CorefitError, match="all the rows at once"):
        corefit.Stream(method=p)
