import pytest

from corefit.engines.base import MapReduce
from corefit.engines.dataset import unchanged


class Bracket:
    def merge(self, first, second):
        return f"({first}{second})"


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([], None),
        ([None, "a", None], "a"),
        ("abc", "((ab)c)"),
        ("abcdefghijk", "((((((((ab)c)d)e)f)g)h)((ij)k))"),
    ],
)
def test_states_merge_from_left_to_right_in_groups_of_eight(states, expected):
    assert MapReduce(Bracket(), unchanged).tree(iter(states), len(states)) == expected
