import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from im2cube import Session
from im2cube.common.arrays import PRECISIONS
from im2cube.errors import HostFallbackWarning
from tests.a2.ops.moving import run_on_sim
from tests.models import Net

ROUNDING = {"fp16": 2**-11, "bf16": 2**-8, "fp32": 2**-23}


def check(op_type, shape, precision, buffers=2, **attributes):
    """Inputs are negative, so that a pad of zero would win a maximum."""
    net = Net(opset=19)
    x = (-1 - net.rng.random(shape)).astype(PRECISIONS[precision]).astype(np.float32)
    net.node(op_type, net.input(x), **attributes)
    y, _ = run_on_sim(net, precision=precision, buffers=buffers)
    summing = (1 + np.prod(attributes["kernel_shape"]) ** 0.5) * ROUNDING["fp32"]
    tolerance = 0 if "Max" in op_type else ROUNDING[precision] + summing
    np.testing.assert_allclose(y, net.expected()[0], rtol=tolerance)


@st.composite
def axes(draw):
    kernel, stride, dilation = (draw(st.integers(1, most)) for most in (5, 4, 3))
    before, after = (draw(st.integers(0, kernel - 1)) for _ in range(2))
    size = (kernel - 1) * dilation + draw(st.integers(1, 30))
    return size, kernel, stride, dilation, before, after


@settings(max_examples=40)
@given(
    y=axes(),
    x=axes(),
    channels=st.integers(1, 40),
    kind=st.sampled_from(["max", "average", "average with pads"]),
    ceil_mode=st.integers(0, 1),
    precision=st.sampled_from(list(PRECISIONS)),
    buffers=st.sampled_from([1, 2]),
)
def test_any_window(y, x, channels, kind, ceil_mode, precision, buffers):
    size, kernel, strides, dilations, before, after = zip(y, x, strict=True)
    assume(kernel != (1, 1) or strides != (1, 1))
    check(
        "MaxPool" if kind == "max" else "AveragePool",
        (1, channels, *size),
        precision,
        buffers,
        kernel_shape=kernel,
        strides=strides,
        dilations=dilations,
        pads=before + after,
        ceil_mode=ceil_mode,
        **({"count_include_pad": 1} if kind == "average with pads" else {}),
    )


@pytest.mark.parametrize(
    ("op_type", "shape", "precision", "kernel", "strides", "pad"),
    [
        ("MaxPool", (2, 20, 112, 112), "fp16", [3, 3], [2, 2], 1),
        ("AveragePool", (1, 3, 4, 7000), "fp16", [2, 3], [1, 1], 1),
        ("MaxPool", (1, 3, 90, 90), "bf16", [90, 90], [1, 1], 0),
        ("AveragePool", (1, 3, 3, 7000), "fp32", [2, 6500], [1, 300], 1),
        ("AveragePool", (1, 3, 85, 90), "fp16", [80, 80], [3, 4], 2),
        ("MaxPool", (1, 3, 600, 3), "fp16", [2, 2], [270, 1], 0),
    ],
)
def test_planes_and_windows_larger_than_ub(op_type, shape, precision, kernel, strides, pad):
    check(op_type, shape, precision, kernel_shape=kernel, strides=strides, pads=[pad] * 4)


def test_an_fp16_average_sums_in_fp32():
    net = Net()
    net.AveragePool(net.input(np.full((1, 2, 5, 5), 60000, np.float32)), kernel_shape=[3, 3])
    assert (run_on_sim(net, precision="fp16")[0] == 60000).all()


def test_a_window_that_steps_over_the_image_runs_on_the_host():
    net = Net()
    net.MaxPool(net.input((1, 2, 1, 2)), kernel_shape=[1, 2], dilations=[1, 3], pads=[0, 1, 0, 1])
    with pytest.warns(HostFallbackWarning):
        Session(net.model(), device="sim").run(None, net.feeds)
