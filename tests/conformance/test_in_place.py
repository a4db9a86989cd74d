"""A Concat or Split on channels copies nothing, and each step can still be judged alone."""

import numpy as np
import pytest

from im2cube import Session
from im2cube.validate import validate
from tests.conformance.support import FP16_TOLERANCE, assert_close
from tests.models import Net


def depthwise(net, x, channels):
    return net.conv(x, channels, channels, 3, channels, pads=[1] * 4)


def ghost_module(net, x, inputs, half):
    first = net.Relu(net.conv(x, inputs, half))
    return net.Concat(first, depthwise(net, first, half), axis=1)


def ghost(net, x):
    """Channel counts off the grid, which reach a depthwise conv, a gate and a residual."""
    wide = depthwise(net, ghost_module(net, x, 24, 20), 40)
    gate = net.Sigmoid(net.conv(net.GlobalAveragePool(wide), 40, 40))
    gated = net.Add(net.Mul(wide, gate), net.random(40, 1, 1))
    return net.conv(net.Add(ghost_module(net, gated, 40, 12), x), 24, 5, 3)


def split_and_join(net, x):
    """YOLOv8's C2f."""
    left, right = net.Split(net.conv(x, 24, 40), axis=1, outputs=2)
    more = net.Add(net.conv(right, 20, 20, 3, pads=[1] * 4), right)
    return net.conv(net.Concat(left, right, more, axis=1), 60, 5)


def dense(net, x):
    """DenseNet's, where each result is a slice of the next."""
    for channels in (24, 36, 48):
        x = net.Concat(x, net.conv(x, channels, 12), axis=1)
    return net.conv(x, 60, 5)


def build(block, batch):
    net = Net()
    block(net, net.conv(net.input((batch, 6, 5, 7)), 6, 24))
    return net


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("block", [ghost, split_and_join, dense])
def test_nothing_is_copied(block, batch, device, monkeypatch):
    monkeypatch.setattr("im2cube.cpu.plan.compiler.MACS_PER_ELEMENT", 1000)  # so that gaps pay
    net = build(block, batch)
    with Session(net.model(), device, strict=True) as session:
        tolerance = FP16_TOLERANCE if device == "sim" else 1e-5
        assert_close(session.run(None, net.feeds), net.expected(), tolerance)
        assert not validate(session, net.feeds).failures
        steps = session.plan(net.feeds).steps
    assert {step.tiling for step in steps if step.operator in ("Concat", "Split")} == {"in place"}
    with Session(net.model(), "cpu", fuse=False) as plain:
        assert sum(s.macs for s in steps) == sum(s.macs for s in plain.plan(net.feeds).steps)


def test_a_paused_trace_restores_slices_that_another_run_overwrote():
    net = build(split_and_join, 2)
    plan = Session(net.model(), "sim").plan(net.feeds)
    for paused, expected in zip(plan.trace(net.feeds), list(plan.trace(net.feeds)), strict=True):
        for name, value in expected.outputs.items():
            np.testing.assert_array_equal(paused.outputs[name], value)
        plan.run({"x": -net.feeds["x"]})


def random_block(net, tensors):
    (x, channels), (y, others) = (tensors[i] for i in net.rng.integers(-3, 0, 2))
    count = int(net.rng.choice([3, 8, 12, 16, 21, 32]))
    match net.rng.integers(9):
        case 0 | 1 | 2 if channels + others < 100:
            return [(net.Concat(x, y, axis=1), channels + others)]
        case 3 if count < channels:
            parts = net.Split(x, [count, channels - count], axis=1, outputs=2)
            return list(zip(parts, (count, channels - count), strict=True))
        case 4:
            return [(depthwise(net, x, channels), channels)]
        case 5:
            return [(net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4), channels)]
        case 6:
            return [(net.Add(net.conv(y, others, channels), x), channels)]
        case 7:
            return [(net.Gather(x, net.rng.permutation(channels), axis=1), channels)]
    return [(net.conv(x, channels, count), count)]


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_joins_and_splits_is_right(seed, device):
    net = Net(seed=seed)
    x = net.input((1 + seed % 2, 12, 3, 4))
    tensors = [(x, 12), (net.conv(x, 12, 20), 20), (net.conv(x, 12, 16), 16)]
    for _ in range(10):
        tensors += random_block(net, tensors)
    names = [net.conv(name, channels, 4) for name, channels in tensors[-4:]]
    names += [tensors[net.rng.integers(3, len(tensors))][0]] * (seed % 3 == 0)
    options = {
        "keep_fp32": [net.nodes[seed % 9].name],
        "depthwise": ["cube", "vector"][seed % 4 // 2],
    }
    with Session(net.model(*names), device, strict=True, **options) as session:
        tolerance = FP16_TOLERANCE if device == "sim" else 1e-5
        assert_close(session.run(None, net.feeds), net.expected(*names), tolerance)
