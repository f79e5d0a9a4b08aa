import io
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import corefit
from corefit import CorefitError, CorefitWarning, Stream, Table
from tests.coresets.stream.advantage import times_below_uniform
from tests.oracle import LOSSES, Oracle, table

pytestmark = pytest.mark.filterwarnings("ignore:.* rows are few for")


def assert_same(first, second):
    assert first.features == second.features
    assert not (sparse.csr_array(first.X) != sparse.csr_array(second.X)).nnz
    for name in ("indices", "weights", "y"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def trips(count, seed=0):
    """With an id, a column that starts empty, a late level, a late class and gaps."""
    random, late = np.random.default_rng(seed), np.arange(count) > count // 2
    distance = random.uniform(1, 90, count)
    return pd.DataFrame(
        {
            "ticket": [f"t{number}" for number in range(count)],
            "distance": np.where(random.random(count) < 0.02, np.nan, distance),
            "line": np.where(late & (random.random(count) < 0.3), "A", random.choice(["B", "C"], count)),
            "depot": np.where(np.arange(count) < 40, None, random.choice(["north", "south"], count)),
            "late": np.where((np.arange(count) > 900) & (distance + random.normal(0, 30, count) > 50), "yes", "no"),
        }
    )


@pytest.mark.parametrize("method", ["auto", "uniform", "sensitivity"])
def test_batching_asking_and_resuming_change_nothing(method, tmp_path):
    x, y = table("logistic", 9000)
    options = {"loss": "logistic", "size": 150, "seed": 1, "method": method, "standardize": True}
    whole = Stream(**options).update(x, y).coreset()
    stream = Stream(**options)
    cuts = [0, 1, 2, 2, *range(3, 100), 1199, 1200, 1201, 5000, 8999]
    for rows, labels in zip(np.split(np.asfortranarray(x), cuts), np.split(y, cuts), strict=True):
        stream.update(rows, labels)
        if len(labels) != 1:
            stream.save(tmp_path / "stream.zip")
            stream = Stream.load(tmp_path / "stream.zip")
        if len(labels) > 1:
            stream.coreset()
    assert_same(stream.coreset(), whole)
    np.testing.assert_array_equal(x[whole.indices], whole.X)
    assert len(whole) <= 150 and stream.count == 9000


@pytest.mark.filterwarnings("ignore::corefit.CorefitWarning")
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("target_as_array", [False, True])
def test_small_first_frames_are_judged_as_one_large_one_is(kind, target_as_array, tmp_path):
    rows = trips(4000)
    labels = rows.pop("late").to_numpy() if target_as_array else None
    whole = Stream(size=100, seed=0).update(rows, "late" if labels is None else labels).coreset()
    stream = Stream(size=100, seed=0)
    for start, stop in zip([0, 0, 3, 30, 50, 2500], [0, 3, 30, 50, 2500, 4000], strict=True):
        stream.update(kind(rows[start:stop]), "late" if labels is None else labels[start:stop])
        stream.save(tmp_path / "stream.zip")
        stream = Stream.load(tmp_path / "stream.zip")
    core = stream.coreset()
    assert_same(core, whole)
    assert core.features == ("distance", "line=A", "line=B", "line=C", "depot=(missing)", "depot=north", "depot=south")
    assert core.rows["distance"].to_pylist() == rows["distance"][core.indices].tolist()
    assert core.classes.tolist() == ["no", "yes"]


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_nears_the_optimum_of_all_rows(loss):
    x, y = table(loss, 4000, width=3)
    model = Stream(loss=loss, size=200, seed=0).update(x, y).coreset().fit()
    oracle = Oracle(x, y, loss)
    # A uniform sample of this size has a gap of about 1e-2.
    assert oracle.at(model) / oracle.at(corefit.fit(x, y, loss=loss, seed=0)) - 1 < 2e-3


@pytest.mark.parametrize(("order", "ratio"), [("shuffled", 1000), ("drifting", 50), ("by label", 10)])
def test_a_stream_is_far_better_than_a_uniform_sample(order, ratio):
    x, y = table("logistic", 30_000)
    key = {"shuffled": np.arange(len(y)), "drifting": x[:, 0], "by label": y}[order]
    x, y = x[np.argsort(key, kind="stable")], y[np.argsort(key, kind="stable")]
    cores = [Stream(alpha=0.5, size=400, seed=seed).update(x, y).coreset() for seed in range(3)]
    assert times_below_uniform(x, y, cores, 400) > ratio


def test_few_rows_are_kept_exactly_and_a_reused_buffer_is_safe():
    x, y = table("squared", 60)
    weights, buffer, stream = np.arange(60.0) % 3, np.empty((20, 5)), Stream()
    for start in (0, 20, 40):
        buffer[:] = x[start : start + 20]
        stream.update(buffer, y[start : start + 20], weights=weights[start : start + 20])
    core = stream.coreset()
    np.testing.assert_array_equal(core.X, x[weights > 0])
    np.testing.assert_array_equal(core.weights, weights[weights > 0])
    assert core.guarantee.startswith("Exact")


def test_a_failed_update_takes_nothing():
    x, y = table("logistic", 5000)
    stream = Stream(loss="logistic", size=100, seed=0).update(x[:1000], y[:1000])
    spoilt = np.vstack([x] * 14)
    spoilt[-1, 0] = np.inf
    for batch, message in [
        ((spoilt, np.tile(y, 14)), "row 70,000: inf"),
        ((x[:3], [0, 1, 2]), "takes two classes"),
        ((x[:3, :4], y[:3]), "4 columns, but 5"),
        ((x[:3], y[:2]), "2 values for 3 rows"),
        ((x[:0], y[:2]), "2 values for 0 rows"),
        ((x[:3],), "no target"),
    ]:
        with pytest.raises(CorefitError, match=message):
            stream.update(*batch)
    with pytest.raises(CorefitError, match="began with none for its offset"):
        stream.update(x, y, offset=y)
    unbroken = Stream(loss="logistic", size=100, seed=0).update(x, y)
    assert_same(stream.update(x[1000:], y[1000:]).coreset(), unbroken.coreset())


def test_a_bad_frame_is_refused_while_the_columns_are_still_being_judged():
    rows = trips(1000).dropna()
    stream = Stream().update(rows, "late")
    dirty = rows[:3].astype({"distance": str})
    dirty.iloc[1, 1] = "far"
    with pytest.raises(CorefitError, match="row 2: 'far' is not a number"):
        stream.update(dirty)
    with pytest.raises(CorefitError, match="no column 'line'"):
        stream.update(rows.drop(columns="line"))
    with pytest.raises(CorefitError, match="began with 'late' for its target"):
        stream.update(rows, "line")
    with pytest.raises(CorefitError, match="began with missing='drop'"):
        stream.update(Table(rows, missing="mean"))
    assert len(stream.coreset()) == stream.count == len(rows)


def test_frames_may_change_their_types(tmp_path):
    first = pd.DataFrame({"month": pd.Categorical([1, 2, 12]), "x": [1, 2, 3], "tags": [[1], [], [2]]})
    second = pd.DataFrame({"month": pd.Categorical([3, 2]), "x": [0.5, 4], "tags": [["a"], []]})
    Stream().update(Table(first, where="month < 12"), np.array([True, False, True])).save(tmp_path / "stream.zip")
    core = Stream.load(tmp_path / "stream.zip").update(second, [0, 1]).coreset()
    assert core.features == ("x", "month=1", "month=2", "month=3") and core.X[:, 0].tolist() == [1, 2, 0.5, 4]
    assert core.y.tolist() == [True, False, False, True] and core.indices.tolist() == [0, 1, 3, 4]


def test_empty_batches_are_ordinary(tmp_path):
    (tmp_path / "quiet.csv").write_text("x,y\n")
    rows = pd.DataFrame({"x": [1.0, 2, 4], "y": ["a", "b", "a"]})
    stream = Stream()
    for empty in (rows[:0], tmp_path / "quiet.csv", [], pd.DataFrame(), np.empty((0, 1))):
        stream.update(empty, "y")
    with pytest.raises(CorefitError, match="no rows"):
        stream.coreset()
    stream.update(rows, "y").update(rows[:0]).update(tmp_path / "quiet.csv").update(rows)
    assert stream.coreset().indices.tolist() == list(range(6))


def test_files_keep_their_names_and_positions_and_the_first_options(tmp_path):
    rows = trips(3000).dropna().reset_index(drop=True)
    days = {str(tmp_path / "1.csv"): rows[:1500], str(tmp_path / "2.parquet"): rows[1500:][rows.columns[::-1]]}
    first, second = days
    days[first].to_csv(first, index=False)
    days[second].to_parquet(second)
    options = {"features": ["line", "root"], "derive": {"root": "sqrt(distance)"}, "where": "distance > 10"}
    core = Stream(size=100, seed=0).update(Table(first, **options), "late").update(second).coreset()
    assert set(core.sources) == set(days)
    found = np.array([days[name]["distance"].iloc[at] for name, at in zip(core.sources, core.indices, strict=True)])
    np.testing.assert_allclose(core.X[:, 0], np.sqrt(found))
    assert found.min() > 10
    framed = Stream(size=100, seed=0).update(Table(rows[:700], **options), "late").update(rows[700:]).coreset()
    np.testing.assert_array_equal(framed.weights, core.weights)
    np.testing.assert_allclose(rows["distance"][framed.indices], found)


def test_a_late_label_changes_the_automatic_loss():
    x, y = table("multinomial", 6000, width=3)
    x, labels = x[np.argsort(y)], np.array(["c", "b", "a"])[np.sort(y)]
    stream, losses = Stream(size=200, seed=0), []
    for label in "cba":
        losses.append(stream.update(x[labels == label], labels[labels == label]).coreset().loss)
    core = stream.coreset()
    assert losses == ["logistic", "logistic", "multinomial"]
    for label in "abc":
        assert core.weights[core.y == label].sum() == pytest.approx((labels == label).sum(), rel=0.02)


@pytest.mark.parametrize("options", [{"class_weight": "balanced"}, {"class_weight": {1: 4}}, {"standardize": True}])
def test_what_depends_on_all_rows_follows_them(options):
    x, y = table("logistic", 8000, width=3)
    x, y = x[np.argsort(x[:, 0])], y[np.argsort(x[:, 0])]
    weights = {"balanced": len(y) / (2 * np.bincount(y))[y]}.get(str(options.get("class_weight")), 1 + 3 * y)
    truth = {"scales": x.std(axis=0)} if "standardize" in options else {"weights": weights}
    model = Stream(alpha=50, size=300, seed=0, **options).update(x, y).coreset().fit()
    oracle = Oracle(x, y, "logistic", alpha=50, **truth)
    assert oracle.at(model) / oracle.at(corefit.fit(x, y, alpha=50, seed=0, **options)) - 1 < 1e-3


def test_gaps_are_filled_with_the_mean_of_all_rows():
    x, y = table("squared", 4000, width=2)
    x[:, 0] += np.linspace(0, 5, 4000)
    x[::3, 0] = np.nan
    core = (
        Stream(size=100, seed=0).update(Table(x[:1000], missing="mean"), y[:1000]).update(x[1000:], y[1000:]).coreset()
    )
    np.testing.assert_allclose(core.X[:, 0], np.nan_to_num(x[core.indices, 0], nan=np.nanmean(x[:, 0])))


def test_a_weight_for_a_class_that_has_not_come_only_warns():
    stream = Stream(loss="multinomial", class_weight={"c": 2}).update(np.eye(2), ["a", "b"])
    with pytest.warns(CorefitWarning, match="names 'c'"):
        stream.coreset()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert stream.update(np.eye(2), ["c", "a"]).coreset().weights.tolist() == [1, 1, 2, 1]


def test_a_small_size_warns():
    with pytest.warns(CorefitWarning, match="50 rows are few for 6 parameters"):
        Stream(size=50).update(*table("squared", 200)).coreset()


def test_sparse_rows_stay_sparse_and_memory_stays_constant():
    x = sparse.random_array((20_000, 8), density=0.3, rng=0, format="csr")
    y, stream = x @ np.arange(8.0), Stream(size=100, method="calibrated", seed=0)
    for start in range(0, 20_000, 2500):
        stream.update(x[start : start + 2500], y[start : start + 2500])
        assert int(repr(stream).split("taken, ")[1].split()[0].replace(",", "")) <= 24 * 400
    core = stream.coreset()
    assert sparse.issparse(core.X) and (x[core.indices] != core.X).nnz == 0


def ridge_error(core, x, y, alpha):
    """The exact worst relative error of the objective over all θ: a generalised eigenvalue."""
    from scipy.linalg import eigvalsh

    def gram(x, y, weights):
        rows = np.column_stack([x, np.ones(len(y)), y])
        return (rows.T * weights) @ rows + np.diag([alpha] * x.shape[1] + [0, 0])

    return np.abs(eigvalsh(gram(core.X, core.y, core.weights), gram(x, y, 1.0)) - 1).max()


def test_merge_and_reduce_keeps_its_compounded_epsilon_in_few_levels():
    x, y = table("squared", 100_000, width=2)
    core = Stream(loss="squared", method="leverage", size=3000, seed=0).update(x, y).coreset()
    epsilon = float(core.guarantee.split("ε = ")[1].split()[0])
    levels = [float(each) for each in core.guarantee.split("errors, ")[1].split(", compound")[0].split(", ")]
    assert len(levels) == 4  # 4 chunks give the heights 0 to 2, and then comes the last reduction
    assert epsilon == pytest.approx(np.prod(np.add(levels, 1)) - 1, rel=0.01)
    assert ridge_error(core, x, y, 1.0) < min(epsilon, 0.2)


def test_caratheodory_stays_exact():
    x, y = table("squared", 30_000, width=3)
    core = Stream(loss="squared", method="caratheodory").update(x, y).coreset()
    assert len(core) <= 15 and ridge_error(core, x, y, 0.0) < 1e-9 and "Exact" in core.guarantee
    with pytest.raises(CorefitError, match="sets its own size"):
        Stream(method="caratheodory", size=5)


def test_nothing_is_claimed_when_the_objective_moves():
    x, y = table("squared", 20_000, width=2)
    core = Stream(loss="squared", method="leverage", size=1500, standardize=True).update(x, y).coreset()
    assert "No error is proved, since standardize" in core.guarantee


def test_the_shares_of_the_penalty_never_pass_the_whole():
    from corefit.coresets.stream.sketch import share

    assert 0.9 < sum(map(share, range(1, 100_000))) < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": len}, "needs all the rows"),
        ({"method": "leverage", "loss": "logistic"}, "for the squared loss"),
        ({"delta": 0.1}, "does not apply"),
    ],
)
def test_what_a_stream_cannot_do_is_refused_at_once(options, message):
    with pytest.raises(CorefitError, match=message):
        Stream(**options)


def test_build_reads_standard_input_in_one_pass(monkeypatch):
    rows = trips(3000).dropna().reset_index(drop=True)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows.to_csv(index=False).encode())))
    core = corefit.build("-", "late", size=200, seed=0)
    assert set(core.sources) == {"stdin"}
    assert_same(core, Stream(size=200, seed=0).update(rows, "late").coreset())


@pytest.mark.parametrize("as_file", [False, True])
def test_an_empty_first_batch_says_how_later_ones_are_read(as_file, tmp_path):
    rows = trips(1500).assign(riders=2)
    rows[:0].to_csv(tmp_path / "empty.csv", index=False)
    empty = Table(tmp_path / "empty.csv" if as_file else rows[:0], features=["distance"], where="distance > 50")
    Stream().update(empty, "late", weights="riders").save(tmp_path / "stream.zip")
    core = Stream.load(tmp_path / "stream.zip").update(rows).coreset()
    assert core.features == ("distance",) and core.weights.sum() == 2 * (rows["distance"] > 50).sum()


def test_a_later_table_keeps_the_filter(tmp_path):
    rows = trips(1500)
    rows.to_csv(tmp_path / "later.csv", index=False, sep="|")
    stream = Stream().update(Table(rows, where="distance > 50"), "late")
    assert stream.update(Table(tmp_path / "later.csv", sep="|")).count == 2 * (rows["distance"] > 50).sum()
    with pytest.raises(CorefitError, match="began with where='distance > 50'"):
        stream.update(Table(rows, where="distance < 50"))


def test_a_guessed_loss_is_warned_of():
    with pytest.warns(CorefitWarning, match="only 3 whole values"):
        Stream().update(np.arange(60.0)[:, None], np.arange(60) % 3).coreset()


def test_errors_that_compound_past_1_prove_nothing():
    x, y = table("squared", 20_000, width=2)
    guarantee = Stream(method="leverage", size=300, seed=0).update(x, y).coreset().guarantee
    assert "No error is proved, since theirs compound to" in guarantee


@pytest.mark.filterwarnings("error::corefit.CorefitWarning")
def test_a_few_dominant_weights_are_warned_of_even_after_a_checkpoint(tmp_path):
    random = np.random.default_rng(0)
    x, weights = random.standard_normal((6000, 2)), random.lognormal(size=6000)
    y = random.poisson(np.exp(x[:, 0] / 2))
    stream = corefit.Stream(loss="poisson", size=100, seed=0).update(x, y, weights=weights)
    assert len(stream.coreset()) == 100
    stream.update(x[:2], y[:2], weights=[1e12, 1e12]).save(tmp_path / "stream.zip")
    with pytest.warns(corefit.CorefitWarning, match="10 rows hold 100% of the stream's weight"):
        corefit.Stream.load(tmp_path / "stream.zip").coreset()


@pytest.mark.filterwarnings("ignore:10 rows hold")
def test_a_dominant_weight_keeps_later_rows_however_they_are_batched():
    random = np.random.default_rng(0)
    x, weights = random.standard_normal((12_000, 3)), np.ones(12_000)
    y = random.poisson(np.exp(x[:, 0] / 2)).astype(float)
    weights[[100, 11_000]], y[[100, 11_000]] = 1e12, [0, 1]
    whole, pieces = (Stream(loss="poisson", size=150, seed=0) for _ in range(2))
    whole.update(x, y, weights=weights)
    for rows in np.array_split(np.arange(len(y)), 7):
        pieces.update(x[rows], y[rows], weights=weights[rows])
    assert_same(whole.coreset(), pieces.coreset())
    assert corefit.evaluate(whole.coreset().fit(), x, y, weights=weights, prove=True).gap_bound < 1e-3
