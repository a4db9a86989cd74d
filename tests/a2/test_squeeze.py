"""A global average and the products after it, in two stages."""

import numpy as np
import pytest

from im2cube.a2 import offers
from im2cube.a2.offers import OfferContext
from im2cube.a2.ops import block, quantized_squeeze
from im2cube.a2.tiling.splits import output_splits
from im2cube.bench import bench
from im2cube.validate import validate
from tests.a2.support import assert_matches, plan_of, sim_session
from tests.models import Net
from tests.quantized import QdqNet


def gated(shape, hidden, gate="HardSigmoid"):
    net, channels = Net(), shape[1]
    x = net.input(shape)
    net.feeds[x] += net.random(shape[0], channels, 1, 1)
    y = net.Relu(net.conv(net.GlobalAveragePool(x), channels, hidden))
    net.Mul(x, net.node(gate, net.conv(y, hidden, channels)))
    return net


def mobile_block(batch, channels, size, activation):
    """A depthwise conv, a squeeze-and-excite and a projection."""
    net = Net()
    x = net.input((batch, channels, size, size))
    y = net.node(activation, net.conv(x, channels, channels, 5, channels, pads=[2] * 4))
    hidden = net.Relu(net.conv(net.GlobalAveragePool(y), channels, 10))
    gate = net.HardSigmoid(net.conv(hidden, 10, channels))
    net.Add(net.conv(net.Mul(y, gate), channels, channels), x)
    return net


def classifier(shape, classes):
    net = Net()
    pooled = net.Flatten(net.GlobalAveragePool(net.input(shape)))
    net.Gemm(pooled, net.random(classes, shape[1]), net.random(classes), transB=1)
    return net


def head(shape, hidden):
    """A classifier of two layers, as MobileNetV3's."""
    net = Net()
    wide = net.HardSwish(net.conv(net.GlobalAveragePool(net.input(shape)), shape[1], hidden))
    net.Gemm(net.Flatten(wide), net.random(10, hidden), net.random(10), transB=1)
    return net


def operators(plan):
    return [step.operator for step in plan.steps if step.nodes]


@pytest.mark.parametrize("split", [0, 1], ids=["by planes", "by pixels"])
@pytest.mark.parametrize(
    ("net", "name"),
    [
        (gated((1, 40, 5, 7), 10), "Squeeze-and-excite"),
        (gated((1, 3, 29, 3), 1, "Sigmoid"), "Squeeze-and-excite"),
        (gated((1, 401, 2, 2), 70), "Squeeze-and-excite"),
        (classifier((1, 50, 3, 3), 131), "GlobalAverage, MatMul"),
    ],
)
def test_either_split_gives_the_same_result(net, name, split, monkeypatch):
    monkeypatch.setattr(offers, "output_splits", lambda *args: [output_splits(*args)[split]])
    assert operators(assert_matches(net, barrier_us=20)) == [name]


@pytest.mark.parametrize("hidden", [64, 131])
def test_the_first_layer_of_a_classifier_is_stored_for_the_cube(hidden):
    net = head((1, 50, 3, 3), hidden)
    assert operators(assert_matches(net, guard=False))[0] == "GlobalAverage, MatMul"
    assert validate(net.model(), net.feeds, device="sim").passed


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 16, 4, 4), {}),
        ((1, 16, 4, 4), {"fuse": False}),
        ((1, 16, 4, 4), {"precision": "fp32"}),
        ((1, 16, 300, 300), {}),
    ],
)
def test_what_the_kernels_cannot_do_stays_apart(shape, options):
    assert "GlobalAverage" in operators(plan_of(gated(shape, 4), **options))


@pytest.mark.parametrize("net", [gated((1, 40, 5, 7), 10), classifier((1, 50, 3, 3), 20)])
def test_the_fused_step_validates(net):
    assert validate(net.model(), net.feeds, device="sim").passed


@pytest.mark.parametrize("split", [0, 1], ids=["by planes", "by pixels"])
@pytest.mark.parametrize("activation", ["HardSwish", "Softplus"])
def test_the_squeeze_applies_the_activation_of_the_conv_before(activation, split, monkeypatch):
    monkeypatch.setattr(offers, "output_splits", lambda *args: [output_splits(*args)[split]])
    net = mobile_block(1, 40, 7, activation)
    assert activation in operators(assert_matches(net, guard=False))
    assert validate(net.model(), net.feeds, device="sim").passed


def test_a_batch_needs_no_barrier_among_all_cores_from_the_depthwise_conv_to_the_projection(
    monkeypatch,
):
    monkeypatch.setattr(block, "_INSTRUCTIONS", 0)  # one small block would not pay for its code
    net = mobile_block(5, 40, 7, "HardSwish")
    assert_matches(net, barrier_us=20, guard=False)
    layers = bench(net.model(), device="sim", barrier_us=20, guard=False).layers
    assert [layer.wait_us for layer in layers if layer.step.nodes][1:] == [0] * 5
    assert "summed by the step before" in [layer.step.tiling for layer in layers]
    assert validate(net.model(), net.feeds, device="sim", barrier_us=20).passed


def quantized_gate(shape, gate="HardSigmoid", gain=1.0, dtype=np.int8):
    """A squeeze-and-excite in floats, a factor for each channel, and a quantizer that saturates."""
    net, channels = QdqNet(dtype), shape[1]
    x = net.HardSwish(net.conv(net.input(shape), channels, channels))
    if gate:
        hidden = net.Relu(net.conv(net.GlobalAveragePool(x), channels, 10))
        x = net.Mul(x, net.node(gate, net.conv(hidden, 10, channels)))
    gains = gain * net.rng.uniform(1, 4, (channels, 1, 1)).astype(np.float32)
    y = net.pair(net.Mul(x, gains), 0.02, 31)
    return net, net.integers[y], net.qconv(y, channels, 8)


def assert_rounds_alike(net, *outputs, **options):
    session = sim_session(net, *outputs, **options)
    (actual, _), (expected, _) = (
        session.run(None, net.feeds),
        net.expected(*outputs, float_type=None),
    )
    errors = np.abs(actual.astype(int) - expected)
    assert errors.max() <= 1 and errors.mean() < 0.05 and np.ptp(expected.astype(int)) > 100
    return operators(session.plan(net.feeds))


@pytest.mark.parametrize("split", [0, 1], ids=["by planes", "by pixels"])
@pytest.mark.parametrize("shape", [(1, 40, 5, 7), (1, 70, 29, 1), (1, 801, 1, 3)])
@pytest.mark.parametrize(
    ("gate", "last"), [("Sigmoid", "Squeeze-and-excite"), ("", "Mul, Quantize")]
)
def test_a_quantizer_joins_the_product_before_it(gate, last, shape, split, monkeypatch):
    monkeypatch.setattr(
        OfferContext, "splits", lambda c, desc, **_: [output_splits(desc, c.chip)[split]]
    )
    assert assert_rounds_alike(*quantized_gate(shape, gate), barrier_us=20)[-2] == last


@pytest.mark.parametrize(("shape", "dtype"), [((3, 40, 5, 7), np.uint8), ((26, 9, 2, 2), np.int8)])
def test_a_batch_is_gated_and_quantized_in_one_stage(shape, dtype):
    net, *outputs = quantized_gate(shape, dtype=dtype)
    assert assert_rounds_alike(net, *outputs, barrier_us=20)[-2] == "Mul, Quantize"
    assert validate(net.model(), net.feeds, device="sim").passed


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"gate": "Relu"}, {}),
        ({"gain": 1e3}, {}),
        ({}, {"precision": "fp32"}),
        ({}, {"fuse": False}),
    ],
)
def test_a_quantizer_stays_apart_where_fp16_may_not_hold_its_factors(changes, options):
    assert "Quantize" in operators(plan_of(*quantized_gate((1, 16, 4, 4), **changes), **options))


def rounded_throughout(shape, hidden, dtype, curve):
    """A squeeze-and-excite with a quantizer after each node, as onnxruntime writes it."""
    net, channels = QdqNet(dtype), shape[1]
    source = net.input(shape)
    net.feeds[source] += net.random(1, channels, 1, 1)
    x = net.pair(source)
    y = net.qconv(net.pair(net.GlobalAveragePool(x)), channels, hidden, zero_point=20)
    if curve == "Sigmoid":
        y = net.pair(y)
        y = net.pair(net.Mul(y, net.pair(net.Sigmoid(y))))
    else:
        y = net.pair(net.Relu(y), zero_point=100, scale=0.1)
    gate = net.pair(net.node(curve, net.pair(net.qconv(y, hidden, channels))))
    y = net.pair(net.Mul(x, gate))
    return net, net.integers[y], net.qconv(y, channels, 8)


@pytest.mark.parametrize("split", [0, 1], ids=["by planes", "by pixels"])
@pytest.mark.parametrize(
    "case",
    [
        ((1, 40, 5, 7), 10, np.int8, "Sigmoid"),
        ((1, 70, 29, 1), 20, np.uint8, "HardSigmoid"),
        ((1, 170, 2, 3), 3, np.int8, "HardSigmoid"),
    ],
)
def test_quantizers_inside_need_no_more_stages(case, split, monkeypatch):
    monkeypatch.setattr(
        OfferContext, "splits", lambda c, desc, **_: [output_splits(desc, c.chip)[split]]
    )
    found = assert_rounds_alike(*rounded_throughout(*case), barrier_us=20)
    assert found[:2] == ["Quantize", "Squeeze-and-excite"]


def test_validate_finds_a_wrong_rounding_inside(monkeypatch):
    net, *_ = rounded_throughout((1, 40, 5, 7), 10, np.int8, "Sigmoid")
    assert validate(net.model(), net.feeds, device="sim", barrier_us=20).passed
    grid = quantized_squeeze._grid
    monkeypatch.setattr(quantized_squeeze, "_grid", lambda kind: grid(kind) | {"low": 0})
    steps = validate(net.model(), net.feeds, device="sim", barrier_us=20).steps
    assert [s.step.operator for s in steps if s.status == "fail"] == ["Squeeze-and-excite"]
