"""Element-wise runs, reductions, normalisations and products of activations, on each device."""

import math

import numpy as np
import pytest

from im2cube import Session
from im2cube.validate import validate
from tests.conformance.support import assert_close
from tests.models import Net

TARGETS = [("cpu", "fp32"), ("sim", "fp32"), ("sim", "fp16")]
TOLERANCES = {"fp32": 1e-5, "fp16": 5e-3, "bf16": 4e-2}


def check(net, device, precision, **options):
    """Runs the net with no host step. Returns the operators of the steps that have nodes."""
    with Session(net.model(), device, precision, strict=True, **options) as session:
        assert_close(session.run(None, net.feeds), net.expected(), TOLERANCES[precision])
        result = validate(session, net.feeds)
    assert result.passed
    return [each.step.operator for each in result.steps if each.step.nodes]


def source(net, shape, after_pool):
    """A pool of one pixel changes nothing, but leaves a tensor in the device's image layout."""
    x = net.input(net.random(*shape) + 3)
    return net.MaxPool(x, kernel_shape=[1] * (len(shape) - 2)) if after_pool else x


def spelled_out_norm(net, x, axes):
    centred = net.Sub(x, net.ReduceMean(x, axes))
    variance = net.ReduceMean(net.Pow(centred, 2.0), axes)
    return net.Div(centred, net.Sqrt(net.Add(variance, 1e-5)))


def with_channel_weights(op_type, **attributes):
    return lambda net, x, shape: net.node(op_type, x, *net.random(2, shape[1]), **attributes)


BUILDERS = {
    "sum of rows": lambda net, x, shape: net.ReduceSum(x, [2], keepdims=0),
    "mean of channels": lambda net, x, shape: net.ReduceMean(x, [1]),
    "max of axes apart": lambda net, x, shape: net.ReduceMax(net.Neg(x), [0, 2]),
    "min of all": lambda net, x, shape: net.ReduceMin(x),
    "l2 of the last axis": lambda net, x, shape: net.ReduceL2(x, [-1]),
    "layer norm": lambda net, x, shape: net.LayerNormalization(x, *net.random(2, shape[-1])),
    "instance norm": with_channel_weights("InstanceNormalization"),
    "group norm": with_channel_weights("GroupNormalization", num_groups=3),
    "channel norm": lambda net, x, shape: spelled_out_norm(net, x, [1]),
    "l2 norm": lambda net, x, shape: net.LpNormalization(x, axis=1),
    "lrn": lambda net, x, shape: net.LRN(x, size=4, alpha=0.3),
    "log softmax": lambda net, x, shape: net.LogSoftmax(x, axis=1),
    "slope for each row": lambda net, x, shape: net.PRelu(net.Sub(x, 3.0), net.random(shape[2], 1)),
    "max of three": lambda net, x, shape: net.Max(
        x, net.input((1, 1, *shape[2:])), net.input((shape[0], shape[1], 1, 1))
    ),
}


@pytest.mark.parametrize(("device", "precision"), TARGETS)
@pytest.mark.parametrize("after_pool", [False, True])
@pytest.mark.parametrize("name", BUILDERS)
def test_each_kind_in_each_layout(name, after_pool, device, precision):
    net, shape = Net(21, np.float16 if precision == "fp16" else np.float32), (2, 21, 5, 3)
    BUILDERS[name](net, source(net, shape, after_pool), shape)
    check(net, device, precision)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("shape", "after_pool"),
    [((1, 1, 70_001), False), ((1, 18, 2501), True), ((1, 3, 40_001), True)],
)
def test_a_reduction_that_is_longer_than_a_tile(device, shape, after_pool):
    net = Net()
    net.InstanceNormalization(source(net, shape, after_pool), *net.random(2, shape[1]))
    check(net, device, "fp32")


def test_results_do_not_depend_on_the_threads():
    net = Net(18)
    x = spelled_out_norm(net, net.input((3, 70, 1001)), [1, 2])
    net.MatMul(net.Softmax(x), net.input((3, 1001, 130)))
    one, three = (Session(net.model(), "cpu", threads=n).run(None, net.feeds) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_a_spelled_out_norm_is_one_step_whose_squares_may_pass_fp16():
    net = Net(18, np.float16)
    spelled_out_norm(net, net.input(net.random(4, 40, scale=3000)), [1])
    assert check(net, "sim", "fp16") == ["Reductions"]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_run_of_element_wise_nodes_is_one_step(device):
    net = Net()
    x, y = net.input((2, 5, 7)), net.input((5, 1))
    size = net.Abs(x)
    net.Min(net.Mul(net.Tanh(x), net.Log(net.Add(size, 1.0))), net.Div(net.Exp(y), size))
    assert check(net, device, "fp32") == ["Elementwise"]


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_arg_max_breaks_ties_as_asked(device, op_type, last):
    for axis, after_pool in ((1, True), (3, False)):
        net = Net()
        values = net.rng.choice(np.float32([-np.inf, -1, 0, 1e-30, 1, np.inf]), (2, 19, 3, 4))
        x = net.MaxPool(net.input(values), kernel_shape=[1, 1]) if after_pool else net.input(values)
        net.node(op_type, x, axis=axis, keepdims=last, select_last_index=last)
        (actual,) = Session(net.model(), device, "fp32", strict=True).run(None, net.feeds)
        np.testing.assert_array_equal(actual, net.expected()[0], strict=True)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_where_lets_nothing_through_from_the_other_side(device):
    net = Net()
    values = np.float32([[np.nan, -0.0, np.inf], [1, np.nan, 2]])
    net.Where(np.array([False, True, False]), net.input(values), net.input(values[::-1].copy()))
    (actual,) = Session(net.model(), device, "fp32", strict=True).run(None, net.feeds)
    assert actual.tobytes() == net.expected(float_type=None)[0].tobytes()


def test_what_pytorch_spells_out_needs_no_host_step():
    net = Net(18)
    x = net.input(net.random(1, 6, 4, 3, scale=10))
    x = net.Mul(x, net.Tanh(net.Where(net.Greater(x, 20.0), x, net.Softplus(x))))
    assert check(net, "cpu", "fp32") == ["Mish"]
    squares = net.Pad(net.Unsqueeze(net.Mul(x, x), [1]), [0, 0, 1, 0, 0] * 2)
    y = net.Squeeze(net.AveragePool(squares, kernel_shape=[3, 1, 1]), [1])
    net.Div(y, net.Expand(net.Clip(net.ReduceL2(y, [1]), 1e-12), [1, 6, 4, 3]))
    assert check(net, "cpu", "fp32")[-1] == "ReduceL2"


SIZES = np.concatenate([np.geomspace(1e-30, 1e30, 1500), np.linspace(0, 80, 2500)])
FUNCTIONS = {
    "Erf": np.vectorize(math.erf),
    "Exp": np.exp,
    "Log": np.log,
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Reciprocal": np.reciprocal,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Sqrt": np.sqrt,
}


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_functions_keep_their_digits_over_the_whole_range(device, op_type):
    net = Net(18)
    x = np.float32([*SIZES, *-SIZES, np.inf, np.nan])
    net.node(op_type, net.input(x))
    (actual,) = Session(net.model(), device, "fp32", strict=True).run(None, net.feeds)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op_type](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-36)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("power", [2, 3, -5, 0.5, -0.5, -0.75])
def test_pow_keeps_signs_and_zeros(device, power):
    net = Net()
    net.Pow(net.input(np.float32([-2, -0.3, 0, 0.3, 7, np.inf])), float(power))
    (actual,) = Session(net.model(), device, "fp32", strict=True).run(None, net.feeds)
    np.testing.assert_allclose(actual, net.expected()[0], rtol=1e-6)


@pytest.mark.parametrize(("device", "precision"), [*TARGETS, ("sim", "bf16")])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 37, 21), (2, 1, 21, 19)),
        ((3, 300), (2, 300, 150)),
        ((9,), (4, 9, 2)),
        ((20, 9), (9,)),
    ],
)
def test_matmul_of_two_activations(device, precision, left, right):
    net = Net()
    net.MatMul(net.input(left), net.input(right))
    assert check(net, device, precision) == ["BatchedMatMul"]


@pytest.mark.parametrize("op_type", ["ReduceMean", "ReduceMax"])
def test_channels_in_fp32_are_reduced_to_fp16(op_type):
    net = Net(18)
    net.node(op_type, net.Conv(net.input((2, 4, 3, 3)), net.random(19, 4, 1, 1), [-9.0] * 19), [1])
    check(net, "sim", "fp16", keep_fp32="Conv")
