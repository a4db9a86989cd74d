"""Wrong outputs fail though no kernel is at fault, and the report says why."""

import numpy as np
import pytest
from onnx import TensorProto

from im2cube.graph.passes.assign_types import kept_nodes
from im2cube.report import summary
from im2cube.validate import validate
from im2cube.validate.advice import MOST_PATTERNS, shortened
from tests.cli.support import cli
from tests.models import Net

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
IDENTITY = np.eye(16, dtype=np.float32)[..., None, None]


@pytest.fixture
def narrow_choices(monkeypatch):
    """Leaves choices in fp16, so that one conv is enough to tip them."""
    monkeypatch.setattr("im2cube.graph.unsafe.chooses", lambda node, flow: False)


def checked(net, **options):
    """The result on `sim` without the guard, and what the report says of it."""
    result = validate(net.model(), net.feeds, device="sim", guard=False, **options)
    lines = [*summary.findings(result), summary.verdict(result)]
    return result, " ".join(line.text for line in lines)


@pytest.mark.usefixtures("narrow_choices")
def test_an_output_of_another_shape_fails():
    net = Net()
    x = net.input(np.full((1, 16, 2, 2), 1.0002, np.float32))
    net.NonZero(net.Greater(net.Conv(x, IDENTITY), 1.0001, name="threshold"))
    result, text = checked(net)
    assert not result.passed and result.first_bad == "threshold"
    assert (result.wrong_shape.actual, result.wrong_shape.expected) == ((4, 0), (4, 64))
    assert "should be 4×64" in text and "drift by 0" not in text
    assert checked(net, precision="fp32")[0].passed


def test_one_element_far_off_fails_though_the_norm_hides_it():
    net = Net()
    x, weight = net.random(1, 16, 16, 16), IDENTITY.copy()
    x[0, :2, 3, 3], weight[0, 1], weight[1, 1] = [1000.24, 1000], -1, 0
    net.Tanh(net.Conv(net.input(x), weight, name="difference"))
    result, text = checked(net)
    assert not result.passed and not result.failures and result.first_bad == "difference"
    assert result.drift < 0.01 and result.peak_drift == pytest.approx(np.tanh(0.24), 1e-3)
    assert "off by 2.4e-1 of its output's largest value" in text and result.advice.works
    result, text = checked(net, max_drift=0.1)
    assert result.passed and "off by 2.4e-1" in text


def test_seeded_values_may_drift_further_than_the_users_own(tmp_path):
    net = Net()
    x = net.Conv(net.input((1, 16, 4, 4)), IDENTITY, np.full(16, 300, np.float32))
    net.Conv(x, IDENTITY, np.full(16, -300, np.float32))
    assert 0.05 < (result := checked(net)[0]).drift < 0.1 and not result.passed
    assert cli("validate", net.save(tmp_path / "m.onnx"), "--no-guard").status == 0


def test_subnormal_results_are_named_and_the_advice_cures_them():
    net = Net()
    y = net.Conv(net.input(net.random(1, 16, 4, 4, scale=1e-3)), IDENTITY * 1e-4, name="down")
    net.Conv(net.Conv(y, IDENTITY * 1e4, name="up"), IDENTITY, name="last")
    result, text = checked(net)
    assert [(check.bad_node, check.reason) for check in result.failures] == [("down", "underflow")]
    assert "its results are too small for fp16" in text
    advice = result.advice
    assert (advice.reason, advice.keep_fp32, advice.works) == ("underflow", ("down", "up"), True)


def test_an_underflow_that_a_bias_hides_is_named_but_passes():
    net = Net()
    net.conv(net.input(net.random(1, 16, 4, 4, scale=1e-7)), 16, 16)
    result, text = checked(net)
    assert result.passed and result.steps[0].reason == "underflow" and "Underflow in 1 step" in text


def test_weights_that_do_not_fit_are_named():
    net = Net()
    weight = net.random(16, 16, 1, 1, scale=3e-8)
    weight[:, 0], x = 1e-3, net.random(1, 16, 4, 4, scale=1e4)
    x[:, 0] = 0
    net.Conv(net.input(x), weight)
    result, text = checked(net)
    assert result.failures[0].reason == "underflow" and "its weights are too small" in text


def test_a_divisor_that_rounds_to_0_is_not_blamed_on_the_model():
    net = Net()
    x = net.Relu(net.input((1, 16, 4, 4)))
    guarded = net.Conv(x, IDENTITY, np.full(16, 1e-8, np.float32), name="guard")
    net.Conv(net.Div(net.Conv(x, IDENTITY), guarded, name="div"), IDENTITY)
    result, text = checked(net)
    assert (result.first_bad, result.failures[0].reason) == ("div", "underflow")
    assert f"{guarded} has been rounded to 0" in text and "so does the reference" not in text
    assert result.advice.works and {"guard", "div"} <= {*result.advice.keep_fp32}


@pytest.mark.usefixtures("narrow_choices")
def test_class_ids_get_the_share_that_agree():
    net = Net()
    x = net.random(1, 16, 10, 10, scale=0.1)
    x[0, :2, 0, :3] = [[2.0], [2.0001]]  # three near ties
    net.ArgMax(net.Conv(net.input(x), IDENTITY), axis=1)
    result, text = checked(net)
    assert result.passed and result.advice is None
    assert result.agreement == 0.97 and result.drift < 1e-3
    assert "97% of the integers agree" in text


@pytest.mark.usefixtures("narrow_choices")
def test_floats_after_a_near_tie_are_compared_with_the_same_choice():
    net = Net()
    scores = net.Conv(
        net.input(np.float32(1 + np.arange(16) * 1e-5).reshape(1, 16, 1, 1)), IDENTITY
    )
    net.Cast(net.ArgMax(scores, axis=1), to=TensorProto.FLOAT)
    result, text = checked(net)
    assert result.passed and "makes 0% of its choices as the reference does" in text


def test_an_inf_that_spreads_is_blamed_on_the_step_that_overflowed():
    net = Net()
    x = np.ones((1, 16, 4, 4), np.float32)
    x[0, 3, 1, 1] = 1000
    net.conv(net.Conv(net.input(x), IDENTITY * 100, name="up"), 16, 16, 3, group=16)
    result, _ = checked(net)
    assert [(check.bad_node, check.reason) for check in result.failures] == [("up", "overflow")]


def test_an_infinite_input_is_checked():
    def with_inf(group):
        net = Net()
        x = net.random(1, 16, 4, 4)
        x[0, 3, 1, 1] = np.inf
        net.Clip(net.conv(net.input(x), 16, 16, 3, group=group), 0.0, 6.0)
        return checked(net)[0]

    assert with_inf(group=1).passed
    assert [check.reason for check in with_inf(group=16).failures] == ["infinity"]


def test_advice_is_a_few_patterns_that_cover_its_nodes():
    kinds = ("Conv", "Relu", "Add")
    op_types = {
        f"/layer{i}/{j}/{kind}": kind for i in range(20) for j in range(4) for kind in kinds
    }
    stage = {name for name in op_types if name.startswith("/layer3/") or name.endswith("Add")}
    assert shortened(stage, op_types) == ("Add", "/layer3/*")
    rng = np.random.default_rng(0)
    for count in (1, 7, 30, 133):
        nodes = {*rng.choice(list(op_types), count).tolist()}
        patterns = shortened(nodes, op_types)
        assert len(patterns) <= MOST_PATTERNS
        assert nodes <= set().union(*(kept_nodes(pattern, op_types) for pattern in patterns))


def test_run_fails_when_finite_inputs_give_nan(tmp_path):
    net = Net()
    x = net.input((1, 2, 3))
    net.Div(x, x)
    for name, value, status in (("one", 1, 0), ("zero", 0, 1), ("inf", np.inf, 0)):
        np.save(tmp_path / name, np.full((1, 2, 3), value, np.float32))
        run = cli("run", net.save(tmp_path / "m.onnx"), tmp_path / f"{name}.npy")
        assert run.status == status and ("im2cube validate" in run.err) == bool(status)
