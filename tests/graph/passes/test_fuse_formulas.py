import pytest

from tests.graph.support import kinds
from tests.models import Net


@pytest.mark.parametrize(
    ("first", "second", "joined"), [(3, 2, True), (2, -1, True), (1, 2, False), (3, 1, False)]
)
def test_two_means_join_if_they_cover_the_plane(first, second, joined):
    net = Net()
    rows = net.ReduceMean(net.input((2, 4, 4, 4)), axes=[first], keepdims=0)
    net.ReduceMean(rows, axes=[second], keepdims=0)
    assert (kinds(net.graph()) == ["GlobalAverage"]) == joined
