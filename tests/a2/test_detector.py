"""A detector's neck and head: what is written in place, and which steps wait at no barrier."""

import numpy as np
import pytest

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
