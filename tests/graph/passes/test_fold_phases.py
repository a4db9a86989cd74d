import pytest

from im2cube import Session
from tests.conformance.support import assert_close
from tests.graph.support import kinds
from tests.models import Net

FOCUS = [(0, 0), (1, 0), (0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("phases", "height", "folds"),
    [(FOCUS, 8, True), (FOCUS[:3], 8, False), ([*FOCUS[:3], (0, 0)], 8, False), (FOCUS, 9, False)],
)
def test_a_conv_of_every_phase_reads_the_image_itself(phases, height, folds):
    net = Net()
    x = net.input((2, 3, height, 10))
    rows = [net.Slice(x, [top], [8], [2], [2]) for top, _ in phases]
    parts = [
        net.Slice(y, [left], [99], [3], [2]) for y, (_, left) in zip(rows, phases, strict=True)
    ]
    net.conv(
        net.Concat(*parts, axis=1), 3 * len(phases), 5, (3, 2), pads=[1, 0, 1, 1], strides=[1, 2]
    )
    assert (kinds(net.graph()) == ["Conv"]) == folds
    assert_close(Session(net.model(), "cpu").run(None, net.feeds), net.expected(), 1e-5)
