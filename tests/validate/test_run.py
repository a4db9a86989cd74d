import json
import tracemalloc

import numpy as np
import pytest

import im2cube
from im2cube.cpu import features
from im2cube.execution.plan import Plan
from im2cube.validate import validate
from tests.models import Net
from tests.validate.support import block, overflowing, tamper, with_input, zero_channel

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
devices = pytest.mark.parametrize("device", ["cpu", "sim"])


@devices
@pytest.mark.parametrize("fuse", [True, False])
def test_a_correct_model_passes_with_every_node_in_one_step(device, fuse):
    net = block()
    result = validate(net.model(), device=device, fuse=fuse)
    assert result.passed and result.first_bad is None
    assert {check.status for check in result.steps} == {"pass"}
    nodes = [check.step.nodes for check in result.steps]
    assert sorted(sum(nodes, ())) == sorted(node.name for node in net.nodes)
    assert (max(map(len, nodes)) > 1) == fuse
    assert 0 < result.drift < (3e-3 if device == "sim" else 1e-5)


def test_auto_is_the_simulator_and_a_session_keeps_its_own_device():
    assert validate(block().model()).workload.device == "sim"
    with im2cube.Session(block().model(), "cpu") as session:
        assert validate(session).workload.device == "cpu"
        assert session.run(None, block().feeds)
        with pytest.raises(im2cube.Error, match="own options; got precision"):
            validate(session, precision="bf16")


@devices
@pytest.mark.parametrize("node", ["stem", "expand", "dw", "project", "head"])
def test_a_faulty_conv_fails_one_step_and_is_named(device, node):
    faulty = with_input(block().model(), node, 1, zero_channel)
    result = validate(faulty, golden=block().model(), device=device)
    assert [node in check.step.nodes for check in result.failures] == [True]
    assert (result.passed, result.first_bad) == (False, node)
    assert result.failures[0].fault.channels == (5,)
    assert result.drift > 0.01


@devices
def test_a_faulty_activation_is_named_inside_its_fused_step(device):
    faulty = with_input(block().model(), "dw.relu6", 2, lambda six: six / 6)
    result = validate(faulty, golden=block().model(), device=device)
    assert (len(result.failures), result.first_bad) == (1, "dw.relu6")


@devices
def test_a_node_that_the_golden_model_lacks_is_named(device):
    golden, faulty = Net(), Net()
    for net in (golden, faulty):
        y = net.conv(net.input((1, 16, 5, 5)), 16, 16, name="conv")
    mask = np.ones((1, 16, 5, 5), np.float32)
    mask[0, 2, 4, 4] = 0
    faulty.nodes[0].output[0] = "before"
    faulty.Mul("before", mask, name="fault")
    faulty.nodes[-1].output[0] = y
    result = validate(faulty.model(), golden=golden.model(), device=device)
    assert result.first_bad == "fault"
    assert result.failures[0].fault.index == (0, 2, 4, 4)


def test_a_golden_model_that_spells_a_fused_step_otherwise():
    plain, spelled = Net(opset=20), Net(opset=20)
    plain.Gelu(plain.Mul(plain.input((1, 8, 4, 4)), 1.5), approximate="tanh")
    x = spelled.input((1, 8, 4, 4))
    inner = spelled.Mul(spelled.Add(x, spelled.Mul(spelled.Pow(x, 3.0), 0.044715)), 0.7978845608)
    spelled.Mul(spelled.Mul(x, spelled.Add(spelled.Tanh(inner), 1.0)), 0.5)
    spelled.nodes[-1].output[0] = plain.nodes[-1].output[0]
    [failure] = validate(spelled.model(), golden=plain.model(), device="cpu").failures
    assert len(failure.step.nodes) == 8 and not failure.passes_unfused


@pytest.mark.skipif("bf16" not in features().precisions, reason="this CPU has no bf16")
def test_a_chain_of_bf16_convs_is_checked_unfused_too():
    faulty = with_input(block().model(), "expand", 1, lambda weight: weight * 1.04)
    result = validate(faulty, golden=block().model(), device="cpu", precision="bf16")
    assert result.first_bad == "expand" and "project" in result.failures[0].step.nodes


def test_an_unrelated_golden_model_is_refused():
    other, wider = Net(), Net()
    other.Relu(other.input((1, 3, 12, 12)))
    with pytest.raises(im2cube.Error, match="same tensor names"):
        validate(block().model(), golden=other.model(), device="cpu")
    other.conv("relu1_out", 3, 16)
    wider.conv(wider.Relu(wider.input((1, 3, 12, 12))), 3, 8)
    with pytest.raises(im2cube.Error, match=r"\[1, 16, 12, 12\], but \[1, 8, 12, 12\]"):
        validate(other.model(), golden=wider.model(), device="cpu")


def test_a_fault_of_the_fused_kernel_alone_says_so(monkeypatch):
    tamper(monkeypatch, lambda step: "add" in step.nodes and len(step.nodes) > 1)
    failure = validate(block().model(), device="cpu").failures[0]
    assert failure.passes_unfused and "add" in failure.step.nodes


def test_an_input_that_changed_in_memory_fails_its_reader(monkeypatch):
    tamper(monkeypatch, lambda step: "head" in step.nodes, side="inputs")
    result = validate(block().model(), device="cpu")
    assert [(check.bad_node, check.reason) for check in result.failures] == [
        ("head", "overwritten")
    ]


def test_a_whole_run_must_equal_the_paused_one(monkeypatch):
    run = Plan.run
    monkeypatch.setattr(Plan, "run", lambda *args: {k: v + 1 for k, v in run(*args).items()})
    result = validate(block().model(), device="cpu")
    assert [(check.bad_node, check.reason) for check in result.failures] == [("head", "whole run")]


def test_a_faulty_change_of_layout_is_blamed_on_its_neighbour(monkeypatch):
    tamper(monkeypatch, lambda step: not step.nodes and step.outputs != ("x",))
    result = validate(block().model(), device="sim")
    assert [(check.step.nodes, check.bad_node) for check in result.failures] == [((), "head")]


def test_host_steps_are_unchecked_unless_a_golden_model_is_given():
    result = validate(block().model(), device="numpy")
    assert {(check.status, check.reason) for check in result.steps} == {("unchecked", "host")}
    assert validate(block().model(), golden=block().model(), device="numpy").passed
    faulty = with_input(block().model(), "dw", 2, np.zeros_like)
    assert validate(faulty, golden=block().model(), device="numpy").first_bad == "dw"


def test_host_steps_of_every_kind_of_value():
    net = Net()
    y = net.Relu(net.input((1, 4, 3, 3)))
    sequence = net.SequenceConstruct(y, y)
    noisy = net.Add(net.SequenceAt(sequence, 1), net.RandomNormalLike(y))
    model = net.model(net.Relu(noisy), net.Cast(net.NonZero(y), to=1))
    assert validate(model, device="cpu").passed


def test_folded_and_unused_nodes_are_accounted_for():
    net = Net()
    x = net.input((1, 4, 3, 3))
    net.Sigmoid(x, name="spare")
    y = net.Reshape(net.Relu(x), net.Shape(x, name="shape"))
    result = validate(net.model(y), device="cpu")
    assert (result.idle.folded, result.idle.unused) == (("shape",), ("spare",))


def test_tolerances_can_be_overridden():
    faulty, golden = with_input(block().model(), "head", 1, lambda w: w * 1.001), block().model()

    def passes(**limits):
        return validate(faulty, golden=golden, device="cpu", **limits).passed

    assert not passes() and passes(tolerance=1e5)
    assert passes(atol=0.1) and not passes(atol=1e-4)
    assert passes(atol=2e-3, rtol=1e-2) and not passes(atol=2e-3)
    assert not passes(atol=0.1, max_drift=1e-5)
    with pytest.raises(im2cube.Error, match="rtol must be a number from 0; got nan"):
        passes(rtol=float("nan"))
    with pytest.raises(im2cube.Error, match="atol must be a number from 0; got '1e-3'"):
        passes(atol="1e-3")


@devices
def test_nan_fails_only_the_step_that_makes_it(device):
    faulty = with_input(block().model(), "stem", 2, lambda bias: bias * np.nan)
    for golden, reason in ((None, "nan"), (block().model(), "mismatch")):
        result = validate(faulty, golden=golden, device=device)
        assert [(check.bad_node, check.reason) for check in result.failures] == [("stem", reason)]
        assert result.failures[0].nan == 16 * 12 * 12


def test_a_nan_that_is_fed_is_followed_through_each_step(monkeypatch):
    net = block(24)
    net.feeds["x"][0, 1, 9, 9] = np.nan
    result = validate(net.model(), net.feeds, device="cpu")
    assert result.passed and {check.status for check in result.steps} == {"pass"}
    assert result.steps[-1].nan == 8 * 5 * 5
    tamper(monkeypatch, lambda step: "head" in step.nodes)
    assert validate(net.model(), net.feeds, device="cpu").first_bad == "head"


def test_overflow_is_named_and_the_advice_cures_it():
    model = overflowing().model()
    result = validate(model, device="sim", guard=False)
    assert (result.first_bad, result.failures[0].reason) == ("up", "overflow")
    assert result.failures[0].overflow > 0
    assert (result.advice.keep_fp32, result.advice.works) == (("up", "mix", "down"), True)
    cured = validate(model, device="sim", keep_fp32=result.advice.keep_fp32, guard=False)
    assert cured.passed and cured.advice is None and cured.drift < 3e-3


def test_an_input_that_overflows_is_blamed_on_its_reader():
    net = Net()
    net.Conv(net.input(net.random(1, 16, 4, 4, scale=1e5)), net.random(16, 16, 1, 1, scale=1e-3))
    result = validate(net.model(), net.feeds, device="sim", guard=False)
    assert (result.first_bad, result.failures[0].reason) == ("conv1", "overflow")
    assert result.advice.works


def test_drift_is_traced_to_the_nodes_that_cause_it():
    net = Net()
    identity, offset = np.eye(16, dtype=np.float32)[..., None, None], np.full(16, 900, np.float32)
    y = net.conv(net.conv(net.input((1, 16, 6, 6)), 16, 16), 16, 16)
    y = net.Conv(net.Conv(y, identity, offset, name="raise"), identity, -offset, name="lower")
    net.conv(net.conv(y, 16, 16), 16, 16)
    result = validate(net.model(), device="sim", guard=False)
    assert not result.passed and not result.failures and result.drift > 0.05
    assert result.first_bad == "lower"
    assert (result.advice.reason, result.advice.keep_fp32) == ("drift", ("raise", "lower"))
    assert result.advice.works and result.advice.drift < 3e-3
    assert validate(net.model(), device="sim", max_drift=0.5, guard=False).passed


def test_a_dump_holds_each_steps_outputs(tmp_path):
    net = block()
    result = validate(net.model(), net.feeds, device="sim", dump=tmp_path)
    index = json.loads((tmp_path / "index.json").read_text())
    assert [entry["step"] for entry in index["tensors"]] == list(range(len(result.steps)))
    for entry, check in zip(index["tensors"], result.steps, strict=True):
        device, reference = (np.load(tmp_path / entry[side]) for side in ("device", "reference"))
        assert np.abs(device - reference).max() == check.metrics.max_abs_error
    np.testing.assert_allclose(device, net.expected()[0], atol=0.02)


def test_memory_does_not_grow_with_depth():
    def peak(depth):
        net = Net()
        y = net.input((1, 16, 32, 32))
        for _ in range(depth):
            y = net.conv(y, 16, 16)
        tracemalloc.start()
        validate(net.model(), device="cpu")
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert peak(60) < 1.5 * peak(6)


def test_a_host_normalisation_is_allowed_the_digits_that_it_loses():
    def model(scale):
        net = Net()
        x = net.input(net.random(1, 4, 64) + np.float32(3000))
        net.InstanceNormalization(x, [scale] * 4, [0.0] * 4, name="norm")
        return net.model(), net.feeds

    (right, feeds), (wrong, _) = model(1.0), model(1.02)
    assert validate(right, feeds, golden=right, device="numpy").steps[0].status == "pass"
    assert validate(wrong, feeds, golden=right, device="numpy").first_bad == "norm"


@pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
def test_a_host_step_is_traced_with_the_wide_version_of_its_input():
    net = Net()
    x = net.Softmax(net.input((1, 4, 3, 3)), axis=1)
    names = net.conv(x, 4, 4), net.Atan(x)
    assert validate(net.model(*names, net.conv(names[1], 4, 4)), net.feeds, device="sim").passed
