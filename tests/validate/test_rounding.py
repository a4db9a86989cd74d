"""The bounds against arithmetic that is really done in a narrow type, with no device."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from im2cube.common.arrays import FLOAT32, PRECISIONS
from im2cube.graph.load import load_model
from im2cube.graph.rounding import Format
from im2cube.validate.oracle import Oracle, Subgraph
from tests.models import Net

precisions = st.sampled_from(list(PRECISIONS))
scales = st.sampled_from([1e-6, 1e-4, 1e-2, 1.0, 8.0])
seeds = st.integers(0, 1000)


def bounded(net, precision):
    model = load_model(net.model())
    output = model.outputs[0].name
    subgraph = Subgraph(model.nodes, tuple(net.feeds), (output,), precision)
    return Oracle(model, model.initializers).bounded(subgraph, net.feeds)[output]


def rounded(value, precision):
    return np.asarray(value).astype(PRECISIONS[precision]).astype(FLOAT32)


def narrow_matmul(x, weight, precision):
    """Rounded operands, summed one at a time in fp32."""
    products = rounded(x, precision)[:, :, None] * rounded(weight, precision)
    return np.cumsum(products, axis=1, dtype=FLOAT32)[:, -1]


def share(actual, expected):
    return (np.abs(actual - expected.value) / expected.error).max()


def test_formats():
    assert Format.of(PRECISIONS["fp16"]) == Format(2**-11, 2**-25, 65504, 2**-14)
    assert Format.of(PRECISIONS["bf16"]).unit == 2**-8
    assert Format.of(np.dtype(np.int32)) == Format()


@given(precisions, scales, scales, st.integers(1, 300), seeds)
def test_a_chain_stays_within_its_bound(precision, data_scale, weight_scale, terms, seed):
    net = Net(seed=seed)
    x = net.random(8, terms, scale=data_scale)
    first, second = net.random(terms, 24, scale=weight_scale), net.random(24, 5)
    net.MatMul(net.Clip(net.MatMul(net.input(x), first), 0.0, 6.0), second)
    hidden = np.clip(rounded(narrow_matmul(x, first, precision), precision), 0, 6)
    actual = rounded(narrow_matmul(hidden, second, precision), precision)
    assert share(actual, bounded(net, precision)) <= 1


@given(precisions, scales, seeds)
def test_a_folded_normalization_stays_within_its_bound(precision, gain, seed):
    net = Net(seed=seed)
    x, weight = net.random(4, 64, scale=5), net.random(64, 6)
    scale, mean = net.random(6, scale=gain), net.random(6, scale=100)
    zeros, ones = np.zeros(6, FLOAT32), np.ones(6, FLOAT32)
    net.BatchNormalization(net.MatMul(net.input(x), weight), scale, zeros, mean, ones, epsilon=0.0)
    actual = rounded(narrow_matmul(x, weight * scale, precision) - mean * scale, precision)
    assert share(actual, bounded(net, precision)) <= 1


@pytest.mark.parametrize("value", [0.1, 0.3, 1 / 3, 5.7])
def test_equal_terms_whose_errors_all_lean_one_way(value):
    net = Net()
    x, weight = np.full((1, 20_000), value, FLOAT32), np.ones((20_000, 1), FLOAT32)
    net.MatMul(net.input(x), weight)
    assert 0.01 < share(narrow_matmul(x, weight, "fp32"), bounded(net, "fp32")) <= 1


@pytest.mark.parametrize("op_type", ["Add", "BatchNormalization"])
def test_a_sum_that_starts_from_a_large_folded_shift(op_type):
    net = Net()
    x, weight = np.full((1, 300), 1e-3, FLOAT32), np.full((300, 1), 0.02, FLOAT32)
    shift, zero, one = np.float32([[8], [0], [1]])
    arguments = [shift] if op_type == "Add" else [one, shift, zero, one - 1e-5]
    net.node(op_type, net.MatMul(net.input(x), weight), *arguments)
    actual = np.cumsum([*shift, *(x[0] * weight[:, 0])], dtype=FLOAT32)[-1]
    assert 0.01 < share(actual, bounded(net, "fp32")) <= 1


def test_the_bound_is_nearly_reached():
    net = Net()
    x, weight = rounded(net.random(500, 1), "fp16"), net.random(1, 500)
    net.MatMul(net.input(x), weight)
    assert 0.8 < share(rounded(narrow_matmul(x, weight, "fp16"), "fp16"), bounded(net, "fp16")) <= 1


def test_a_clipped_element_inherits_no_error():
    net = Net()
    net.Relu(net.MatMul(net.input(np.float32([[100]])), np.float32([[-1, 1]])))
    clipped, live = bounded(net, "fp16").error[0]
    assert clipped < 1e-7 < 1e-2 < live


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_curves_computed_in_the_working_type(precision):
    dtype = PRECISIONS[precision]
    x = np.linspace(-15, 15, 3001).astype(dtype)[None]
    one = dtype.type(1)
    with np.errstate(over="ignore"):
        powers = np.exp(x - x.max())
        curves = {
            "Sigmoid": one / (one + np.exp(-x)),
            "HardSwish": x * np.clip(x * dtype.type(1 / 6) + dtype.type(0.5), 0, 1),
            "Softmax": powers / dtype.type(powers.sum(dtype=FLOAT32)),
        }
    for op_type, actual in curves.items():
        net = Net()
        net.node(op_type, net.input(x.astype(FLOAT32)))
        assert share(actual, bounded(net, precision)) <= 1, op_type
