"""A detector's neck and head: what is written in place, and which steps wait at no barrier."""

import numpy as np
import pytest

from im2cube.bench import bench
from im2cube.validate import validate
from tests.a2.support import assert_matches
from tests.models import Net


def stages(plan):
    """The operator of each stage."""
    (executable,) = plan.executables
    return [plan.steps[at].operator for each in executable.program.launches for at in each.steps]


@pytest.mark.parametrize(
    ("shape", "scales", "precision"),
    [
        ((1, 32, 5, 7), (2, 2), "fp16"),
        ((3, 32, 20, 9), (3, 2), "fp16"),
        ((2, 24, 3, 64), (1, 16), "fp32"),
        ((2, 16, 4, 3), (4, 1), "bf16"),
    ],
)
def test_a_nearest_resize_is_one_stage_from_one_concat_into_another(shape, scales, precision):
    net, channels = Net(), shape[1]
    x = net.input(shape)
    small = net.conv(x, channels, channels)
    beside = net.conv(net.Concat(net.conv(x, channels, channels), small, axis=1), 2 * channels, 8)
    large = net.Resize(small, None, np.float32([1, 1, *scales]), mode="nearest")
    other = net.conv(net.input((shape[0], 8, *np.multiply(shape[2:], scales).tolist())), 8, 16)
    last = net.conv(net.Concat(other, large, axis=1), 16 + channels, 8)
    found = stages(assert_matches(net, beside, last, precision=precision, guard=False))
    assert (found.count("Resize"), found.count("Concat")) == (1, 0)


@pytest.mark.parametrize("batch", [1, 3])
def test_scores_are_converted_straight_into_their_concat_beside_the_boxes(batch):
    net = Net()
    scores = net.Reshape(net.conv(net.input((batch, 8, 5, 7)), 8, 21), [batch, 21, 35])
    corners = net.Split(net.input((batch, 4, 35)), [2, 2], axis=1, outputs=2)
    boxes = net.Concat(net.Add(*corners), net.Sub(*corners), axis=1)
    joined = net.Concat(net.Mul(boxes, net.random(35)), scores, axis=1)
    plan = assert_matches(net, guard=False)
    (executable,) = plan.executables
    steps = [step for step in executable.program.steps if step.outputs]
    *_, plain = (step.outputs[scores] for step in steps if scores in step.outputs)
    output = next(step.outputs[joined] for step in steps if joined in step.outputs)
    assert plain.region.offset == output.region.offset + 4 * 35 * output.desc.dtype.itemsize
    assert not any(placed.channels for step in steps for placed in step.outputs.values())
    assert validate(net.model(), net.feeds, device="sim").passed


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def waits(net):
    """The operators that wait at a barrier among all cores."""
    layers = bench(net.model(), device="sim", guard=False).layers
    return [layer.step.operator for layer in layers if layer.wait_us and layer.step.nodes]


@pytest.mark.parametrize(
    ("activation", "batch", "precision"),
    [(silu, 1, "fp16"), (silu, 3, "bf16"), (lambda net, x: net.Relu(x), 2, "fp16")],
)
def test_a_conv_adds_a_residual_after_its_activation(activation, batch, precision):
    net = Net()
    halves = net.Split(net.conv(net.input((batch, 8, 9, 9)), 8, 32), [16, 16], axis=1, outputs=2)
    added = net.Add(halves[1], activation(net, net.conv(halves[1], 16, 16, 3, pads=[1] * 4)))
    net.conv(net.Concat(*halves, added, axis=1), 48, 8)
    found = stages(assert_matches(net, precision=precision, guard=False))
    assert found[1:-1] == ["Conv 1×1", "Conv 3×3", "Conv 1×1"]
    assert validate(net.model(), net.feeds, device="sim", precision=precision).passed


def test_a_dense_layer_waits_only_before_its_window():
    net = Net()
    x = net.conv(net.input((1, 8, 24, 24)), 8, 32)
    for channels in (32, 48):
        y = net.Relu(net.conv(net.Relu(net.batch_norm(x, channels)), channels, 32))
        x = net.Concat(x, net.conv(y, 32, 16, 3, pads=[1] * 4), axis=1)
    net.conv(net.Relu(net.batch_norm(x, 64)), 64, 8)
    assert_matches(net, guard=False)
    assert waits(net) == ["Conv 1×1", "Conv 3×3", "Conv 3×3"]


def test_a_signal_is_shared_along_its_one_row():
    net = Net()
    x = net.conv(net.input((1, 1, 1500)), 1, 16, (4,), strides=[2])
    for dilation in (1, 5):
        y = net.conv(x, 16, 32, (3,), pads=[dilation] * 2, dilations=[dilation])
        value, gate = net.Split(y, [16, 16], axis=1, outputs=2)
        x = net.Add(x, net.conv(net.Mul(net.Tanh(value), net.Sigmoid(gate)), 16, 16, (1,)))
    net.conv(x, 16, 16, (3,), group=16)
    assert_matches(net, guard=False)
    assert waits(net) == ["Conv 1×4/1×2", "Conv 1×3", "Conv 1×3", "Depthwise 1×3"]


@pytest.mark.parametrize("batch", [1, 2])
def test_distances_become_boxes_with_no_change_of_layout(batch):
    net = Net()
    bins = net.Reshape(net.conv(net.input((batch, 8, 4, 6)), 8, 64), [batch, 4, 16, 24])
    odds = net.Softmax(net.Transpose(bins, perm=[0, 2, 1, 3]), axis=1)
    means = net.Conv(odds, np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
    near, far = net.Split(net.Reshape(means, [batch, 4, 24]), [2, 2], axis=1, outputs=2)
    net.Concat(net.Sub(far, near), net.Add(far, near), axis=1)
    found = stages(assert_matches(net, guard=False))
    copies = ["Split", "Split", "Sub", "Add", "Concat"] if batch > 1 else ["Sub", "Add"]
    assert found[1:-1] == ["Conv 1×1", "Reductions", *copies]
    for device in ("sim", "cpu"):
        assert validate(net.model(), net.feeds, device=device).passed


@pytest.mark.parametrize(
    ("shape", "kernel", "strides", "pads", "expected"),
    [
        ((2, 16, 5, 6), (2, 2), (2, 2), (0, 0), 2),
        ((1, 32, 4, 3), (4, 3), (2, 3), (1, 0), 2),
        ((1, 16, 1, 700), (1, 16), (1, 8), (0, 4), 2),
        ((1, 16, 5, 6), (3, 3), (1, 1), (1, 0), 1),
        ((1, 16, 5, 6), (2, 2), (3, 3), (0, 0), 3),  # the last zeros would be cropped
    ],
)
def test_a_transposed_conv_spreads_its_input_in_one_stage(shape, kernel, strides, pads, expected):
    net = Net()
    weight = net.random(shape[1], 8, *kernel, scale=0.2)
    net.ConvTranspose(net.input(shape), weight, strides=strides, pads=2 * pads)
    assert len(stages(assert_matches(net, guard=False))[1:-1]) == expected
