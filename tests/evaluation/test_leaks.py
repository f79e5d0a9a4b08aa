import warnings

import numpy as np
import pandas as pd
import pytest

import corefit
from benchmarks.tables import CASES
from corefit.coresets.survey import survey
from corefit.design.problem import Settings
from corefit.engines.dataset import Scanner
from corefit.engines.threads import Threads
from corefit.evaluation.leaks import warn_of_leaks
from corefit.io.roles import Roles

ROWS = 20_000


def leaks(data, target, loss="auto"):
    engine = Threads(1)
    context = survey(Scanner(engine.open(data, Roles(target)), engine), Settings.checked(loss, "l2", 1.0), 0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_leaks(context.problem, context.pilot)
    return [str(warning.message) for warning in caught if warning.category is corefit.CorefitWarning]


def table(kind):
    """A target, a strong but honest predictor of it as numbers and as levels, and the loss."""
    random = np.random.default_rng(0)
    strong, noise = random.standard_normal((2, ROWS))
    signal = 3 * strong + noise  # R² = 0.9
    y = {
        "binary": signal > 0,
        "rare": signal + noise > 10,
        "classes": np.digitize(signal, [-3, 0, 3]),
        "number": signal,
    }
    frame = pd.DataFrame({"strong": strong, "band": np.digitize(strong, [-1, 0, 1]).astype(str), "flat": 1.0})
    frame["band"] = "level " + frame.band
    return frame.assign(y=y[kind]), "multinomial" if kind == "classes" else "auto"


@pytest.mark.parametrize("kind", ["binary", "rare", "classes", "number"])
def test_a_leak_is_named_and_a_strong_predictor_is_not(kind):
    frame, loss = table(kind)
    assert leaks(frame, "y", loss) == []
    y, jitter = frame.y.astype(float), np.random.default_rng(1).random(ROWS)
    numbers = np.exp(-y - jitter / 10)
    levels = "state " + (np.floor(2 * y)).astype(str)
    for column in (numbers, levels):
        (message,) = leaks(frame.assign(after=column), "y", loss)
        assert message.startswith("Column 'after' alone predicts the target")


def test_a_few_exceptions_do_not_hide_a_leak():
    frame, _ = table("binary")
    assert leaks(frame.assign(after=frame.y ^ (frame.index % 1000 == 0)), "y")


def test_a_few_rows_prove_nothing():
    assert leaks(pd.DataFrame({"x": np.arange(12) / 2, "y": np.arange(12) > 5}), "y") == []


@pytest.mark.parametrize("name", ["bank-full", "adult", "mammography", "CASP"])
def test_real_tables_are_quiet(name):
    case = CASES[name]
    if not case.path.exists():
        pytest.skip(f"{case.path.name} is absent")
    assert leaks(case.table, case.target, case.loss) == []
