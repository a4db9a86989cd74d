import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from im2cube.a2.builder import Builder
from im2cube.a2.passes.link import link
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32
from im2cube.common.options import Options
from im2cube.sim import SimDriver
from tests.a2.support import assert_matches, sim_session
from tests.models import Net, with_types

TYPES = st.sampled_from([FLOAT16, BFLOAT16, FLOAT32])
SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 50), st.integers(1, 9), st.integers(1, 70))
ACTIVATIONS = {
    "Relu": {},
    "LeakyRelu": {"alpha": 0.1},
    "Sigmoid": {},
    "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
    "HardSwish": {},
    "Gelu": {},
    "Gelu tanh": {"approximate": "tanh"},
}


def test_planar_layout_puts_channels_innermost():
    desc = TensorDesc(Layout.PLANAR, FLOAT32, (1, 9, 1, 2))
    packed = desc.pack(np.arange(18).reshape(1, 9, 1, 2)).view(FLOAT32).reshape(2, 2, 8)
    assert packed[0, 1].tolist() == [1, 3, 5, 7, 9, 11, 13, 15]
    assert packed[1, :, :2].tolist() == [[16, 0], [17, 0]]


@given(SHAPES, TYPES, TYPES, st.sampled_from(Layout), st.sampled_from([1, 2]))
def test_a_conversion_and_back_only_rounds(shape, own_type, other_type, layout, buffers):
    if layout is Layout.C04:
        shape, other_type = (shape[0], shape[1] % 4 + 1, *shape[2:]), FLOAT16
    net = Net(dtype=own_type)
    net.Identity(net.input(shape))
    options = Options(buffers=buffers)
    builder = Builder(with_types(net.graph(), "fp16"), CHIPS[options.soc], options)
    there = builder.copy_as("x", TensorDesc(layout, other_type, shape))
    builder.bind("x", there)
    outputs = {"there": there}
    if layout is not Layout.C04:
        outputs["back"] = builder.copy_as("x", builder.model_desc("x"))
    program = link(builder, outputs)

    value = net.feeds["x"]
    rounded = value.astype(FLOAT32).astype(other_type)
    results = next(SimDriver(options).load(program).run_many([[value.ravel().view(np.uint8)]]))
    for result, placed in zip(results, program.outputs.values(), strict=True):
        expected = placed.desc.pack(rounded.astype(FLOAT32))
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name, precision):
    net = Net(opset=20)
    x = net.input(np.linspace(-7, 7, 1001, dtype=np.float32))
    net.node(name.split()[0], x, **ACTIVATIONS[name])
    assert_matches(net, precision=precision)


def test_gelu_keeps_its_relative_accuracy_in_the_tail():
    values = np.array([-3e4, -30, -9, -5, -2, -1e-3, 0, 1e-3, 4, 3e4], np.float32)
    net = Net(opset=20)
    net.Gelu(net.input(values))
    (result,) = sim_session(net, precision="fp32").run(None, net.feeds)
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in values.tolist()]
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("shape", [(3,), (2, 5, 7, 3), (1, 3, 900, 901)])
def test_add_and_clip(shape, precision):
    net = Net()
    net.Clip(net.Add(net.input(shape), net.input(shape)), -1.0, 1.5)
    assert_matches(net, precision=precision)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("shape", [(1, 5, 1, 2), (9, 400, 7, 7), (1, 17, 101, 53), (2, 16, 8, 8)])
def test_global_average(shape, precision):
    net = Net()
    net.GlobalAveragePool(net.input(net.random(*shape) + 1))
    assert_matches(net, precision=precision)


def test_global_average_sums_past_the_range_of_fp16():
    net = Net()
    net.GlobalAveragePool(net.input(np.full((1, 16, 128, 128), 6, np.float32)))
    assert (sim_session(net).run(None, net.feeds)[0] == 6).all()
