"""The kernels around the convs: broadcasting, gathers, Pad, Resize, Softmax and ConvTranspose."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.a2.support import assert_matches, sim_session
from tests.models import Net

PRECISIONS = st.sampled_from(["fp16", "bf16", "fp32"])
SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 9), st.integers(1, 20))


def planar(net, x, channels):
    """The same values, written by a conv and so in the planar layout."""
    return net.Conv(x, np.ones((channels, 1, 1, 1), np.float32), group=channels)


@settings(max_examples=80)
@given(st.data(), SHAPES, st.sampled_from(["Add", "Sub", "Mul", "Div"]), PRECISIONS)
def test_broadcasting(data, shape, op_type, precision):
    net = Net()
    operands = []
    for may_be_constant in (False, True):
        own = [size if data.draw(st.booleans()) else 1 for size in shape]
        own = data.draw(st.sampled_from([shape, own, own[1:], (*own[:2], 1, 1), own[3:]]))
        value = net.rng.uniform(0.5, 2, own).astype(np.float32)
        is_constant = may_be_constant and data.draw(st.booleans())
        operands.append(value if is_constant else net.input(value))
    y = net.node(op_type, *data.draw(st.permutations(operands)))
    result = net.expected(y)[0].shape
    if len(result) == 4:  # a conv would turn NaN in padding channels into NaN everywhere
        net.conv(net.HardSwish(y), result[1], 5)
    assert_matches(net, precision=precision, fuse=data.draw(st.booleans()))


def test_squeeze_and_excite_scales_planes_without_leaving_their_layout():
    net = Net()
    x = planar(net, net.input((2, 40, 130, 9)), 40)
    net.Mul(net.HardSigmoid(net.conv(net.GlobalAveragePool(x), 40, 40)), x)
    assert sum(not step.nodes for step in assert_matches(net, guard=False).steps) == 2


@given(SHAPES, PRECISIONS)
def test_prelu_and_batch_norm(shape, precision):
    net = Net()
    net.batch_norm(net.PRelu(net.input(shape), net.random(shape[1], 1, 1)), shape[1])
    assert_matches(net, precision=precision)


@pytest.mark.parametrize(
    ("channels", "tiling"),
    [
        ([16, 32, 5], "whole planes"),
        ([5, 16], "by lane"),
        ([5] * 9, "by channel"),
        ([16] * 11, "whole planes"),
    ],
)
def test_concat_then_split(channels, tiling):
    net = Net(opset=13)
    joined = net.Concat(*(planar(net, net.input((2, c, 5, 3)), c) for c in channels), axis=1)
    parts = net.Split(joined, [16, sum(channels) - 16], axis=1, outputs=2)
    steps = assert_matches(net, *parts, fuse=False).steps
    assert next(step for step in steps if step.operator == "Concat").tiling == tiling


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.int64])
def test_gathers_are_exact_for_any_type(dtype):
    net = Net(dtype=dtype)
    x = net.input(net.rng.integers(0, 100, (3, 7, 300, 11)).astype(dtype))
    net.Concat(net.Slice(x, [6], [0], [1], [-2]), x, axis=1)
    (result,) = sim_session(net).run(None, net.feeds)
    np.testing.assert_array_equal(result, net.expected(float_type=None)[0], strict=True)


@given(SHAPES, st.lists(st.integers(0, 4), min_size=4, max_size=4), PRECISIONS, st.booleans())
def test_pad(shape, pads, precision, is_planar):
    net = Net()
    x = net.input(shape)
    net.Pad(planar(net, x, shape[1]) if is_planar else x, [0, 0, *pads[:2], 0, 0, *pads[2:]], 1.5)
    assert_matches(net, precision=precision)


@given(
    SHAPES,
    st.integers(1, 30),
    st.integers(1, 30),
    st.sampled_from(["nearest", "linear"]),
    PRECISIONS,
)
def test_resize(shape, height, width, mode, precision):
    net = Net()
    net.Resize(net.input(shape), None, None, [*shape[:2], height, width], mode=mode)
    assert_matches(net, precision=precision)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1, 1000), 1), ((19, 300), 1), ((2, 5, 9, 11), 1), ((70, 3), 0), ((3, 1), 1)],
)
def test_softmax(shape, axis):
    net = Net()
    net.Softmax(net.input(net.random(*shape, scale=30) - 500), axis=axis)
    assert_matches(net, precision="fp32")


@given(st.data(), SHAPES, st.sampled_from([1, 2]), PRECISIONS)
def test_conv_transpose(data, shape, groups, precision):
    def pair(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * 2))

    strides, dilations, kernel = pair(1, 3), pair(1, 2), pair(3, 4)
    net = Net()
    x = net.input((shape[0], shape[1] * groups, *shape[2:]))
    net.ConvTranspose(
        x,
        net.random(shape[1] * groups, 6, *kernel, scale=0.2),
        net.random(6 * groups),
        group=groups,
        strides=strides,
        dilations=dilations,
        pads=[*pair(0, 1), *pair(0, 1)],
        output_padding=[stride - 1 for stride in strides],
    )
    assert_matches(net, precision=precision)
