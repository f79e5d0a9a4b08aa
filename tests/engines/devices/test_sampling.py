from collections import Counter

import numpy as np
import pytest

from corefit.arrays import to_host
from corefit.coresets.sampling import leading_on_device
from corefit.design.batch import RawBatch
from corefit.design.draws import Draws, uniform_on_device
from corefit.design.summary import value_weights


@pytest.mark.parametrize("key", [0, 7, 2**63 + 5, 2**64 - 1])
@pytest.mark.parametrize("position", [range(500), range(10**10, 10**10 + 500), np.arange(500) ** 3])
def test_draws_on_a_device_have_the_bits_of_the_host(put, key, position):
    host, there = (RawBatch(on(np.zeros((500, 1))), (), None, None, None, 3, position) for on in (np.asarray, put))
    np.testing.assert_array_equal(to_host(uniform_on_device(Draws(key), there)), Draws(key).uniform(host))


@pytest.mark.parametrize(("floor", "count"), [(0.0, 10), (95.0, 5), (100.0, 0)])
def test_the_leading_rows_are_those_above_the_floor_and_within_the_size(put, floor, count):
    priorities = np.random.default_rng(0).permutation(100) + 1.0
    batch = RawBatch(put(priorities[:, None]), (), None, None, None, 0, range(100))
    sample = leading_on_device(batch, put(priorities / 2), put(priorities), 10, floor)
    expected = priorities[priorities > 100 - count]
    assert sample.threshold == 100 - count
    assert sample.pieces[0].numbers[:, 0].tolist() == sample.priorities.tolist() == expected.tolist()
    assert sample.scores.tolist() == (expected / 2).tolist()


def test_values_are_counted_up_to_a_limit(put):
    values = np.append(np.zeros(50, int), [3, -1, 3])
    assert value_weights(put(values), None, 3) == Counter(values.tolist())
    assert value_weights(put(values), put(np.arange(53.0)), 3) == {-1: 51, 0: 1225, 3: 102}
    assert value_weights(put(values), None, 2) is None
