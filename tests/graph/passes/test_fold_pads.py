import numpy as np
import pytest

from tests.graph.support import kinds
from tests.models import Net


def padded(value):
    net = Net()
    return net, net.Pad(net.input((1, 2, 5, 5)), [0, 0, 0, 1, 0, 0, 2, 0], value)


def test_zeros_add_to_the_pads_of_a_conv():
    net, y = padded(0.0)
    net.conv(y, 2, 2, 3, pads=[1, 1, 1, 1])
    (step,) = net.graph().steps
    assert step.op.window.pads == (1, 3, 2, 1)


@pytest.mark.parametrize(
    ("op_type", "value", "attributes", "folds"),
    [
        ("AveragePool", 0.0, {}, True),
        ("AveragePool", 0.0, {"pads": [1, 0, 0, 0], "count_include_pad": 1}, True),
        ("AveragePool", 0.0, {"pads": [1, 0, 0, 0]}, False),
        ("AveragePool", 1.0, {}, False),
        ("MaxPool", -np.inf, {}, True),
        ("MaxPool", -np.inf, {"pads": [0, 0, 1, 0]}, False),
        ("MaxPool", 0.0, {}, False),
    ],
)
def test_a_pool_takes_only_a_pad_that_it_would_treat_alike(op_type, value, attributes, folds):
    net, y = padded(value)
    net.node(op_type, y, kernel_shape=[3, 3], **attributes)
    assert kinds(net.graph()) == (["Pool"] if folds else ["Gather", "Pool"])
