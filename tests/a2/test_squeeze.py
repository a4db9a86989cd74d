"""A global average and the products after it, in two stages."""

import pytest

from im2cube.a2 import offers
from im2cube.a2.tiling.splits import output_splits
from im2cube.bench import bench
from im2cube.validate import validate
from tests.a2.support import assert_matches, plan_of
from tests.models import Net


def gated(shape, hidden, gate="HardSigmoid"):
    net, channels = Net(), shape[1]
    x = net.input(shape)
    net.feeds[x] += net.random(shape[0], channels, 1, 1)
    y = net.Relu(net.conv(net.GlobalAveragePool(x), channels, hidden))
    net.Mul(x, net.node(gate, net.conv(y, hidden, channels)))
    return net


def mobile_block(batch, channels, size, activation):
    """A depthwise conv, a squeeze-and-excite and a projection."""
    net = Net()
    x = net.input((batch, channels, size, size))
    y = net.node(activation, net.conv(x, channels, channels, 5, channels, pads=[2] * 4))
    hidden = net.Relu(net.conv(net.GlobalAveragePool(y), channels, 10))
    gate = net.HardSigmoid(net.conv(hidden, 10, channels))
    net.Add(net.conv(net.Mul(y, gate), channels, channels), x)
    return net


def classifier(shape, classes):
    net = Net()
    pooled = net.Flatten(net.GlobalAveragePool(net.input(shape)))
    net.Gemm(pooled, net.random(classes, shape[1]), net.random(classes), transB=1)
    return net


def operators(plan):
    return [step.operator for step in plan.steps if step.nodes]


@pytest.mark.parametrize("split", [0, 1], ids=["by planes", "by pixels"])
@pytest.mark.parametrize(
    ("net", "name"),
    [
        (gated((1, 40, 5, 7), 10), "Squeeze-and-excite"),
        (gated((1, 3, 29, 3), 1, "Sigmoid"), "Squeeze-and-excite"),
        (gated((1, 401, 2, 2), 70), "Squeeze-and-excite"),
        (classifier((1, 50, 3, 3), 131), "GlobalAverage, MatMul"),
    ],
)
def test_either_split_gives_the_same_result(net, name, split, monkeypatch):
    monkeypatch.setattr(offers, "output_splits", lambda *args: [output_splits(*args)[split]])
    assert operators(assert_matches(net, barrier_us=20)) == [name]


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 16, 4, 4), {}),
        ((1, 16, 4, 4), {"fuse": False}),
        ((1, 16, 4, 4), {"precision": "fp32"}),
        ((1, 16, 300, 300), {}),
    ],
)
def test_what_the_kernels_cannot_do_stays_apart(shape, options):
    assert "GlobalAverage" in operators(plan_of(gated(shape, 4), **options))


@pytest.mark.parametrize("net", [gated((1, 40, 5, 7), 10), classifier((1, 50, 3, 3), 20)])
def test_the_fused_step_validates(net):
    assert validate(net.model(), net.feeds, device="sim").passed


@pytest.mark.parametrize("split", [0, 1], ids=["by planes", "by pixels"])
@pytest.mark.parametrize("activation", ["HardSwish", "Softplus"])
def test_the_squeeze_applies_the_activation_of_the_conv_before(activation, split, monkeypatch):
    monkeypatch.setattr(offers, "output_splits", lambda *args: [output_splits(*args)[split]])
    net = mobile_block(1, 40, 7, activation)
    assert activation in operators(assert_matches(net, guard=False))
    assert validate(net.model(), net.feeds, device="sim").passed


def test_a_batch_needs_no_barrier_among_all_cores_from_the_depthwise_conv_to_the_projection():
    net = mobile_block(5, 40, 7, "HardSwish")
    assert_matches(net, barrier_us=20, guard=False)
    layers = bench(net.model(), device="sim", barrier_us=20, guard=False).layers
    assert [layer.wait_us for layer in layers if layer.step.nodes][1:] == [0] * 5
    assert "summed by the step before" in [layer.step.tiling for layer in layers]
    assert validate(net.model(), net.feeds, device="sim", barrier_us=20).passed
