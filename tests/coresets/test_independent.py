"""The one-pass sampler draws exactly a multinomial sample."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from corefit.coresets.sampling import repeats, ring_priorities


def counts_of(scores, draws, rng):
    priorities = ring_priorities(scores, rng.random(len(scores)))
    first = np.argsort(-priorities)[:draws]
    counts = np.zeros(len(scores), int)
    counts[first] = repeats(scores[first], priorities[first], draws, rng)
    return tuple(counts)


@pytest.mark.parametrize(("scores", "draws"), [([5, 2, 2, 1], 3), ([6, 3, 1], 5), ([1, 1], 1)])
def test_every_outcome_has_its_multinomial_chance(scores, draws):
    scores, rng, trials = np.array(scores, float), np.random.default_rng(0), 6000
    seen = Counter(counts_of(scores, draws, rng) for _ in range(trials))
    chances = stats.multinomial(draws, scores / scores.sum()).pmf(list(seen))
    assert chances.sum() > 0.999
    assert stats.chisquare(list(seen.values()), trials * chances / chances.sum()).pvalue > 0.001


def test_a_row_that_dwarfs_the_rest_takes_every_draw():
    assert counts_of(np.array([1e-30, 1.0, 1e-30]), 1000, np.random.default_rng(0)) == (0, 1000, 0)
