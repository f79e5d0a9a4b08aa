"""X and y that are cut from one lazy frame are paired with their own rows, or refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import corefit
from corefit import CorefitError
from corefit.engines.dask.pairing import paired
from corefit.estimators import Ridge

pytestmark = [pytest.mark.usefixtures("client"), pytest.mark.filterwarnings("ignore:Column .x0. alone")]
FEATURES = [f"x{column}" for column in range(6)]
KEYS = pd.DataFrame({"k": np.arange(300)})
STEPS = {
    "hash join": lambda rows: rows.merge(dd.from_pandas(KEYS, npartitions=4), on="k", broadcast=False),
    "broadcast join": lambda rows: rows.merge(dd.from_pandas(KEYS, npartitions=2), on="k", broadcast=True),
    "sort with ties": lambda rows: rows.sort_values("k"),
    "grouping": lambda rows: rows.groupby("k").mean(),
    "grouping, cut again": lambda rows: rows.groupby("k").first().repartition(npartitions=3),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Dask joins more of these files into a partition the fewer columns it reads."""
    folder, random = tmp_path_factory.mktemp("pairing"), np.random.default_rng(0)
    for part in range(6):
        rows = pd.DataFrame(random.normal(size=(200, 6)), columns=FEATURES)
        rows.assign(y=3 * rows.x0, k=random.integers(0, 300, 200)).to_parquet(folder / f"{part}.parquet")
    return dd.read_parquet(folder)


@pytest.mark.parametrize("step", STEPS)
def test_columns_of_one_lazy_frame_keep_their_rows(stored, step):
    rows = STEPS[step](stored)
    core = corefit.build(rows[FEATURES], rows.y, loss="squared", method="uniform", size=100, seed=0)
    np.testing.assert_allclose(core.y, 3 * core.X[:, 0])


def test_estimators_fit_and_score_the_right_pairs(stored):
    rows = STEPS["broadcast join"](stored)
    model = Ridge(1e-9).fit(rows[FEATURES], rows.y, sample_weight=rows.k + 1)
    assert model.coef_[0] == pytest.approx(3) and model.score(rows[FEATURES], rows.y) == pytest.approx(1)


def test_groups_keep_their_rows(stored):
    rows = STEPS["broadcast join"](stored)
    model = corefit.fit(stored[[*FEATURES, "y"]].compute(), "y")
    groups = corefit.evaluate(model, rows, by=rows.y > 0).groups
    assert groups["true"]["actual"] > 2 and groups["false"]["actual"] < -2


@pytest.mark.parametrize("step", STEPS)
def test_values_that_were_computed_apart_are_refused(stored, step):
    rows = STEPS[step](stored)
    for X, y in [(rows[FEATURES].to_dask_array(), rows.y.to_dask_array()), (rows[FEATURES], np.zeros(1200))]:
        with pytest.raises(CorefitError, match=r"persist\(\) on the whole DataFrame"):
            corefit.fit(X, y)


def test_a_shuffle_of_the_users_own_is_refused(stored):
    rows = stored.map_partitions(lambda part: part.sample(frac=1))
    for X, y in [(rows[FEATURES], rows.y), (rows[FEATURES].to_dask_array(), rows.y.to_dask_array())]:
        with pytest.raises(CorefitError, match=r"differ each time.*persist"):
            corefit.fit(X, y)


def test_arrays_that_share_a_shuffle_keep_their_rows(stored):
    columns = [*FEATURES, "y"]
    rows = stored.groupby("k")[columns].apply(lambda group: 2 * group, meta=dict.fromkeys(columns, float))
    model = corefit.fit(rows[FEATURES].to_dask_array(), rows.y.to_dask_array(), alpha=1e-9)
    assert model.coef[0] == pytest.approx(3)


def test_a_column_that_an_earlier_step_needs_is_not_dropped(stored):
    table = corefit.Table(stored.nlargest(100, "k"), features=["x0"])
    assert corefit.fit(table, "y", alpha=1e-9).coef[0] == pytest.approx(3)


def test_persisted_arrays_are_read(stored):
    X, y = stored[FEATURES].to_dask_array().persist(), stored.y.to_dask_array().persist()
    assert corefit.fit(X, y, alpha=1e-9).coef[0] == pytest.approx(3)


def test_columns_that_were_persisted_apart_are_right_or_refused(stored):
    try:
        assert corefit.fit(stored[FEATURES].persist(), stored.y.persist(), alpha=1e-9).coef[0] == pytest.approx(3)
    except CorefitError as error:
        assert "persist() on the whole DataFrame" in str(error)


def test_the_remedy_works(stored):
    rows = STEPS["broadcast join"](stored).persist()
    model = Ridge(1e-9).fit(rows[FEATURES].to_dask_array(), rows.y.compute().to_numpy())
    assert model.coef_[0] == pytest.approx(3)


def test_steps_that_keep_the_order_stay_lazy(stored):
    rows = stored[stored.k > 5].repartition(npartitions=2)
    X, y = rows[FEATURES] - rows[FEATURES].mean(), rows.y
    assert all(one is other for one, other in zip(paired(X, y), (X, y), strict=True))


OFFSETS = {
    "its own column": lambda stored: stored.y,
    "a NumPy array": lambda stored: stored.y.compute().to_numpy(),
    "a Series that is cut otherwise": lambda stored: dd.from_pandas(stored.y.compute(), npartitions=5, sort=False),
    "an array of unknown length": lambda stored: stored.y.to_dask_array(),
}


@pytest.mark.parametrize("offset", OFFSETS)
def test_lazy_predictions_meet_their_offsets_by_position(stored, offset):
    frame = stored.compute()
    model = corefit.fit(frame[FEATURES], frame.y, offset=np.zeros(len(frame)), alpha=1e-9)
    for rows in (stored, stored[FEATURES], stored[FEATURES].to_dask_array()):
        predicted = model.predict(rows, offset=OFFSETS[offset](stored)).compute()
        np.testing.assert_allclose(predicted, 2 * frame.y, atol=1e-6)
    with pytest.raises(CorefitError, match=r"offset has 1,200 values for \d+ rows"):
        model.predict(stored[stored.k < 100], offset=OFFSETS[offset](stored))
