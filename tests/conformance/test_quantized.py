"""Quantized files from other tools, on every device."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image

from im2cube import Session
from im2cube.errors import ModelError
from im2cube.graph.load import load_model
from im2cube.inputs import Preprocessing, read_feeds
from im2cube.validate import validate
from im2cube.validate.metrics import relative_l2
from tests.cli.support import cli
from tests.conformance.support import DEVICES, FP16_TOLERANCE, assert_close, run_allowing_host
from tests.quantized import QdqNet

CASES = ("qdq", "qoperator", "tflite", "qat", "dynamic")
MODELS = (
    *("v1-0.75-qdq-s8", "v2-qdq-s8", "v2-qdq-u8", "v2-qoperator", "v2-tflite-qdq"),
    "v3-large-untrained-qdq-s8",
)
CLASSES = {"coffee.png": 968, "hot_dog.jpg": 935, "parrot.jpg": 89}
MICROSOFT = "com.microsoft"


def u8(scale, zero_point):
    return np.array(scale, np.float32), np.array(zero_point, np.uint8)


def real(integers, scale, zero_point):
    return (integers.astype(np.float64) - zero_point) * scale


def pixels(net, *shape):
    return net.rng.integers(0, 256, shape, np.uint8)


def stored_tensors(folder):
    return (
        onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{name}_0.pb"))
        for name in ("input", "output")
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_cases(shared, case, device):
    folder = shared / "cases-int8" / f"int8-{case}"
    step = json.loads((folder.parent / "cases.json").read_text())[folder.name]["step"]
    x, expected = stored_tensors(folder)
    (actual,), on_host = run_allowing_host(folder / "model.onnx", device, {"x": x})
    assert case == "dynamic" or not on_host
    errors = np.abs(actual.astype(np.float64) - expected) / step
    assert actual.dtype == expected.dtype and errors.max() <= 3.01 and errors.mean() <= 0.5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["qdq-16bit", "qdq-4bit-weights", "qdq-channel-activations"])
def test_other_widths_and_scales_for_each_channel_stay_on_the_device(shared, name, device):
    folder = shared / "cases-quantised" / name
    case = json.loads((folder.parent / "cases.json").read_text())[name]
    x, expected = stored_tensors(folder)
    with Session(folder / "model.onnx", device, strict=True) as session:
        (actual,) = session.run(None, {"x": x})
        assert not session.widened
    if "step" in case:
        errors = np.abs(actual - expected) / case["step"]
        assert errors.max() <= 3.01 and errors.mean() <= 0.5
    else:
        assert_close([actual], [expected], FP16_TOLERANCE if device == "sim" else case["tolerance"])
    assert validate(folder / "model.onnx", {"x": x}, device=device).passed


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.uint8, np.int16])
def test_a_pair_without_a_kernel_rounds_and_saturates_as_onnx_does(dtype, device):
    net = QdqNet()
    x = net.input(np.linspace(-9000, 9000, 72, dtype=np.float32).reshape(1, 4, 3, 6) // 64 / 4)
    scales, zeros = np.array([0.5, 2**-11, 4], np.float32), np.array([0, 3, 5], dtype)
    integers = net.QuantizeLinear(x, scales, zeros, axis=-2)
    outputs = [net.DequantizeLinear(integers, scales, z, axis=2) for z in (zeros, zeros[::-1])]
    with Session(net.model(*outputs), device, strict=True, precision="fp32", fuse=False) as session:
        actual = session.run(None, net.feeds)
    np.testing.assert_array_equal(actual, net.expected(*outputs, float_type=None))


@pytest.mark.parametrize(
    ("name", "device"), [*((name, "cpu") for name in MODELS), ("v1-0.75-qdq-s8", "sim")]
)
def test_models(shared, name, device):
    path = shared / f"models-int8/mobilenet-{name}.onnx"
    stored = np.load(path.with_suffix(".npz"))
    feeds = {"input": stored["input"].astype(np.float32)}
    with Session(path, device, strict=True) as session:
        assert relative_l2(session.run(None, feeds)[0], stored["output"]) <= 0.1
        assert {step.precision for step in session.plan(feeds).steps if step.macs} == {"int8"}
        if device == "cpu" and "untrained" not in name:
            photos = [str(shared / "photos" / each) for each in CLASSES]
            batches = read_feeds(session.model, photos, Preprocessing((128 / 255,), (128 / 255,)))
            assert [session.run(None, b.feeds)[0].argmax() for b in batches] == [*CLASSES.values()]


def test_the_reference_gives_onnxruntimes_own_result_for_a_qoperator_model(shared):
    path = shared / "models-int8/mobilenet-v2-qoperator.onnx"
    stored = np.load(path.with_suffix(".npz"))
    (actual,) = Session(path, "numpy").run(None, {"input": stored["input"]})
    np.testing.assert_array_equal(actual, stored["output"])


def test_the_reference_sums_integers_exactly():
    """Sums pass 2^24 and then cancel, which float32 cannot follow."""
    net = QdqNet(opset=13)
    x = np.tile(net.rng.integers(200, 256, (1, 4000, 1, 3), np.uint8), (1, 2, 1, 1))
    half = net.rng.integers(100, 128, (5, 4000, 1, 1), np.int8)
    weight, bias = np.concatenate([half, -half], axis=1), np.arange(5, dtype=np.int32) * 7
    scales = np.full(5, 0.3, np.float32), np.zeros(5, np.int8)
    net.QLinearConv(net.input(x), *u8(0.7, 0), weight, *scales, *u8(0.21, 100), bias)
    (actual,) = Session(net.model(), "numpy").run(None, net.feeds)
    assert (actual == 100 + bias[:, None, None]).all()


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


A, B, Y = u8(0.02, 120), u8(0.03, 90), u8(0.025, 110)
UNARY = [
    ("QLinearSigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
    ("QLinearLeakyRelu", {"alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    ("QLinearSoftmax", {"axis": 1, "opset": 13}, softmax),
    ("QLinearGlobalAveragePool", {"channels_last": 0}, lambda x: x.mean((2, 3), keepdims=True)),
    ("QLinearGlobalAveragePool", {"channels_last": 1}, lambda x: x.mean((1, 2), keepdims=True)),
    ("QLinearAveragePool", {"kernel_shape": [1, 3]}, lambda x: x.mean(3, keepdims=True)),
]


def assert_one_step(net, device, expected):
    (actual,), _ = run_allowing_host(net.model(), device, net.feeds)
    assert actual.dtype == np.uint8
    assert np.abs(actual - np.clip(expected / Y[0] + Y[1], 0, 255)).max() < 0.8


@pytest.mark.parametrize("device", ["numpy", "cpu"])
class TestOnnxruntimesOperators:
    @pytest.mark.parametrize(("op_type", "attributes", "function"), UNARY)
    def test_of_one_input(self, op_type, attributes, function, device):
        net = QdqNet()
        x = pixels(net, 2, 5, 4, 3)
        net.node(op_type, net.input(x), *A, *Y, domain=MICROSOFT, **attributes)
        assert_one_step(net, device, function(real(x, *A)))

    @pytest.mark.parametrize(("op_type", "function"), [("Add", np.add), ("Mul", np.multiply)])
    def test_of_two(self, op_type, function, device):
        net = QdqNet()
        a, b = pixels(net, 2, 5, 4, 3), pixels(net, 2, 5, 1, 1)
        net.node(f"QLinear{op_type}", net.input(a), *A, net.input(b), *B, *Y, domain=MICROSOFT)
        assert_one_step(net, device, function(real(a, *A), real(b, *B)))

    def test_concat(self, device):
        net = QdqNet()
        a, b = pixels(net, 1, 5, 2, 3), pixels(net, 1, 2, 2, 3)
        net.QLinearConcat(*Y, net.input(a), *A, net.input(b), *B, axis=1, domain=MICROSOFT)
        assert_one_step(net, device, np.concatenate([real(a, *A), real(b, *B)], axis=1))

    def test_concat_between_convs(self, device):
        net = QdqNet(np.uint8)
        x = net.pair(net.input((1, 3, 2, 2)))
        halves = (net.pair(net.qconv(x, 3, 18)) for _ in range(2))
        y = net.qconv(net.pair(net.Concat(*halves, axis=1)), 36, 4)
        net.QuantizeLinear(y, *Y)
        assert_one_step(net, device, net.expected(y)[0])

    @pytest.mark.parametrize("flipped", [0, 1])
    def test_gemm(self, flipped, device):
        net = QdqNet()
        a, b, bias = pixels(net, 3, 4), pixels(net, 4, 4), np.arange(4, dtype=np.int32) * 900
        scales = u8([0.01, 0.02, 0.005, 0.01], [100, 128, 90, 140])
        stored = b.T.copy() if flipped else b
        given = {"alpha": 0.5, "transB": flipped, "domain": MICROSOFT}
        net.QGemm(net.input(a), *A, stored, *scales, bias, *Y, **given)
        assert_one_step(net, device, (real(a, *A) @ real(b, *scales) + bias * A[0] * scales[0]) / 2)


def test_small_floats_are_refused_on_opening():
    net = QdqNet(ml_dtypes.float8_e4m3fn)
    net.pair(net.input((1, 4), declared=["N", 4]), 0.1, 0)
    with pytest.raises(ModelError, match=r"quantized to float8_e4m3fn.*only integers"):
        load_model(net.model())


def test_scales_that_do_not_fit_their_axis_are_named():
    net = QdqNet()
    weight = net.DequantizeLinear(np.ones((4, 3, 1, 1), np.int8), np.ones(5, np.float32), axis=0)
    net.Conv(net.input((1, 3, 2, 2)), weight)
    with pytest.raises(ModelError, match="has 5 values, but axis 0 of the input has 4"):
        Session(net.model(), "cpu").run(None, net.feeds)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_photo_is_classified_by_a_model_with_8_bit_ends(tmp_path, dtype):
    """The classes are red, green and blue; with 500 more, the 8-bit shares sum to well below 1."""
    net, lowest = QdqNet(), np.iinfo(dtype).min
    x = net.input(np.zeros((1, 4, 4, 3), dtype))
    x = net.DequantizeLinear(x, np.float32(1 / 255), np.array(lowest, dtype))
    logits = net.MatMul(net.ReduceMean(x, [1, 2], keepdims=0), 8 * np.eye(3, 503, dtype=np.float32))
    net.QuantizeLinear(net.Softmax(logits), np.float32(1 / 256), np.array(lowest, dtype))
    Image.new("RGB", (8, 8), (0, 255, 0)).save(tmp_path / "green.png")
    shown = cli("run", net.save(tmp_path / "m.onnx"), tmp_path / "green.png", "--json", "-")
    best = shown.json["results"][0]["top"][0]
    assert best["index"] == 1
    assert best["score"] == pytest.approx(np.exp(8) / (np.exp(8) + 502), abs=1 / 256)
