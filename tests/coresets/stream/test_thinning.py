"""A calibrated stream thins rows while its anchor holds, and keeps many while the optimum moves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import corefit
from corefit import Stream, plan
from corefit.coresets.stream.sketch import weighted_rows
from tests.coresets.stream.advantage import times_below_uniform
from tests.coresets.stream.test_stream import assert_same
from tests.oracle import LOSSES, Oracle, table

pytestmark = pytest.mark.filterwarnings("ignore:.* rows are few for")


def held(stream):
    return int(repr(stream).split("taken, ")[1].split()[0].replace(",", ""))


def gap(stream, x, y, loss, **options):
    oracle = Oracle(x, y, loss, **options)
    best = corefit.fit(x, y, loss=loss, seed=0, **options)
    return oracle.at(stream.coreset().fit()) / oracle.at(best) - 1


@pytest.mark.parametrize(
    ("loss", "form", "compiled"),
    [
        ("logistic", np.asfortranarray, True),
        ("multinomial", sparse.csr_array, False),
        ("quantile:0.8", np.float32, False),
    ],
)
def test_batching_and_resuming_change_nothing_through_thinning_and_drift(loss, form, compiled, tmp_path):
    x, y = table(loss, 30_000, width=4)
    order = np.append(np.arange(16_000), 16_000 + np.argsort(y[16_000:], kind="stable"))
    x, y, options = form(x[order]), y[order], {"loss": loss, "size": 60, "seed": 1, "alpha": [0.1, 10]}
    with plan.forced(compiled=compiled):
        stream, states = Stream(**options), set()
        for at, rows in enumerate(np.array_split(np.arange(len(y)), 13)):
            stream.update(x[rows], y[rows]).save(tmp_path / "stream.zip")
            stream = Stream.load(tmp_path / "stream.zip") if at % 3 else pickle.loads(pickle.dumps(stream))
            states.add((stream._record.sketch.thinning is not None, stream._record.sketch.has_moved))
            if at == 5:
                stream.coreset()
        assert_same(stream.coreset(), Stream(**options).update(x, y).coreset())
    assert {(True, False), (False, True)} <= states


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_is_thinned_and_nears_the_optimum(loss):
    x, y = table(loss, 20_000, width=3)
    stream = Stream(loss=loss, size=100, seed=0).update(x, y)
    assert stream._record.sketch.thinning is not None
    assert gap(stream, x, y, loss) < 2e-3  # a uniform sample of this size has about 2e-2


def test_a_long_stream_in_random_order_holds_few_rows_and_a_sorted_one_a_bounded_number():
    x, y = table("logistic", 150_000, width=3)
    for order, most, ratio in [(np.arange(len(y)), 24, 10_000), (np.argsort(y, kind="stable"), 32, 300)]:
        cores = []
        for seed in range(3):
            stream = Stream(alpha=0.5, size=200, seed=seed)
            for rows in np.array_split(order, 10):
                assert held(stream.update(x[rows], y[rows])) <= most * 4 * 200
            cores.append(stream.coreset())
        assert times_below_uniform(x, y, cores, 200) > ratio


def test_rare_new_levels_are_kept_while_the_rest_are_thinned():
    x, y = table("logistic", 25_000, width=2)
    rows = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "shop": np.where(np.arange(len(y)) % 2, "north", "south"), "y": y})
    rows.loc[[9000, 17_000], "shop"] = ["east", "west"]
    stream = Stream(size=150, seed=0).update(rows, "y")
    core = stream.coreset()
    assert not stream._record.sketch.has_moved and held(stream) < 10_000
    assert core.weights[np.isin(core.indices, [9000, 17_000])] == pytest.approx([1, 1], rel=0.05)
    assert corefit.evaluate(core.fit(), rows, "y").gap < 1e-4


@pytest.mark.parametrize("change", ["class", "level", "sign"])
def test_a_change_after_a_steady_start_is_followed(change):
    x, y = table("logistic", 24_000, width=2)
    is_late = np.arange(len(y)) > 14_000
    labels = np.where(is_late & (change == "sign"), 1 - y, y).astype(int).astype(str)
    labels = np.where(is_late & (change == "class") & (x[:, 0] > np.median(x[:, 0])), "c", np.char.add("is", labels))
    shop = np.where(is_late & (change == "level"), "west", np.where(np.arange(len(y)) % 2, "north", "south"))
    rows = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "shop": shop, "y": labels})
    stream = Stream(size=150, seed=0).update(rows[:14_000], "y")
    assert stream._record.sketch.thinning is not None
    assert stream.update(rows[14_000:])._record.sketch.has_moved
    assert corefit.evaluate(stream.coreset().fit(), rows, "y").gap < 1e-3


@pytest.mark.parametrize("value", [30, 1e3, 1e9])
def test_a_row_far_beyond_the_anchor_spoils_no_calibration(value):
    x, y = table("poisson", 20_000, width=2)
    x[15_000, 0] = value * x[:, 0].std()
    assert gap(Stream(loss="poisson", size=150, seed=0).update(x, y), x, y, "poisson") < 1e-3


def test_rows_of_a_rare_column_are_kept_though_the_anchor_is_sure_of_them():
    x, y = table("logistic", 40_000, width=2)
    rare = np.flatnonzero(y)[:: y.sum() // 12]
    x = np.column_stack([x, np.isin(np.arange(len(y)), rare) * 50.0])
    record = Stream(size=200, seed=0).update(x, y)._record
    assert set(rare) <= set(weighted_rows(record.sketch, record.plan).positions)


@pytest.mark.parametrize("method", ["auto", "uniform"])
def test_a_buffer_that_holds_whole_chunks_may_be_filled_again(method):
    x, y = table("squared", 12_800, width=2)
    weights = np.where(np.arange(len(y)) % 4, 0.0, 1.0) if method == "uniform" else np.ones(len(y))
    stream, buffer = Stream(size=100, seed=0, method=method), np.empty((3200, 2))
    for rows in np.split(np.arange(len(y)), 4):
        buffer[:] = x[rows]
        stream.update(buffer, y[rows], weights=weights[rows])
    buffer[:] = 0
    core = stream.coreset()
    np.testing.assert_array_equal(core.X, x[core.indices])
