"""Each kind of graph that fp16 cannot compute is right on `sim`, and only it is widened."""

import numpy as np
import pytest
from onnx import TensorProto

from im2cube.graph.passes import assign_types as typing_pass
from tests.conformance.random_graphs import error
from tests.conformance.support import run_allowing_host
from tests.conformance.variants import SPELLINGS
from tests.models import Net, with_types
from tests.validate.support import block

UNSAFE = {}


def unsafe(reason):
    """Registers a graph, with the reason of its static rule, or None if it is the guard's."""

    def register(build):
        UNSAFE[build.__name__] = build, reason
        return build

    return register


def features(net, scale=1.0):
    return net.conv(net.input(net.random(1, 3, 5, 5, scale=scale)), 3, 5, bias=False, name="stem")


def head(net, x):
    return net.conv(x, 5, 4, name="head")


@unsafe("a constant overflows fp16")
def large_factor(net):
    head(net, net.Div(net.Relu(net.Mul(net.Tanh(features(net)), 1e6)), 1e6))


@unsafe("a constant overflows fp16")
def large_border(net):
    padded = net.Pad(features(net), [0, 0, 1, 1, 0, 0, 1, 1], 1e5)
    net.AveragePool(padded, kernel_shape=[3, 3])


@unsafe(None)
def tiny_weights(net):
    net.Conv(features(net, 1e3), net.random(5, 5, 1, 1, scale=1e-8))


@unsafe(None)
def root_mean_square(net):
    x = features(net, 300)
    head(net, net.Div(x, net.Sqrt(net.GlobalAveragePool(net.Mul(x, x)))))


@unsafe(None)
def squares_under_a_box_filter(net):
    x = features(net, 1e-4)
    net.Sqrt(net.Conv(net.Pow(x, 2.0), np.ones((1, 5, 3, 3), np.float32)))


@unsafe(None)
def length_of_a_gradient(net):
    x = features(net, 300)
    y = net.Relu(x)
    net.Sqrt(net.Add(net.Mul(x, x), net.Mul(y, y)))


@unsafe(None)
def added_epsilon(net):
    x = net.Relu(features(net))
    head(net, net.Mul(x, net.Div(1.0, net.Add(x, 1e-6))))


@unsafe(None)
def clamped_divisor(net):
    x = net.Relu(features(net))
    head(net, net.Div(x, net.Clip(x, 1e-12)))


@unsafe(None)
def large_mean(net):
    x = net.Relu(net.Conv(features(net), net.random(5, 5, 1, 1), [1000.0] * 5))
    head(net, net.BatchNormalization(x, [1.0] * 5, [0.0] * 5, [1000.0] * 5, [3.0] * 5))


@unsafe("arithmetic on values cast from integers")
def flat_indices(net):
    index = net.Cast(net.input(np.arange(16001, 16011)), to=TensorProto.FLOAT)
    net.Sub(index, net.Mul(net.Floor(net.Div(index, 130.0)), 130.0))


@unsafe(None)
def sixteen_bit_pixels(net):
    pixels = net.input(np.float32(net.rng.integers(60000, 60050, (1, 5, 5, 5))))
    head(net, net.Div(net.Sub(net.MaxPool(pixels, kernel_shape=[2, 2]), 60000.0), 50.0))


@unsafe("decoding after the last conv")
def box_widths(net):
    offsets, anchors = net.Sigmoid(features(net)), net.random(5, 5, scale=20) + 600.0
    net.Sub(net.Add(anchors, offsets), net.Sub(anchors, offsets))


def sim_error(net, **options):
    (actual,), _ = run_allowing_host(net.model(), "sim", net.feeds, **options)
    return error(actual, net.expected()[0])


def reasons(net, precision="fp16", fuse=True, **options):
    steps = with_types(net.graph(fuse=fuse), precision, **options).steps
    return {node: step.widened for step in steps for node in step.nodes if step.widened}


@pytest.mark.filterwarnings("ignore::im2cube.errors.WidenedWarning")
@pytest.mark.parametrize("name", UNSAFE)
def test_what_fp16_would_get_wrong_is_right(name, monkeypatch):
    (build, reason), net = UNSAFE[name], Net()
    build(net)
    assert reason in (reasons(net, fuse=False).values() or [None]) and "head" not in reasons(net)
    assert reasons(net, "fp32") == {}
    assert sim_error(net) < 3e-3
    assert sim_error(net, fuse=False) < 3e-3
    monkeypatch.setattr(typing_pass, "find_unsafe", lambda graph, dtype: {})
    assert not sim_error(net, fuse=False, guard=False) < 1e-2


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_classifier_stays_narrow(spelling):
    net = block()
    y = SPELLINGS[spelling](net, net.batch_norm(net.nodes[-1].output[0], 8))
    y = net.Clip(y, -3.4e38, 3.4e38)
    net.Add(net.MatMul(net.Flatten(net.GlobalAveragePool(y)), net.random(8, 4)), net.random(4))
    assert reasons(net) == {}


CHOICES = {
    "comparison": lambda net, x: net.Greater(x, 0.5),
    "ArgMax": lambda net, x: net.ArgMax(x, axis=1),
    "TopK": lambda net, x: net.TopK(x, [2], outputs=2),
    "Floor": lambda net, x: net.Floor(x),
    "index": lambda net, x: net.Cast(x, to=TensorProto.INT64),
    "grid": lambda net, x: net.GridSample(
        net.input(net.random(1, 1, 4, 4)), net.Reshape(x, [1, -1, 5, 2])
    ),
}


@pytest.mark.parametrize("kind", CHOICES)
def test_what_feeds_a_choice_is_wide_from_the_last_conv(kind):
    net = Net()
    y = net.Sigmoid(head(net, net.Relu(features(net))))
    CHOICES[kind](net, net.MaxPool(y, kernel_shape=[1, 1], name="pool"))
    found = reasons(net)
    assert found["head"] == found["pool"] == "it feeds a choice or a coordinate"
    assert "stem" not in found


def test_a_files_casts_to_float32_are_honoured():
    net = Net(dtype=np.float16)
    x = net.Cast(features(net), to=TensorProto.FLOAT)
    y = net.MatMul(x, net.Relu(x), name="product")
    net.Cast(head(net, net.Cast(y, to=TensorProto.FLOAT16)), to=TensorProto.FLOAT)
    found = reasons(net)
    assert found["product"] == "the file casts to float32"
    assert not {"stem", "head"} & found.keys()


def test_a_float32_model_that_is_fed_fp16_is_not_widened():
    net = Net()
    x = net.Cast(net.input(net.random(1, 3, 8, 8).astype(np.float16)), to=TensorProto.FLOAT)
    net.Relu(net.Conv(x, net.random(5, 3, 1, 1)))
    assert reasons(net) == {}


def test_an_fp16_model_is_left_as_its_author_typed_it():
    net = Net(dtype=np.float16)
    box_widths(net)
    assert reasons(net) == {}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_weights_that_overflow_only_once_folded(dtype):
    net = Net(dtype=dtype)
    net.Mul(net.Conv(features(net, 1e-2), net.random(5, 5, 1, 1, scale=300)), 1000.0)
    assert sim_error(net) < 3e-3


def test_a_batch_norm_cancels_where_it_should_after_rounding():
    net = Net(dtype=np.float16)
    x = net.input(np.float16([999, 1000, 1001]).reshape(1, 1, 1, 3))
    net.BatchNormalization(x, [1.0], [0.0], [1000.0], [3.0])
    assert sim_error(net) < 1e-3


@pytest.mark.parametrize(
    ("pattern", "nodes"),
    [("stem", {"stem"}), ("dw*", {"dw", "dw.relu6"}), ("Add", {"project", "add"})],
)
def test_keep_fp32_takes_names_globs_and_operator_types(pattern, nodes):
    assert reasons(block(), keep_fp32=[pattern]) == dict.fromkeys(nodes, "asked for")
