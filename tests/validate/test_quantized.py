"""Validation of models in 8 bits."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from im2cube.execution.plan import Plan
from im2cube.graph.load import load_model
from im2cube.quantize import quantize
from im2cube.validate import validate
from scripts.check.faults import int8
from scripts.check.faults.target import try_fault
from tests.cli.support import cli
from tests.models import Net
from tests.quantized import QdqNet
from tests.validate.support import block


def quantized_block(integer_type=np.int8):
    net = QdqNet(integer_type)
    x = net.pair(net.input((1, 3, 12, 12)))
    x = net.pair(net.qconv(x, 3, 16, 3, pads=[1] * 4, name="stem"))
    net.pair(net.qconv(net.block(x, 16, 48, 16), 16, 8, name="head"))
    return net


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("integer_type", [np.int8, np.uint8])
def test_a_right_device_passes_with_no_advice(device, integer_type):
    net = quantized_block(integer_type)
    result = validate(net.model(), net.feeds, device=device, strict=True)
    assert result.passed and result.advice is None and result.agreement is None
    assert {check.status for check in result.steps} == {"pass"} and result.drift < 0.05
    assert not [name for name in result.idle.folded if "quantizelinear" not in name]


@pytest.fixture(scope="module")
def targets():
    net = quantized_block()
    return list(int8.targets(net.model(), net.feeds))


@pytest.mark.parametrize("fault", int8.FAULTS)
@pytest.mark.parametrize(("device", "conv"), [("cpu", 0), ("cpu", 2), ("sim", 2)])
def test_each_planted_fault_is_named(targets, device, conv, fault):
    assert try_fault(targets[conv], fault, device=device)[0] == "named"


def head_check(monkeypatch, change, **options):
    """The last conv's verdict, if `change` edits its result as int16 in place."""
    net, trace = quantized_block(), Plan.trace
    name = net.integers[net.nodes[-1].output[0]]

    def tampered(plan, feeds):
        for step, values in zip(plan.steps, trace(plan, feeds), strict=True):
            if step.nodes and name in values.outputs:
                wide = values.outputs[name].astype(np.int16)
                change(wide)
                values = replace(values, outputs={name: wide.clip(-128, 127).astype(np.int8)})
            yield values

    monkeypatch.setattr(Plan, "trace", tampered)
    result = validate(net.model(), net.feeds, device="cpu", fuse=False, **options)
    return next(c for c in result.steps if c.step.nodes and name in c.step.outputs)


def shift(where, by):
    def change(values):
        values[where] += by

    return change


@pytest.mark.parametrize(
    ("change", "options", "reason", "place"),
    [
        (shift(np.s_[0, :4, 3, 3], 1), {}, "", None),
        (shift(np.s_[0, 2, 3, 3], 2), {}, "mismatch", "channel 2"),
        (shift(np.s_[0, 2, 3, 3], 2), {"tolerance": 2}, "", None),
        (shift(np.s_[0, :, 3], -1), {}, "off by one", "row 3"),
        (shift(np.s_[0, 5], 1), {}, "off by one", "channel 5"),
        (shift(np.s_[0], 1), {"atol": 1}, "", None),
    ],
)
def test_one_step_is_allowed_but_not_often(monkeypatch, change, options, reason, place):
    check = head_check(monkeypatch, change, **options)
    assert (check.status, check.reason) == ("fail" if reason else "pass", reason)
    assert place is None or place in check.fault.place


def test_a_float_golden_model_shows_the_cost_of_each_layer(tmp_path):
    net = block()
    narrow = {"x": net.feeds["x"] / 2}
    with pytest.warns(UserWarning, match="none can be held out"):
        quantize(net.model(), narrow, tmp_path / "q.onnx")
    wide, fitting = (
        validate(tmp_path / "q.onnx", feeds, golden=net.model(), device="cpu")
        for feeds in (net.feeds, narrow)
    )
    assert wide.passed and fitting.passed
    assert {cost.tensor for cost in fitting.costs} >= {"clip3_out", "clip5_out", "add7_out"}
    assert all(25 < cost.snr_db < 60 and cost.saturated < 0.005 for cost in fitting.costs)
    stored = load_model(tmp_path / "q.onnx").initializers
    low, high = (np.array([-128.5, 127.5]) - stored["x_zero_point"]) * stored["x_scale"]
    outside = np.mean((net.feeds["x"] < low) | (net.feeds["x"] > high))
    assert wide.costs[0].saturated == pytest.approx(outside) and outside > 0.02
    assert wide.costs[-1].snr_db < fitting.costs[-1].snr_db - 6

    command = ("validate", tmp_path / "q.onnx", "--device", "cpu", "--golden")
    shown = cli(*command, net.save(tmp_path / "f.onnx"), "--csv", tmp_path / "t.csv").out
    assert "SNR dB" in shown and "saturated" in shown and "Against the float model" in shown
    assert "--preprocess" in shown
    assert "SnrDb" in (tmp_path / "t.csv").read_text(encoding="utf-8-sig")
    other = QdqNet()
    other.Abs(other.input(net.feeds["x"], name="x"))
    other.nodes[0].output[0] = "y"
    result = validate(tmp_path / "q.onnx", net.feeds, golden=other.model(), device="cpu")
    assert [cost.tensor for cost in result.costs] == ["x"]


def test_the_layer_at_fault_has_the_lowest_snr_of_its_own_and_the_model_fails(tmp_path):
    net = Net()
    x = net.input((1, 8, 8, 8))
    for name in ("first", "second", "third", "fourth", "last"):
        x = net.conv(x, 8, 8, bias=False, name=name)
    proto = quantize(net.model(), [net.feeds] * 2).model
    assert validate(proto, net.feeds, golden=net.model(), device="cpu").passed
    (weight,) = (t for t in proto.graph.initializer if t.name == "second_weight_quantized")
    weight.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(weight), weight.name))
    result = validate(proto, net.feeds, golden=net.model(), device="cpu")
    assert not result.passed and not result.failures
    assert [cost.node for cost in result.costs if cost.own_snr_db < 25] == ["second"]
    assert sum(cost.snr_db < 0 for cost in result.costs) == 4
    onnx.save(proto, tmp_path / "q.onnx")
    golden = net.save(tmp_path / "f.onnx")
    shown = cli("validate", tmp_path / "q.onnx", "--device", "cpu", "--golden", golden)
    assert shown.status == 1 and "PASS" not in shown.out and "--preprocess" not in shown.out
    assert "of their own: second (" in shown.out and "far from the golden" in shown.out


def test_a_float_step_before_a_quantizer_that_was_moved():
    net = QdqNet()
    net.pair(net.Flatten(net.GlobalAveragePool(net.input((1, 3, 4, 5)))))
    result = validate(net.model(), net.feeds, device="cpu")
    assert [check.status for check in result.steps] == ["pass"] * 4


def test_a_dequantizer_that_was_moved_beside_one_that_rounds_to_fp16():
    net = QdqNet()
    x = net.pair(net.input((1, 3, 4, 5)))
    assert validate(net.model(net.Flatten(x), net.Relu(x)), net.feeds, device="sim").passed


def test_a_long_run_of_copies_on_tensors_that_the_model_lacks():
    net = QdqNet()
    y = net.qconv(net.pair(net.input((1, 3, 4, 5))), 3, 6)
    for _ in range(3):
        y = net.Reshape(net.Transpose(y, perm=[0, 2, 3, 1]), [1, 6, 4, 5])
    net.pair(y)
    result = validate(net.model(), net.feeds, device="cpu", fuse=False)
    assert {check.status for check in result.steps} == {"pass"} and len(result.steps) > 8
