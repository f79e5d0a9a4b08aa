"""A saved file names levels and computes expressions by the rules of its version. No fixture is written again."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import corefit
from tests.oracle import Oracle
from tests.storage.fixtures.make_rules import OPTIONS, PAIRS, ROWS

pytestmark = pytest.mark.filterwarnings("ignore::corefit.CorefitWarning")
FIXTURES = Path(__file__).parent / "fixtures"
Y, STEPS = ROWS["y"].to_numpy(), np.arange(48)
# Version 1 names a code by its value, and sees every number as DOUBLE, in which the three shops are one.
FEATURES = {
    1: ("code=7", "code=3.1", "is_ours=true", "label=s0.0", "label=s1.0"),
    2: ("code=007", "code=7", "code=3.1", "code=3.10", "is_ours=false", "is_ours=true", "label=s0", "label=s1"),
}
PREDICTIONS = {1: STEPS % 4 // 2 * 2 + 0.5 + 8 / 3 + STEPS // 24 / 2, 2: Y}
VERSIONS = pytest.mark.parametrize("version", [1, 2])


def assert_rules(model, version):
    assert model.features == FEATURES[version]
    np.testing.assert_allclose(model.predict(ROWS), PREDICTIONS[version], atol=1e-3)


@VERSIONS
def test_a_model(version, tmp_path):
    assert json.loads((FIXTURES / f"rules-{version}.json").read_text())["version"] == version
    model = corefit.load(FIXTURES / f"rules-{version}.json")
    assert_rules(model, version)
    assert corefit.evaluate(model, ROWS).on_training_rows
    model.save(tmp_path / "again.json")
    assert_rules(corefit.load(tmp_path / "again.json"), version)


@VERSIONS
def test_a_coreset(version, tmp_path):
    corefit.load(FIXTURES / f"rules-{version}.parquet").save(tmp_path / "again.parquet")
    assert_rules(corefit.load(tmp_path / "again.parquet").fit(), version)


@VERSIONS
def test_a_stream(version, tmp_path):
    corefit.Stream.load(FIXTURES / f"rules-{version}.zip").update(ROWS).save(tmp_path / "again.zip")
    stream = corefit.Stream.load(tmp_path / "again.zip").update(ROWS)
    assert stream.count == 3 * len(ROWS)
    assert_rules(stream.coreset().fit(), version)


def test_a_model_of_version_2_keeps_its_proof_and_compares_codes_as_text():
    model = corefit.load(FIXTURES / "proved-2.json")
    X = np.array([[1.0, 0], [0, 1]] * 2)
    assert model.features == ("same=false", "same=true") and 0 <= model.gap_bound < 1e-6
    assert Oracle(X, PAIRS["y"].to_numpy(), "squared", alpha=1).gap(model) < 1e-7
    np.testing.assert_allclose(model.predict(PAIRS), X @ model.coef + model.intercept)


def built(rows, **options):
    return corefit.build(corefit.Table(rows, **options), "y", loss="squared", alpha=1e-6)


def test_new_files_have_the_rules_of_version_2():
    assert_rules(built(ROWS, **OPTIONS).fit(), 2)


@pytest.mark.parametrize("order", [1, -1])
def test_a_merge_with_version_1_names_levels_as_that_does(order):
    rows = pa.table({"code": ["007", "3.10", "3.1", "7"], "y": [5.0, 1, 2, 6]})
    with pytest.warns(corefit.CorefitWarning, match="reads the code '007' as '7'.*version 1"):
        merged = corefit.merge([FIXTURES / "codes-1.parquet", built(rows, categorical=["code"])][::order])
    assert merged.features == ("code=7", "code=3.1") and merged.X.sum(axis=0).tolist() == [26, 26]
    assert len(set(merged.fit().predict(rows).round(6))) == 2


def test_a_merge_of_versions_whose_expressions_agree():
    old = corefit.load(FIXTURES / "coreset-1.parquet")
    rows = pa.table({"distance": [9, 64], "line": ["A", "B"], "delay": [1, 40], "riders": [1, 1]})
    table = corefit.Table(rows, features=["root", "line"], derive={"root": "sqrt(distance)"}, missing="mean")
    options = {"weights": "riders", "alpha": 0.5, "class_weight": {True: 2}, "standardize": True}
    merged = corefit.merge([corefit.build(table, "delay > 15", **options), old])
    assert merged.X[:, 0].tolist()[:4] == [3, 8, 2, 9]


@pytest.mark.parametrize("order", [1, -1])
def test_a_merge_of_versions_whose_expressions_differ_is_refused(order):
    inputs = [FIXTURES / "rules-1.parquet", built(ROWS[:24], **OPTIONS)]
    with pytest.raises(corefit.CorefitError, match=r"version 1.*Build"):
        corefit.merge(inputs[::order])
