import math
import tracemalloc
from collections import Counter
from functools import reduce

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from PIL import Image

from im2cube import Session
from im2cube.errors import InputError, ModelError
from im2cube.execution.pipeline import build_graph
from im2cube.graph.load import load_model
from im2cube.lowering.requantization import Requantization, short_multiplier
from im2cube.quantize import AccuracyError, equalization, errors, quantize
from im2cube.quantize.calibration import Histogram
from im2cube.validate import validate
from im2cube.validate.metrics import relative_l2
from tests.cli.support import cli
from tests.models import Net, with_int8

SHAPE = (1, 3, 12, 12)


def classifier(opset=17):
    net = Net(opset)
    x = net.input(SHAPE, declared=["N", *SHAPE[1:]])
    x = net.Relu(net.batch_norm(net.conv(x, 3, 8, 3, pads=[1] * 4, name="stem"), 8))
    y = net.Clip(net.conv(x, 8, 24, name="expand"), 0.0, 6.0)
    y = net.Clip(net.conv(y, 24, 24, 3, 24, pads=[1] * 4, name="dw"), 0.0, 1.0)
    x = net.MaxPool(net.Add(x, net.conv(y, 24, 8, name="project")), kernel_shape=[2, 2])
    x = net.Concat(x, net.conv(x, 8, 4, name="side"), axis=1)
    x = net.Flatten(net.GlobalAveragePool(x))
    net.Softmax(net.Gemm(x, net.random(12, 10, scale=0.3), net.random(10), name="head"))
    return net


def declared(net):
    """With its output's shape, as ONNX's checker wants."""
    model = net.model()
    model.graph.output[0].CopyFrom(onnx.shape_inference.infer_shapes(model).graph.output[0])
    return model


def inputs(count, shape=SHAPE, seed=1):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape, np.float32) for _ in range(count))


def in_8_bits(proto, feeds):
    """The steps on a device that has every kernel."""
    model = load_model(proto)
    names = [output.name for output in model.outputs]
    graph = build_graph(model, feeds, names, fuse=True)
    return with_int8(graph)


def error_on_new_input(net, proto):
    (actual,) = Session(proto, "numpy").run(None, net.feeds)
    return relative_l2(actual, net.expected()[0])


@pytest.fixture(scope="module")
def result():
    return quantize(declared(classifier()), inputs(20))


def test_the_file_is_standard_and_close_to_the_float_model(result):
    net = classifier()
    onnx.checker.check_model(result.model, full_check=True)
    assert {node.domain for node in result.model.graph.node} == {""}
    assert result.model.graph.input[0] == net.inputs[0]
    newer = onnx.version_converter.convert_version(result.model, 21)  # which onnx.reference needs
    (theirs,) = ReferenceEvaluator(newer).run(None, net.feeds)
    assert relative_l2(theirs, net.expected()[0]) < 0.03
    assert error_on_new_input(net, result.model) < 0.03
    assert 0 < result.outputs[0].relative_l2 < 0.03 and result.outputs[0].same_top_class > 0.8
    assert (result.inputs, result.measured_inputs, result.kept_float) == (20, 8, ())


def test_it_is_made_for_the_chip(result):
    graph = in_8_bits(result.model, classifier().feeds)
    convs = {
        step.nodes[0]: (step.parts or (step,))[0] for step in graph.steps if step.op.weight_count
    }
    assert list(convs) == list(result.quantized) and len(convs) == 6
    for step in map(convs.get, ("stem", "expand", "dw", "project", "side")):
        rule = Requantization.of(step, graph)
        assert (rule.low, rule.high) == (-128, 127) and len(step.op.weight_parts()) == 1
        assert (rule.multiplier == short_multiplier(rule.multiplier)).all()
        assert np.abs(step.op.by_channel(step.op.weight)).max(axis=1).min() >= 120
    readers = {name: node.op_type for node in result.model.graph.node for name in node.input}
    after = {node.name: readers.get(node.output[0]) for node in result.model.graph.node}
    assert (after["project"], after["head"]) == ("QuantizeLinear", "Softmax")


def offset(*loud):
    """Six convs. The `loud` ones add 300 to their results, and the next takes it away again."""
    net = Net()
    x, shift = net.input((1, 8, 6, 6)), 0
    for index in range(6):
        weight = np.linalg.qr(net.random(8, 8))[0]
        bias = 300 * (index in loud) - shift * weight.sum(axis=1)
        x = net.Conv(x, weight[:, :, None, None], bias, name=f"conv{index}")
        shift = 300 * (index in loud)
    return net


def test_the_fewest_layers_stay_in_float_to_meet_the_limit():
    net, given = offset(2), list(inputs(12, (1, 8, 6, 6)))
    whole = quantize(net.model(), given, max_error=math.inf)
    assert whole.kept_float == () and whole.error > 0.3 and whole.layers[0].node == "conv2"
    assert whole.layers[0].output_error == pytest.approx(whole.error, rel=0.3)
    result = quantize(net.model(), given)
    assert result.kept_float == ("conv3",) and result.int8_share == pytest.approx(5 / 6)
    assert result.error <= result.max_error and error_on_new_input(net, result.model) < 0.1
    named = quantize(net.model(), given, keep_float=["conv[03]"])
    assert named.kept_float == ("conv0", "conv3") and named.error < result.error


def test_nothing_is_written_if_no_useful_model_meets_the_limit(tmp_path):
    net, out = offset(0, 1, 2, 3, 4), tmp_path / "q.onnx"
    with pytest.raises(AccuracyError, match="no useful int8 model"):
        quantize(net.model(), inputs(4, (1, 8, 6, 6)), out)
    for name, array in zip("ab", inputs(2, (1, 8, 6, 6)), strict=True):
        np.save(tmp_path / name, array)
    command = ("quantize", offset().save(tmp_path / "m.onnx"), *tmp_path.glob("*.npy"), "-o", out)
    failed = cli(*command, "--max-error", "1e-4")
    assert failed.status == 1 and "--max-error" in failed.err and not out.exists()
    assert "max_error" in cli(*command, "--max-error", "nan").refusal


def test_the_error_is_judged_on_inputs_that_were_held_out():
    model, given = offset().model(), list(inputs(4, (1, 8, 6, 6)))
    given[1] *= 20
    with pytest.raises(AccuracyError):
        quantize(model, given)


def test_one_array_may_hold_all_the_inputs():
    result = quantize(classifier().model(), np.concatenate(list(inputs(8))))
    assert (result.inputs, result.measured_inputs) == (8, 4)


def gated(net, x):
    gate = net.conv(net.GlobalAveragePool(x), 8, 8, bias=False, name="gate")
    return net.Mul(x, net.Sigmoid(net.Mul(gate, 0.001)))


BETWEEN = {
    "relu": lambda net, x: net.MaxPool(net.Relu(x), kernel_shape=[2, 2]),
    "relu6": lambda net, x: net.Clip(x, 0.0, 600.0),
    "hardtanh": lambda net, x: net.Clip(x, -1000.0, 1000.0),
    "hardswish": lambda net, x: net.HardSwish(x),
    "silu": lambda net, x: net.Mul(x, net.Sigmoid(x)),
    "excite": lambda net, x: gated(net, net.HardSwish(x)),
    "residual": lambda net, x: net.Add(x, net.conv(x, 8, 8, 1, 8, bias=False)),
}


def uneven(between):
    """The first channel is 100 times as large as the others, until a depthwise conv undoes that."""
    net, gains = Net(), np.array([100, *[1] * 7], np.float32).reshape(8, 1, 1, 1)
    x = between(net, net.Conv(net.input(SHAPE), net.random(8, 3, 1, 1, scale=0.5) * gains))
    net.Conv(x, net.random(8, 1, 3, 3) / gains, group=8)
    return net


@pytest.mark.parametrize("between", BETWEEN)
def test_uneven_channels_are_equalized(between, monkeypatch):
    net = uneven(BETWEEN[between])
    model = declared(net)
    proto = quantize(model, inputs(16), max_error=math.inf).model
    onnx.checker.check_model(proto, full_check=True)
    assert error_on_new_input(net, proto) < 0.06
    costs = validate(proto, net.feeds, golden=model, device="cpu").costs
    assert len(costs) > 2 and min(min(cost.snr_db, cost.own_snr_db) for cost in costs) > 20
    monkeypatch.setattr(equalization, "_groups", lambda network: [])
    assert error_on_new_input(net, quantize(model, inputs(16), max_error=math.inf).model) > 0.15


def test_a_layer_in_float_takes_its_share_of_the_factors():
    net = uneven(BETWEEN["excite"])
    result = quantize(net.model(), inputs(16), keep_float=["gate", "conv1"])
    assert len(result.quantized) == 1 and error_on_new_input(net, result.model) < 0.06


def test_weights_are_rounded_to_suit_inputs_that_move_together():
    """Each weight but the first is 0.4 of a step, and all the channels are the same."""
    net, plane = Net(), (1, 1, 8, 8)
    weight = np.full((2, 200, 1, 1), 0.4 / 127, np.float32)
    weight[:, 0] = 1
    net.Conv(net.input(net.random(*plane).repeat(200, axis=1)), weight)
    given = (each.repeat(200, axis=1) for each in inputs(16, plane))
    assert error_on_new_input(net, quantize(net.model(), given).model) < 0.03


def test_an_fp16_model_keeps_its_inputs_and_outputs():
    net = Net(dtype=np.float16)
    x = net.Clip(net.batch_norm(net.conv(net.input(SHAPE), 3, 8), 8), 0.0, 6.0)
    net.conv(net.Cast(x, to=onnx.TensorProto.FLOAT16), 8, 4)
    model = declared(net)
    result = quantize(model, (each.astype(np.float16) for each in inputs(8)))
    onnx.checker.check_model(result.model, full_check=True)
    assert (result.model.graph.input, result.model.graph.output) == (
        model.graph.input,
        model.graph.output,
    )
    assert len(result.quantized) == 2 and error_on_new_input(net, result.model) < 0.04
    assert validate(result.model, net.feeds, golden=model, device="cpu").costs[-1].snr_db > 25


def test_runs_of_the_model_stop_growing_with_the_layers(monkeypatch):
    monkeypatch.setattr(errors, "_MOST_PROBES", 4)
    run, counts = Session.run, Counter()
    for depth in (6, 12):
        net = Net()
        reduce(lambda x, _, net=net: net.conv(x, 3, 3), range(depth), net.input(SHAPE))
        monkeypatch.setattr(Session, "run", lambda *a, n=depth: counts.update([n]) or run(*a))
        assert len(quantize(net.model(), inputs(2), max_error=math.inf).layers) == depth + 1
    assert counts[6] == counts[12]


def one_dimension(net):
    return net.conv(net.Relu(net.conv(net.input((1, 3, 20)), 3, 6, (3,))), 6, 4, (1,))


def transposed(net):
    x = net.ConvTranspose(net.input((1, 4, 5, 5)), net.random(4, 3, 2, 2), group=2, strides=[2, 2])
    return net.DepthwiseConv(x, net.random(6, 1, 3, 3))


def tokens(net):
    x = net.Add(net.MatMul(net.input((2, 5, 8)), net.random(8, 6)), net.random(6))
    return net.MatMul(net.Mul(x, net.Sigmoid(x)), net.random(6, 3))


def fused_by_onnxruntime(net):
    given = {"activation": "Clip", "activation_params": [0.5, 6.0], "domain": "com.microsoft"}
    x = net.FusedConv(net.input(SHAPE), net.random(4, 3, 1, 1), **given)
    return net.conv(net.QuickGelu(x, domain="com.microsoft"), 4, 4)


def dead_channels(net):
    weight = net.random(4, 3, 1, 1) * np.array([1, 0, 1e-30, 1], np.float32).reshape(4, 1, 1, 1)
    return net.conv(net.Conv(net.input(SHAPE), weight, net.random(4)), 4, 4)


@pytest.mark.parametrize(
    "build", [one_dimension, transposed, tokens, fused_by_onnxruntime, dead_channels]
)
def test_other_kinds_of_layer_in_an_old_opset(build):
    build(net := Net(opset=11))
    model = net.model()
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.output[0].type.tensor_type.shape.dim.extend(
        onnx.TensorShapeProto.Dimension(dim_value=size) for size in net.expected()[0].shape
    )
    proto = quantize(model, [net.feeds, *inputs(5, net.feeds["x"].shape)]).model
    onnx.checker.check_model(proto, full_check=True)
    assert error_on_new_input(net, proto) < 0.04
    steps = in_8_bits(proto, net.feeds).steps
    assert [s.op.weight_scale is not None for s in steps if s.op.weight_count] == [True, True]


def test_the_bias_makes_up_for_rounded_weights():
    """Every weight but the first is rounded down, and every input is near 1."""
    net = Net()
    weight = np.full((2, 200, 1, 1), 0.4 / 127, np.float32)
    weight[:, 0] = 1
    net.Conv(net.input(1 + net.random(1, 200, 4, 4, scale=0.01)), weight)
    assert error_on_new_input(net, quantize(net.model(), [net.feeds] * 2).model) < 0.02


def test_a_rare_outlier_does_not_take_the_whole_range():
    histogram = Histogram()
    histogram.add(np.append(np.random.default_rng(0).random(10**7, np.float32), np.float32(4)))
    assert 1 / 255 <= histogram.quantization().scale < 1.5 / 255


def test_a_range_has_room_for_new_inputs_unless_an_activation_bounds_it():
    histogram = Histogram()
    for peak in (2, 3, 4, 5):
        histogram.add(np.linspace(0, peak, 4000, dtype=np.float32).reshape(1, 1, -1))
    assert histogram.quantization().scale > 7 / 255
    assert histogram.quantization((0, 6)).scale == pytest.approx(6 / 255)


def test_memory_does_not_grow_with_the_inputs():
    net, shape = Net(), (1, 3, 64, 64)
    net.conv(net.input(shape), 3, 4)

    def peak(count):
        tracemalloc.start()
        quantize(net.model(), inputs(count, shape))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < peak(20) + 20 * 4 * np.prod(shape)


def test_a_constant_tensor_gets_a_safe_scale_and_a_warning():
    net = classifier()
    with pytest.warns(UserWarning, match="'x'.* had one value throughout"):
        proto = quantize(net.model(), [np.zeros(SHAPE, np.float32)] * 2).model
    scales = [numpy_helper.to_array(t) for t in proto.graph.initializer if "scale" in t.name]
    assert all((each > 0).all() and np.isfinite(each).all() for each in scales)
    assert np.isfinite(Session(proto, "numpy").run(None, net.feeds)[0]).all()


def test_refusals(result):
    model = classifier().model()
    with pytest.raises(InputError, match="needs inputs"):
        quantize(model, [])
    with pytest.raises(InputError, match="input 1 holds NaN or Inf"):
        quantize(model, [*inputs(1), np.full(SHAPE, np.nan, np.float32)])
    with pytest.raises(InputError, match=r"input 0, the float model's tensor '\w+' holds NaN"):
        quantize(model, [np.full(SHAPE, 3e38, np.float32)] * 2)
    with pytest.raises(InputError, match=r"keep_float.*\['nope'\]"):
        quantize(model, inputs(1), keep_float="nope")
    with pytest.raises(ModelError, match="nothing to quantize"):
        quantize(model, inputs(2), keep_float="*")
    with pytest.raises(ModelError, match="quantized already"):
        quantize(result.model, inputs(1))


def test_the_command_reads_folders_and_keeps_the_photo_flags(tmp_path):
    model, folder, out = tmp_path / "m.onnx", tmp_path / "photos", tmp_path / "q.onnx"
    onnx.save(declared(classifier()), model)
    (folder / "more").mkdir(parents=True)
    assert "no photos or tensors" in cli("quantize", model, folder, "-o", out).refusal
    assert "needs inputs" in cli("quantize", model, "-o", out).refusal
    rng = np.random.default_rng(0)
    for name in ("a.png", "more/b.jpg"):
        Image.fromarray(rng.integers(0, 256, (20, 30, 3), np.uint8)).save(folder / name)
    np.save(folder / "c.npy", next(inputs(1)))
    (folder / "README.md").write_text("Not a photo.")
    assert "also an input" in cli("quantize", model, folder, "-o", model).refusal
    assert "--preprocess raw" in cli("quantize", model, folder, "-o", out).refusal
    assert not out.exists()
    flags = ("-o", out, "--preprocess", "tensorflow", "--keep-float", "head", "--max-error", "inf")
    shown = cli("quantize", model, folder, *flags).out
    assert "5 layers in int8, from 3 inputs" in shown and "In float: head" in shown
    assert "relative L2 error" in shown and "1 input held out" in shown
    assert "A2, modelled" in shown and "cpu, measured" in shown
    assert '"mean": [0.5]' in load_model(out).metadata["im2cube.preprocessing"]
    document = cli("quantize", model, folder, *flags, "--json", "-").json
    assert (document["inputs"], document["kept_float"]) == (3, ["head"])
    assert document["layers"][0].keys() >= {"node", "snr_db", "saturated", "output_error"}
    assert [(x["device"], min(x["float_us"], x["int8_us"]) > 0) for x in document["times"]] == [
        ("A2", True),
        ("cpu", True),
    ]


def test_squeeze_and_excite_stays_in_float_and_its_product_quantizes():
    net = Net()
    x = net.Relu(net.conv(net.input(SHAPE), 3, 16, name="stem"))
    y = net.HardSwish(net.conv(x, 16, 48, name="expand"))
    sizes = np.geomspace(0.1, 3, 48, dtype=np.float32).reshape(-1, 1, 1, 1)
    y = net.HardSwish(net.Conv(y, net.random(48, 1, 3, 3) * sizes, group=48, pads=[1] * 4))
    gate = net.Sigmoid(net.conv(net.Relu(net.conv(net.GlobalAveragePool(y), 48, 8)), 8, 48))
    weight = net.random(16, 48, 1, 1, scale=0.1) / sizes.reshape(1, -1, 1, 1)
    net.conv(net.Add(x, net.Conv(net.Mul(y, gate), weight, name="project")), 16, 4, name="last")
    result = quantize(net.model(), inputs(20))
    assert result.quantized == ("stem", "expand", "project", "last")
    assert error_on_new_input(net, result.model) < 0.03
    assert Counter(node.op_type for node in result.model.graph.node)["Mul"] == 2
    plans = (Session(x, "sim", guard=False).plan(net.feeds) for x in (net.model(), result.model))
    before, after = ([step.operator for step in plan.steps if step.nodes] for plan in plans)
    assert after == ["Quantize", *before]
    assert validate(result.model, net.feeds, device="sim", golden=net.model()).passed
