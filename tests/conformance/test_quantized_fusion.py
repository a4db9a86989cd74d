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
    tilings = [step.tiling for step in Session(net.model(), "sim").plan(net.feeds).steps]
    assert ("in place" in tilings) == (channels == 32)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_convs_run_in_8_bits_through_the_casts_of_an_fp16_model(device):
    net, x = start()
    for _ in range(2):
        operands = (x, *net.weights(x, (32, 32, 1, 1)))
        y = net.Relu(net.Conv(*(net.Cast(each, to=onnx.TensorProto.FLOAT16) for each in operands)))
        x = net.pair(net.Cast(y, to=onnx.TensorProto.FLOAT))
    assert kinds(checked_steps(net, device)) == ["Conv8", "Conv8"]
