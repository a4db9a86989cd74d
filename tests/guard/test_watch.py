"""No overflow and no NaN is lost, even on an input that is not checked against `cpu`."""

import numpy as np
import pytest

from im2cube import Session
from im2cube.a2.device import A2Executable
from im2cube.bench import bench
from im2cube.errors import WidenedWarning
from im2cube.guard.coverage import Coverage
from im2cube.validate import validate
from tests.conformance.random_graphs import error
from tests.models import Net
from tests.validate.support import block

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
UP, DOWN = 4e4, 1 / 4e4


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.setattr(Coverage, "holds", lambda self, ranges: True)


def pointwise(net, x, scale):
    return net.Conv(x, net.random(16, 16, 1, 1, scale=scale / 4))


def depthwise(net, x, weight=1.0):
    return net.Conv(x, np.full((16, 1, 1, 1), weight, np.float32), group=16)


def rest_of_block(net, x):
    y = net.Clip(depthwise(net, net.Clip(x, 0.0, 6.0)), 0.0, 6.0)
    return pointwise(net, y, 1)


# Each takes a tensor that has overflowed, and would make something finite and wrong of it.
HIDERS = {
    "sigmoid": lambda net, x: net.Sigmoid(depthwise(net, x, DOWN)),
    "clip": lambda net, x: net.Clip(
        net.Mul(net.Abs(x), net.random(16, 1, 1, scale=DOWN)), -6.0, 6.0
    ),
    "block": lambda net, x: rest_of_block(net, pointwise(net, net.Relu(x), DOWN)),
    "relu": lambda net, x: net.Relu(
        net.Conv(net.Relu(x), np.full((1, 16, 1, 1), -DOWN, np.float32), [20.0])
    ),
    "norm": lambda net, x: net.Tanh(net.InstanceNormalization(x, [1.0] * 16, [0.0] * 16)),
    "prelu": lambda net, x: net.Sigmoid(depthwise(net, net.PRelu(x, net.random(16, 1, 1)), DOWN)),
    "divisor": lambda net, x: net.Div(6e4, net.Add(net.Abs(x), 6e4)),
    "pool": lambda net, x: net.MaxPool(net.Tanh(depthwise(net, x, DOWN)), kernel_shape=[2, 2]),
    "host step": lambda net, x: net.Atan(depthwise(net, x, DOWN)),
    "comparison": lambda net, x: net.Cast(net.Greater(depthwise(net, x, DOWN), 2.0), to=1),
    "slice": lambda net, x: net.Sigmoid(
        net.Mul(net.Slice(x, [0], [8], [1]), net.random(4, 4, scale=DOWN))
    ),
}


@pytest.mark.parametrize("kind", HIDERS)
def test_an_overflow_is_noticed_and_the_wide_plan_is_kept(kind):
    net = Net()
    x = net.input((1, 16, 4, 4))
    HIDERS[kind](net, net.LeakyRelu(pointwise(net, x, UP), alpha=1.0))
    (expected,), mild = net.expected(), {x: net.feeds[x] / 100}
    with np.errstate(all="ignore"):
        (unguarded,) = Session(net.model(), "sim", guard=False).run(None, net.feeds)
    assert error(unguarded, expected) > 0.02

    session = Session(net.model(), "sim")
    session.run(None, mild)
    assert not session.widened
    with pytest.warns(WidenedWarning, match="values overflow fp16") as said:
        results = [session.run(None, net.feeds)[0] for _ in range(2)]
    assert all(error(result, expected) < 5e-3 for result in results)
    assert sum(each.category is WidenedWarning for each in said) == 1


def test_a_sum_that_saturates_in_a_block_is_noticed():
    net = Net()
    x = net.input(np.full((1, 16, 8, 8), 6e4, np.float32))
    y = net.Clip(net.Conv(x, np.full((16, 16, 1, 1), 0.01, np.float32)), 0.0, 6.0)
    y = net.Clip(depthwise(net, y), 0.0, 6.0)
    y = net.Add(x, net.Conv(y, np.full((16, 16, 1, 1), 100, np.float32)))
    net.Conv(y, np.full((1, 16, 1, 1), 0.01, np.float32))
    with pytest.warns(WidenedWarning):
        (result,) = Session(net.model(), "sim").run(None, net.feeds)
    assert error(result, net.expected()[0]) < 1e-3


def watches(session, feeds):
    return [step.inputs[0] for step in session.plan(feeds).steps if step.operator == "Watch"]


def test_bounds_spare_a_block_of_relu6_any_watch():
    net = block()
    assert watches(Session(net.model(), "sim"), net.feeds) == []


def test_a_gate_needs_no_watch_for_an_overflow_that_it_levels_off():
    net = Net()
    halves = net.Split(pointwise(net, net.input((1, 16, 4, 4)), UP), axis=1, outputs=2)
    net.Mul(net.Tanh(halves[0]), net.Sigmoid(halves[1]))
    session = Session(net.model(), "sim")
    assert error(session.run(None, net.feeds)[0], net.expected()[0]) < 5e-3
    assert watches(session, net.feeds) == []


def test_an_input_past_the_range_that_was_proved_gets_watches_and_no_widening():
    net = Net()
    x = net.input((1, 16, 4, 4))
    net.Sigmoid(pointwise(net, net.Relu(pointwise(net, x, 1)), 1e-3))
    session = Session(net.model(), "sim")
    assert watches(session, net.feeds) == []
    net.feeds[x] *= 2000
    assert error(session.run(None, net.feeds)[0], net.expected()[0]) < 5e-3
    assert len(watches(session, net.feeds)) == 1 and not session.widened


SPREADERS = {
    "depthwise": lambda net, x: net.conv(x, 24, 24, 3, group=24, pads=[1] * 4),
    "multiplier": lambda net, x: net.conv(x, 24, 48, 3, group=24),
    "groups": lambda net, x: net.Relu(net.conv(x, 24, 12, 3, group=4)),
    "transposed": lambda net, x: net.ConvTranspose(
        x, net.random(24, 2, 2, 2), group=3, strides=[2, 2]
    ),
    "block": lambda net, x: rest_of_block(net, net.conv(x, 24, 16)),
}


@pytest.mark.filterwarnings("ignore::im2cube.errors.WidenedWarning")
@pytest.mark.parametrize(("value", "precision"), [(np.nan, "fp16"), (np.inf, "fp32")])
@pytest.mark.parametrize("kind", SPREADERS)
def test_a_fed_nan_reaches_just_the_outputs_that_depend_on_it(kind, value, precision):
    net = Net()
    x = net.input((2, 24, 5, 5))
    SPREADERS[kind](net, x)
    net.feeds[x][1, 7, 0, 1] = value
    session = Session(net.model(), "sim", precision, strict=True)
    with np.errstate(all="ignore"):
        assert error(session.run(None, net.feeds)[0], net.expected()[0]) < 1e-5
    assert not session.widened  # one client's NaN does not slow the others
    assert validate(session, net.feeds).passed
    assert bench(session, net.feeds).as_dict()["layers"]


@pytest.mark.filterwarnings("ignore::im2cube.errors.WidenedWarning")
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_each_activation_makes_of_an_infinity_what_onnx_does(device):
    net = Net(opset=20)
    x = net.input(np.float32([[-np.inf, np.inf, np.nan, -1e38, 1e38, -30, 1]]))
    kinds = "Gelu Relu LeakyRelu Sigmoid Tanh HardSigmoid HardSwish Erf Elu Softplus Mish"
    names = [net.Gelu(x, approximate="tanh"), *(net.node(kind, x) for kind in kinds.split())]
    with np.errstate(all="ignore"):
        results = Session(net.model(*names), device).run(None, net.feeds)
        np.testing.assert_allclose(results, net.expected(*names), rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore::im2cube.errors.WidenedWarning")
def test_a_nan_that_the_model_makes_is_not_lost_in_a_block():
    net = Net()
    x = net.input(np.abs(net.random(1, 16, 8, 8)))
    rest_of_block(net, pointwise(net, net.Sqrt(x), 1))
    session = Session(net.model(), "sim")
    session.run(None, net.feeds)
    net.feeds[x][0, 0, 2, 2] = -0.1
    with np.errstate(all="ignore"):
        assert error(session.run(None, net.feeds)[0], net.expected()[0]) < 1e-5


@pytest.mark.filterwarnings("ignore::im2cube.errors.WidenedWarning")
def test_a_stream_mends_feeds_in_order_though_the_caller_refills_one_array(monkeypatch):
    def read_ahead(self, feeds):  # as a card does
        yield from ([self.run(each) for each in feeds])

    monkeypatch.setattr(A2Executable, "run_many", read_ahead)
    net = Net()
    x = net.input((1, 16, 4, 4))
    HIDERS["sigmoid"](net, net.Relu(pointwise(net, x, UP)))
    base, scales = net.feeds[x].copy(), (0.01, 1, 0.02, np.nan, 1e5, 0.5)

    def feeds():
        for scale in scales:
            net.feeds[x][...] = base * scale
            yield net.feeds

    results = list(Session(net.model(), "sim").run_many(feeds()))
    for (result,), _ in zip(results, feeds(), strict=True):
        assert error(result, net.expected()[0]) < 5e-3


@pytest.mark.parametrize("shape", [(2, 20, 40, 40), (1, 1, 40, 40), (1, 16, 1, 1031)])
def test_a_watch_in_pieces_sees_the_last_element(shape):
    net, x = Net(), np.ones(shape, np.float32)
    large = net.Conv(net.input(x), np.full((shape[1], 1, 1, 1), 1e4, np.float32), group=shape[1])
    net.Div(1.0, large)
    session = Session(net.model(), "sim")
    session.run(None, net.feeds)
    assert "Watch" in [step.operator for step in session.plan(net.feeds).steps]
    assert validate(net.model(), net.feeds, device="sim").passed
    x.flat[-1] = 10
    with pytest.warns(WidenedWarning):
        assert session.run(None, {"x": x})[0].flat[-1] == pytest.approx(1e-5, rel=1e-2)


@pytest.mark.parametrize("is_own", [True, False])
def test_only_a_tensor_over_its_own_deviation_is_known_to_be_small(is_own):
    net = Net()
    x, other = net.input((1, 4, 16)), net.input((1, 4, 16))
    spread = x if is_own else other
    variance = net.ReduceMean(net.Mul(spread, spread), axes=[-1])
    scores = net.Div(x, net.Sqrt(net.Add(variance, 1e-6)))
    net.Div(1.0, net.MatMul(scores, net.random(16, 16, scale=10)))
    steps = Session(net.model(), "sim").plan(net.feeds).steps
    watched = [step.inputs[0] for step in steps if step.operator == "Watch"]
    assert bool(watched) != is_own
