import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from im2cube import Session, ops
from im2cube.validate import validate
from tests.a2.ops.moving import FLOATS, NARROW, assert_same_bits, random_bits, run_on_sim
from tests.models import Net
from tests.support import relative_l2


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def unfolded(x, kernel, dilation=(1, 1), padding=(0, 0, 0, 0), stride=(1, 1)):
    padded = np.pad(x.view(f"u{x.itemsize}"), [(0, 0), (0, 0), padding[:2], padding[2:]])
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
    taps = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    columns = taps.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), -1, taps.shape[2] * taps.shape[3])
    return columns.view(x.dtype)


@pytest.mark.parametrize("device", ["sim", "cpu"])
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 20), st.integers(1, 40), st.integers(1, 70)),
    window=st.tuples(pairs(1, 4), pairs(1, 3), st.tuples(*[st.integers(0, 5)] * 4), pairs(1, 4)),
    dtype=st.sampled_from(NARROW + FLOATS),
    buffers=st.sampled_from([1, 2]),
)
def test_is_exact_to_the_bit(device, shape, window, dtype, buffers):
    kernel, dilation, padding, _ = window
    padded = np.add(shape[2:], np.add(padding[::2], padding[1::2]))
    assume((np.subtract(kernel, 1) * dilation < padded).all())
    x = random_bits(shape, dtype)
    assert_same_bits(ops.im2col(x, *window, device=device, buffers=buffers), unfolded(x, *window))


@pytest.mark.parametrize(
    ("key", "shape", "pad"),
    [
        ("unpadded, one tile", (1, 40, 9, 9), 0),
        ("padded, one tile", (1, 40, 9, 9), 1),
        ("unpadded, many tiles", (1, 1, 600, 1201), 0),
        ("padded, many tiles", (3, 70, 61, 60), 1),
    ],
)
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_every_tiling_key_is_reached(key, shape, pad, dtype):
    net = Net(dtype=dtype)
    x = random_bits(shape, dtype)
    net.Im2col(net.input(x), kernel_size=[3, 2], padding=[pad])
    y, step = run_on_sim(net)
    assert_same_bits(y, unfolded(x, (3, 2), padding=[pad] * 4))
    assert step.tiling.startswith(key)


@pytest.mark.parametrize(
    ("shape", "kernel", "dilation", "padding", "stride"),
    [
        ((1, 2, 300, 400), (2, 2), (255, 255), (0, 0, 0, 0), (1, 1)),
        ((1, 1, 3, 300), (2, 255), (1, 1), (0, 0, 0, 0), (1, 7)),
        ((1, 3, 9, 9), (2, 3), (1, 1), (255, 250, 255, 255), (63, 63)),
        ((1, 2, 3, 20000), (2, 2), (1, 1), (1, 0, 0, 1), (1, 2)),
        ((1, 1, 500, 260), (2, 1), (1, 1), (3, 3, 0, 0), (2, 1)),
    ],
)
def test_the_limits_and_planes_larger_than_ub(shape, kernel, dilation, padding, stride):
    x, window = random_bits(shape, np.float16), (kernel, dilation, padding, stride)
    assert_same_bits(ops.im2col(x, *window, device="sim"), unfolded(x, *window))


@pytest.mark.parametrize("device", ["sim", "cpu"])
def test_empty_strided_and_three_dimensional_arrays(device):
    assert ops.im2col(np.zeros((0, 2, 4, 4), bool), 2, device=device).shape == (0, 8, 9)
    x = random_bits((2, 6, 900, 2), np.float32)[:, ::-2, :, 1]
    expected = unfolded(x[..., None], (3, 1), padding=(1, 1, 0, 0))
    assert_same_bits(ops.im2col(x, 3, padding=1, device=device), expected)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp32"])
def test_explicit_convs_validate(precision):
    net = Net()
    x = net.Relu(net.conv(net.input((2, 3, 17, 15)), 3, 24, 3, strides=[2, 2], pads=[0, 0, 1, 1]))
    y = net.Clip(net.conv(x, 24, 24, 3, group=24, pads=[1, 1, 1, 1]), 0.0, 6.0)
    y = net.conv(net.conv(y, 24, 24), 24, 24, 3, group=4, dilations=[2, 2], pads=[2, 2, 2, 2])
    net.Add(y, x)
    options = {"device": "sim", "im2col": "explicit", "precision": precision, "strict": True}
    result = validate(net.model(), net.feeds, **options)
    assert result.passed
    assert sum(check.step.tiling.startswith("Im2col") for check in result.steps) == 3


def test_a_dump_holds_the_column_matrix(tmp_path):
    net = Net(dtype=np.float16)
    net.conv(net.input((2, 5, 8, 9)), 5, 7, 3)
    assert validate(net.model(), net.feeds, device="sim", im2col="explicit", dump=tmp_path).passed
    entries = json.loads((tmp_path / "index.json").read_text())["tensors"]
    (file,) = [entry["device"] for entry in entries if entry["tensor"] == "conv1_out:columns"]
    expected = unfolded(net.feeds["x"], (3, 3)).reshape(2, 45, 6, 7)
    assert_same_bits(np.load(tmp_path / file), expected)


@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((1, 3, 70, 200), (2, 2), {"strides": [64, 70]}),
        ((1, 3, 2, 400), (1, 2), {"dilations": [1, 300]}),
        ((1, 2, 3, 5), (1, 2), {"pads": [0, 300, 0, 0]}),
        ((1, 2, 1, 310), (1, 300), {}),
        ((1, 5, 72, 71), (70, 70), {}),
    ],
)
def test_convs_beyond_load3d_take_the_explicit_path(shape, kernel, attributes):
    net = Net()
    net.conv(net.input(shape), shape[1], 4, kernel, **attributes)
    with Session(net.model(), device="sim", strict=True) as session:
        assert any(step.tiling.startswith("Im2col") for step in session.plan(net.feeds).steps)
        assert relative_l2(session.run(None, net.feeds)[0], net.expected()[0]) < 2e-3


def test_a_quantizers_uint8_is_padded_with_0():
    """The chip holds it as int8, in which a byte of 0 stands for 128."""
    net = Net()
    integers = net.QuantizeLinear(net.input((1, 3, 4, 4)), 0.05, np.array(90, np.uint8))
    net.Im2col(integers, kernel_size=[3], padding=[1])
    (actual,) = Session(net.model(), "sim", strict=True).run(None, net.feeds)
    assert_same_bits(actual, *net.expected(float_type=None))
