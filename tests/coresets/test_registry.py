"""A method that is added to the registry works in every place that takes one, or is refused there by name."""

import numpy as np
import pytest

import corefit
from corefit.coresets.method import Method, Outcome, Sampler, Selection
from corefit.coresets.registry import METHODS
from corefit.coresets.sampling import Gather
from corefit.design.batch import RawBatch
from corefit.report import write_report


def evenly_spaced(rows, size):
    kept = rows.take(np.linspace(0, len(rows) - 1, size).astype(int))
    return kept.weighted(np.full(size, (len(rows) if rows.weights is None else rows.weights.sum()) / size))


def spaced(job):
    return Outcome(evenly_spaced(RawBatch.concat(job.rows.run(Gather())), job.size), "Nothing is proved.")


class AtOnce(Method):
    name = "at_once"

    def select(self, context, request):
        return Selection(evenly_spaced(context.gather().batch, request.size), self.name, "Nothing is proved.")


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(METHODS, "spaced", Sampler("spaced", spaced))
    monkeypatch.setitem(METHODS, "at_once", AtOnce())


def rows(seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((3000, 2))
    return X, X @ [1.0, 2.0] + random.standard_normal(3000)


def shards(method):
    return [corefit.build(*rows(seed), method=method, size=100) for seed in (0, 1)]


def test_a_sampler_chooses_the_rows_of_builds_streams_and_merges():
    streamed = corefit.Stream(method="spaced", size=50).update(*rows(0)).update(*rows(1)).coreset()
    for core, size, total in (
        (shards("spaced")[0], 100, 3000),
        (streamed, 50, 6000),
        (corefit.merge(shards("spaced"), size=50), 50, 6000),
    ):
        assert core.method == "spaced"
        np.testing.assert_allclose(core.weights, np.full(size, total / size))


def test_a_method_that_cannot_reduce_is_refused_and_never_replaced():
    assert corefit.merge(shards("at_once")).method == "at_once"
    with pytest.raises(corefit.CorefitError, match="'at_once' needs all the rows at once"):
        corefit.Stream(method="at_once")
    with pytest.raises(corefit.CorefitError, match="'at_once' needs all the rows at once"):
        corefit.merge(shards("at_once"), size=50)


def test_a_checkpoint_of_a_method_that_is_not_registered_is_refused(tmp_path, monkeypatch):
    corefit.Stream(method="spaced", size=50).update(*rows(0)).save(tmp_path / "stream")
    monkeypatch.delitem(METHODS, "spaced")
    with pytest.raises(corefit.CorefitError, match="method 'spaced'"):
        corefit.Stream.load(tmp_path / "stream")


def test_the_report_tries_the_models_own_method(tmp_path):
    X, y = rows(0)
    write_report(corefit.fit(X, y, method="at_once", size=100), X, tmp_path / "report.html", y)
    assert "coreset (at_once)" in (tmp_path / "report.html").read_text()
