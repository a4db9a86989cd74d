"""No unused lane of a channel block reaches a result, whatever it holds."""

import numpy as np
import pytest

from im2cube.a2.ops.conv import cube
from tests.conformance.random_graphs import error, inverted_residual
from tests.conformance.recipes import RECIPES, RandomNet
from tests.conformance.support import DEVICE_OPS, run_allowing_host
from tests.models import Net

READERS = {
    "3×3": lambda net, x, channels: net.conv(x, channels, 3, 3, pads=[1] * 4),
    "1×1": lambda net, x, channels: net.conv(x, channels, 3),
    "depthwise": lambda net, x, c: net.conv(x, c, c, 3, group=c, pads=[1] * 4),
}
devices = pytest.mark.parametrize("device", ["cpu", "sim"])


def poisoned(net, channels):
    """A blocked image whose unused lanes hold NaN, on any device that does not clear them.

    A Slice leaves the rest of a block where it is, and a division by a constant that was padded
    with zeros gives 0 / 0 there.
    """
    value = net.random(net.rng.integers(1, 3), channels + 3, 4, 6)
    value[:, channels:] = np.nan
    blocked = net.AveragePool(net.input(value), kernel_shape=[3, 3], pads=[1] * 4)
    x = net.Slice(blocked, [0], [channels], [1])
    return net.Div(x, np.full((channels, 1, 1), 0.5, net.dtype))


def worst_error(net, device, **options):
    (actual,), _ = run_allowing_host(net.model(), device, net.feeds, **options)
    with np.errstate(invalid="ignore"):
        (expected,) = net.expected()
    assert np.isfinite(expected).all()
    return error(actual.astype(np.float64), expected)


def test_each_operator_that_a_device_runs_has_a_recipe():
    assert DEVICE_OPS - RECIPES.keys() == set(), "add one to tests/conformance/recipes.py"


@devices
@pytest.mark.parametrize("op_type", sorted(DEVICE_OPS & RECIPES.keys()))
def test_an_operator_between_poisoned_lanes_and_a_conv(op_type, device):
    # In an fp16 model nothing is widened, so the large constants stay in fp16.
    net = RandomNet(list(op_type.encode()), sizes=[114.0, 300.0], odds=1.0, dtype=np.float16)
    y = RECIPES[op_type](net, poisoned(net, net.choose(3, 5, 13, 20)))
    assert op_type in {node.op_type for node in net.nodes}
    net.choose(*READERS.values())(net, y, net.shape(y)[1])
    assert worst_error(net, device) < 1e-2


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "options",
    [{"precision": "fp32"}, {"precision": "bf16"}, {"im2col": "explicit"}, {"depthwise": "vector"}],
    ids=str,
)
def test_each_way_to_run_a_conv(reader, options):
    net = Net()
    READERS[reader](net, poisoned(net, 21), 21)
    assert worst_error(net, "sim", **options) < 2e-2


@devices
@pytest.mark.parametrize("seed", range(4))
def test_a_block_of_three_convs(seed, device):
    net = RandomNet(seed)
    READERS["depthwise"](net, inverted_residual(net, poisoned(net, 21)), 21)
    assert worst_error(net, device) < 5e-3


def test_winograd():
    net = Net()
    x = net.Div(net.conv(net.input((1, 8, 28, 28)), 8, 67), np.ones((67, 1, 1), np.float32))
    net.conv(
        net.MaxPool(net.Div(x, net.Add(net.Abs(x), net.Abs(x))), kernel_shape=[1, 1]), 67, 64, 3
    )
    assert worst_error(net, "cpu") < 1e-4


@devices
@pytest.mark.parametrize("reader", READERS)
def test_an_infinite_input_that_a_clip_brings_back(reader, device):
    net = Net()
    value = net.random(1, 2, 4, 4)
    value[0, 1, 2, 2] = np.inf
    READERS[reader](net, net.Clip(net.conv(net.input(value), 2, 5), 0.0, 6.0), 5)
    assert worst_error(net, device) < 3e-3


def test_the_poison_is_there(monkeypatch):
    monkeypatch.setattr(cube, "zeroed", lambda stages, source: source)
    net = Net(dtype=np.float16)
    READERS["3×3"](net, poisoned(net, 5), 5)
    assert worst_error(net, "sim") == np.inf
