import numpy as np
from scipy import stats

from corefit.coresets.sampling import PrioritySample, choose
from corefit.design.batch import RawBatch
from corefit.design.draws import Draws


def batch_of(count, source=0):
    return RawBatch(np.arange(count, dtype=float)[:, None], (), None, None, None, source, range(count))


def test_draws_are_uniform_and_independent_between_stages_and_sources():
    first = Draws(0).stage("a").uniform(batch_of(20_000))
    assert stats.kstest(first, "uniform").pvalue > 0.01
    for other in (Draws(0).stage("b").uniform(batch_of(20_000)), Draws(0).stage("a").uniform(batch_of(20_000, 1))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.03  # four standard errors


def test_merged_samples_are_the_sample_of_all_rows():
    batch, scores = batch_of(5000), np.random.default_rng(0).lognormal(0, 2, 5000)
    priorities = scores / Draws(1).uniform(batch)
    merged = PrioritySample.of(batch.slice(0, 0), scores[:0], priorities[:0], 100)
    for start in range(0, 5000, 333):
        span = slice(start, start + 333)
        merged = merged.merge(
            PrioritySample.of(batch.slice(start, span.stop), scores[span], priorities[span], 100), 100
        )
    rows, _ = merged.finish(100)
    kept, threshold = np.sort(np.argsort(priorities)[-100:]), np.sort(priorities)[-101]
    assert rows.positions.tolist() == kept.tolist()
    np.testing.assert_allclose(rows.weights, np.maximum(1, threshold / scores[kept]))


def test_keeping_a_row_of_every_group_leaves_the_weights_unbiased():
    random = np.random.default_rng(0)
    groups, scores = np.repeat([0, 1, 2], [50, 6, 4]), np.repeat([1.0, 0.5, 0.3], [50, 6, 4]) * random.uniform(1, 2, 60)
    totals = np.zeros((8000, 3))
    for draw in totals:
        index, chances = choose(scores, scores / random.random(60), 12, [groups])
        draw += np.bincount(groups[index], 1 / chances, 3)
    assert totals.min() > 0
    assert (np.abs(totals.mean(axis=0) - [50, 6, 4]) < 4 * totals.std(axis=0) / np.sqrt(len(totals))).all()
