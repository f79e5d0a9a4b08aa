"""`Coreset.select`, against the same search with statsmodels on all rows."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import corefit
from benchmarks.stepwise import decoyed, search_all_rows
from corefit import CorefitError, CorefitWarning

COLUMNS = ["a", "b", "decoy", "noise", "shop", "day"]


def made(rows):
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(rows, 4)), columns=COLUMNS[:4])
    frame["decoy"] += 2 * frame.a
    frame["shop"], frame["day"] = random.choice(list("wxyz"), rows), random.choice(list("mtf"), rows)
    z = 0.5 * frame.a + 0.08 * frame.b + 0.3 * (frame.shop == "w")
    noisy = z + random.logistic(size=rows)
    targets = {"logistic": noisy > 0, "squared": noisy, "poisson": random.poisson(np.exp(z))}
    return frame, targets | {"multinomial": np.digitize(noisy, [-1, 1])}


def by_statsmodels(frame, y, loss, criterion, direction):
    """Return each move, and its change in the criterion."""

    def value(columns):
        x = pd.get_dummies(frame[sorted(columns)].assign(one=1), drop_first=True).to_numpy(float)
        kind = {"logistic": sm.Logit, "poisson": sm.Poisson, "multinomial": sm.MNLogit}.get(loss)
        return getattr(sm.OLS(y, x).fit() if kind is None else kind(y * 1.0, x).fit(disp=0), criterion)

    current, steps = set(COLUMNS if direction == "backward" else ()), []
    while True:
        allowed = [name for name in COLUMNS if direction == "both" or (name in current) == (direction == "backward")]
        changes = {name: value(current ^ {name}) - value(current) for name in allowed}
        best = min(changes, key=changes.get, default=None)
        if best is None or changes[best] >= 0:
            return steps
        steps.append((best, changes[best]))
        current ^= {best}


@pytest.mark.parametrize(
    ("loss", "criterion", "direction"),
    [
        ("logistic", "bic", "both"),
        ("squared", "aic", "backward"),
        ("poisson", "bic", "forward"),
        ("multinomial", "bic", "backward"),
    ],
)
@pytest.mark.parametrize("tol", [1e-8, None])
def test_the_steps_are_those_of_all_rows(loss, criterion, direction, tol):
    frame, targets = made(8000)
    y = np.asarray(targets[loss])
    core = corefit.build(frame, y, loss=loss, tol=tol, seed=0)
    model = core.select(criterion, direction=direction, data=frame, target=y)
    *steps, last = model.selection["steps"]
    expected = by_statsmodels(frame, y, loss, criterion, direction)
    assert [step["column"] for step in steps] == [column for column, _ in expected] and last["action"] == "stop"
    for step, (_, change) in zip(steps, expected, strict=True):
        assert step["status"] != "undecided" and abs(step["change"] - change) <= step["error"] + 0.02
    assert model.alpha == 0 and corefit.evaluate(model, frame, y).gap <= 1e-6 and model.gap <= 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_weak_effects_among_decoys(seed):
    x, y = decoyed(100_000, seed)
    model = corefit.build(x, y, tol=1e-8, seed=seed).select(data=x, target=y)
    assert model.features == tuple(f"x{column}" for column in search_all_rows(x, y))


def test_a_close_step_is_undecided_and_a_decided_one_is_right():
    random = np.random.default_rng(0)
    x = random.normal(size=(30_000, 3))
    x, y = np.vstack([x, x[:, [0, 2, 1]]]), np.tile(x @ [1, 0.1, 0.1] + random.logistic(size=30_000) > 0, 2)
    core = corefit.build(x, y, tol=1e-8, seed=0)
    with pytest.warns(CorefitWarning, match="1 of 4 steps are undecided"):
        first, second, *_ = core.select().selection["steps"]
    assert (first["column"], first["status"], second["status"]) == ("x0", "decided", "undecided")
    assert {f"add {second['column']}", *second["rivals"]} == {"add x1", "add x2"}  # they are level on all rows


def test_a_coreset_without_a_gap_claims_little():
    x, y = decoyed(100_000, 0)
    with pytest.warns(CorefitWarning, match="built with tol"):
        steps = corefit.build(x, y, method="uniform", seed=0).select(features=["x0", "x1", "x2"]).selection["steps"]
    assert {step["status"] for step in steps} == {"undecided"}


def test_a_copy_of_a_column_is_dropped_and_nothing_may_be_chosen():
    frame, targets = made(900)
    with warnings.catch_warnings(action="error"):
        core = corefit.build(frame.assign(twin=frame.a, y=targets["squared"]), "y")
        assert len({"a", "twin"} & set(core.select(direction="backward").features)) == 1
        empty = core.select(features=["noise", "day"])
    assert empty.features == () and empty.predict(frame) == pytest.approx(np.full(900, targets["squared"].mean()))


def test_rows_that_lack_a_dropped_column_stay_out():
    frame, targets = made(5000)
    frame = frame.assign(y=targets["squared"], noise=frame.noise.where(frame.b < 1))
    with pytest.warns(CorefitWarning, match="left out for a missing value"):
        core = corefit.build(frame, "y", tol=1e-8, seed=0)
    model, whole = core.select(features=["a", "noise"], data=frame), frame.dropna()
    assert [*model.coef, model.intercept] == pytest.approx(np.polyfit(whole.a, whole.y, 1))


def test_a_start_and_an_end_are_two_parameters():
    random = np.random.default_rng(1)
    start, a = 1.7e9 + random.uniform(0, 3e7, 30_000), random.normal(size=30_000)
    x, y = np.column_stack([a, start, start + random.exponential(5, len(a))]), a + random.logistic(size=len(a)) > 0
    with warnings.catch_warnings(action="error"):
        core = corefit.build(x, y, tol=1e-8, seed=0)
        assert core.select(direction="backward", data=x, target=y).features == ("x0",)
        core.fit(alpha=0)


@pytest.mark.parametrize("seed", range(6))
def test_rare_levels_that_fit_a_samples_noise_are_not_decided(seed):
    random = np.random.default_rng(seed)
    shares = 0.85 ** np.arange(40)
    frame = pd.DataFrame({"g": random.choice(40, 30_000, p=shares / shares.sum()).astype(str)})
    frame["g"] = "level " + frame.g
    core = corefit.build(frame, random.poisson(0.3, len(frame)), loss="poisson", method="uniform", size=800, seed=seed)
    with warnings.catch_warnings(action="ignore"):
        first = core.select("aic").selection["steps"][0]
    assert first["status"] == "undecided"


def test_the_error_covers_rows_of_very_unequal_weight():
    frame, targets = made(8000)
    x, y, weights = frame[["a"]], np.asarray(targets["logistic"]), np.where(np.arange(8000) < 2, 1e5, 1)
    with warnings.catch_warnings(action="ignore"):
        step = corefit.build(x, y, weights=weights, tol=1e-8, seed=0).select().selection["steps"][0]
    design = sm.add_constant(x)
    null, full = (
        sm.GLM(y * 1.0, own, sm.families.Binomial(), freq_weights=weights).fit() for own in (design.const, design)
    )
    assert abs(step["change"] - (full.deviance - null.deviance + np.log(weights.sum()))) <= step["error"]


def test_rows_that_the_coreset_does_not_stand_for_are_refused():
    frame, targets = made(5000)
    y = np.asarray(targets["logistic"])
    with pytest.raises(CorefitError, match="still in the same order"):
        corefit.build(frame, y, tol=1e-8, seed=0).select(data=frame.sort_values("a"), target=y)
    with warnings.catch_warnings(action="ignore"), pytest.raises(CorefitError, match="add up to 500"):
        corefit.Coreset.of(frame, y, indices=np.arange(500), weights=np.ones(500)).select()


def test_the_chosen_features_can_be_fitted_again():
    frame, targets = made(900)
    core = corefit.build(frame, np.asarray(targets["squared"]))
    chosen = core.fit(features=["a", "shop"]).features
    assert core.fit(features=chosen, alpha=3).features == chosen


def test_mistakes_are_named():
    frame, targets = made(300)
    y = np.asarray(targets["logistic"])
    for built, options, message in [
        ({"loss": "hinge"}, {}, "need a likelihood"),
        ({"class_weight": "balanced"}, {}, "class weights are not counts"),
        ({}, {"criterion": "cp"}, "criterion"),
        ({}, {"direction": "up"}, "direction"),
        ({}, {"target": y}, "Give data= too"),
        ({}, {"data": frame}, "target was an array"),
        ({}, {"data": frame[1:], "target": y[1:]}, "not what this coreset stands for: it has 299 rows, not 300"),
    ]:
        with pytest.raises(CorefitError, match=message):
            corefit.build(frame, y, **built).select(**options)


def test_the_commands(tmp_path):
    frame, targets = made(8000)
    frame.assign(y=targets["logistic"]).to_csv(tmp_path / "rows.csv", index=False)

    def run(*words):
        command = [sys.executable, "-m", "corefit", *words, "--json"]
        return json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)

    assert run("build", "rows.csv", "--target", "y", "--tol", "1e-8", "-o", "core.parquet")["gap"] <= 1e-8
    fitted = run("fit", "core.parquet", "--features", "a,b", "--exclude", "b", "--penalty", "l1")
    assert (fitted["features"], fitted["penalty"]) == (["a"], "l1")
    chosen = run("select", "core.parquet", "--data", "rows.csv", "-o", "model.json")["selection"]
    expected = by_statsmodels(frame, targets["logistic"], "logistic", "bic", "both")
    assert [step["column"] for step in chosen["steps"][:-1]] == [column for column, _ in expected]
    assert corefit.load(tmp_path / "model.json").selection == chosen
