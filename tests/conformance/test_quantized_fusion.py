"""8-bit steps that are fused: which steps the plan has, and that each gives ONNX's result."""

import numpy as np
import onnx
import pytest

from im2cube import Session
from im2cube.validate import validate
from tests.quantized import QdqNet


def checked_steps(net, device="sim", **options):
    """The steps between the first quantizer and the last dequantizer, once `validate` passes."""
    report = validate(net.model(), net.feeds, device=device, strict=True, **options)
    assert report.passed, report
    with Session(net.model(), device, **options) as session:
        steps = session.plan(net.feeds).graph.steps
    assert steps[0].op.title == "Quantize"
    return steps[1 : -1 if steps[-1].op.title == "Dequantize" else None]


def kinds(steps):
    return [type(step.op).__name__ + "8" * step.is_quantized for step in steps]


def start(shape=(1, 32, 6, 5), integer_type=np.int8):
    net = QdqNet(integer_type)
    return net, net.pair(net.input(shape))


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_onnxruntimes_silu_is_one_step(device):
    net, x = start()
    net.pair(net.Mul(x, net.pair(net.Sigmoid(x))))
    assert kinds(checked_steps(net, device)) == ["Formula8"]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_change_of_scale_alone_stays_in_8_bits(device):
    net, x = start()
    net.pair(net.pair(net.qconv(x, 32, 32)), 0.037, 3)
    assert kinds(checked_steps(net, device)) == ["Conv8", "Formula8"]


def test_a_gate_joins_its_product():
    net, x = start((2, 40, 6, 5))
    gate = net.pair(net.HardSigmoid(net.pair(net.GlobalAveragePool(x))))
    net.pair(net.Mul(x, gate))
    assert kinds(checked_steps(net)) == ["GlobalAverage8", "Formula8"]


@pytest.mark.parametrize(
    ("batch", "channels", "integer_type"), [(1, 32, np.int8), (2, 32, np.uint8), (2, 20, np.int8)]
)
def test_a_concat_between_scales_is_a_copy_and_joins_the_norm_after_it(
    batch, channels, integer_type
):
    net, x = start((batch, 32, 6, 5), integer_type)
    first = net.pair(net.qconv(x, 32, channels))
    second = net.pair(net.Relu(net.qconv(first, channels, 32)))
    y = net.pair(net.Concat(first, second, axis=1), 0.037, 3)
    gain, shift, mean = (net.random(channels + 32) for _ in range(3))
    net.pair(net.BatchNormalization(y, gain, shift, mean, np.ones_like(mean)))
    assert kinds(checked_steps(net)) == ["Conv8", "Conv8", "Gather", "Formula8"]
    steps = Session(net.model(), "sim").plan(net.feeds).steps
    assert "in place" in [step.tiling for step in steps]
    assert all(step.nodes for step in steps) == (channels == 32)  # else the layout changes


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_convs_run_in_8_bits_through_the_casts_of_an_fp16_model(device):
    net, x = start()
    for _ in range(2):
        operands = (x, *net.weights(x, (32, 32, 1, 1)))
        y = net.Relu(net.Conv(*(net.Cast(each, to=onnx.TensorProto.FLOAT16) for each in operands)))
        x = net.pair(net.Cast(y, to=onnx.TensorProto.FLOAT))
    assert kinds(checked_steps(net, device)) == ["Conv8", "Conv8"]


LAYERS = {
    "pointwise": ((1, 40, 6, 5), {}),
    "3x3": ((2, 48, 9, 7), {"kernel": 3, "pads": [1] * 4}),
    "depthwise": ((1, 80, 7, 7), {"kernel": 3, "group": 80, "pads": [1] * 4}),
    "one pixel": ((3, 40, 1, 1), {}),
}


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_conv_whose_result_stays_float_sums_in_8_bits(layer, device):
    """As TensorRT's files have it: a float bias, and quantizers only before convs."""
    shape, options = LAYERS[layer]
    net, x = start(shape, np.uint8)
    channels = shape[1]
    y = net.qconv(x, channels, channels, bias=False, **options)
    y = net.Relu(net.Add(y, net.random(channels, 1, 1)))
    net.HardSwish(net.Add(net.qconv(net.pair(y), channels, channels, **options), y))
    in_float = ["Dequantize", "Conv"]
    conv = in_float if (device, layer) == ("cpu", "depthwise") else ["Conv8"]
    assert kinds(checked_steps(net, device)) == [*conv, "Quantize", *conv]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_so_does_a_classifier(device):
    net, x = start((3, 70))
    net.qgemm(x, 70, 50)
    assert kinds(checked_steps(net, device)) == ["MatMul8"]
    steps = Session(net.model(), device).plan(net.feeds).steps
    assert [step.precision for step in steps if step.macs] == ["int8"]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_residual_an_activation_and_gains_before_the_quantizer_are_the_convs(layer):
    shape, options = LAYERS[layer]
    net, x = start(shape)
    channels = shape[1]
    y = net.pair(net.Relu(net.Add(net.qconv(x, channels, channels, **options), x)))
    y = net.qconv(y, channels, channels, **options)
    net.pair(net.Mul(net.Mul(y, net.Sigmoid(y)), net.random(channels, 1, 1)))
    assert kinds(checked_steps(net)) == ["Conv8", "Conv8"]


@pytest.mark.parametrize("integer_type", [np.int8, np.uint8])
@pytest.mark.parametrize("is_silu", [False, True])
def test_an_activation_between_quantizers_is_the_convs_epilogue(is_silu, integer_type):
    net, x = start((2, 40, 9, 7), integer_type)
    y = net.pair(net.qconv(x, 40, 72))
    gate = is_silu and net.pair(net.Sigmoid(y), 1 / 255, np.iinfo(integer_type).min)
    net.pair(net.Mul(y, gate) if is_silu else net.HardSwish(y))
    checked_steps(net)
    steps = Session(net.model(), "sim").plan(net.feeds).steps
    assert [step.unit for step in steps] == ["vector", "mixed", "vector"]


def test_such_convs_write_into_a_concat():
    net, x = start((2, 32, 6, 5))
    halves = (net.pair(net.HardSwish(net.qconv(x, 32, 32)), 0.02, -90) for _ in range(2))
    net.pair(net.Concat(*halves, axis=1), 0.02, -90)
    assert kinds(checked_steps(net)) == ["Conv8", "Conv8", "Gather"]


@pytest.mark.filterwarnings("ignore::im2cube.errors.WidenedWarning")
@pytest.mark.parametrize("is_quantized", [False, True])
def test_sums_that_overflow_fp16_are_not_hidden_by_what_follows(is_quantized):
    net = QdqNet()
    x = net.pair(net.input(net.random(1, 32, 4, 4, scale=1e5)))
    y = net.HardSwish(net.qconv(x, 32, 32, bias=False))
    y = net.pair(y) if is_quantized else net.Softmax(net.Mul(y, 1e-5), axis=1)
    (actual,), (expected,) = Session(net.model(), "sim").run(None, net.feeds), net.expected(y)
    np.testing.assert_allclose(actual, expected, atol=expected.max() / 200)


@pytest.mark.parametrize(("batch", "integer_type"), [(1, np.int8), (2, np.uint8)])
def test_a_conv_gives_its_result_the_scale_of_the_concat_after_it(batch, integer_type):
    net, x = start((batch, 32, 6, 5), integer_type)
    halves = (net.pair(net.qconv(x, 32, 32), scale, 9) for scale in (0.02, 0.037))
    net.pair(net.Concat(*halves, axis=1), 0.037, 9)
    assert kinds(checked_steps(net)) == ["Conv8", "Formula8", "Conv8", "Gather"]
    steps = Session(net.model(), "sim").plan(net.feeds).steps
    assert [step.unit for step in steps if step.macs] == ["mixed", "cube"]
    assert not any(step.operator == "Rescale" for step in steps)


@pytest.mark.parametrize(
    ("shape", "is_formula"),
    [((3, 70, 5, 7), False), ((1, 40, 30, 30), False), ((1, 8, 150, 150), True)],
)
def test_an_average_is_one_stage_unless_its_planes_are_large_and_few(shape, is_formula):
    net = QdqNet(np.uint8)
    net.pair(
        net.GlobalAveragePool(
            net.pair(net.input(net.random(*shape) + net.random(*shape[:2], 1, 1)))
        )
    )
    assert kinds(checked_steps(net)) == ["GlobalAverage8"]
    steps = Session(net.model(), "sim").plan(net.feeds).steps
    assert (
        any("a tile" in step.tiling for step in steps if step.operator == "GlobalAverage")
        == is_formula
    )


@pytest.mark.parametrize(("least", "watches"), [(1.0, 0), (0.5, 1)])
def test_an_overflow_needs_no_watch_if_it_only_grows_until_a_quantizer(least, watches):
    net = QdqNet()
    x = net.HardSwish(net.Conv(net.input((1, 16, 4, 4)), net.random(16, 16, 1, 1, scale=1e3)))
    gains = np.linspace(least, 2, 16, dtype=np.float32).reshape(-1, 1, 1)
    net.qconv(net.pair(net.Mul(x, gains), 100.0, 0), 16, 16)
    steps = Session(net.model(), "sim").plan(net.feeds).steps
    assert sum(step.operator == "Watch" for step in steps) == watches
