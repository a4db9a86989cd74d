"""A choice that differs from the reference's passes only over a near tie."""

from functools import partial

import numpy as np
import pytest

from im2cube.execution.plan import Plan
from im2cube.validate import validate
from tests.models import Net

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
CHOOSERS = [
    lambda net, x: net.ArgMax(x, axis=1, keepdims=0, name="choose"),
    lambda net, x: net.TopK(x, [2], outputs=2, name="choose"),
    lambda net, x: net.Greater(x, net.ReduceMean(x), name="choose"),
]


@pytest.mark.parametrize("choose", CHOOSERS)
@pytest.mark.parametrize(("offset", "passes"), [(0, True), (3000, False)])
def test_values_that_share_an_offset_are_no_near_tie(monkeypatch, choose, offset, passes):
    net = Net()
    values = net.random(600, 8) + offset
    values[0, :3] = offset + 5, offset + 5.0001, offset + 4.9999
    choose(net, net.Relu(net.input(values)))
    rounded = {"x": values.astype(np.float16).astype(np.float32)}
    for method in ("run", "trace"):  # a device that loses digits as it reads its input
        real = getattr(Plan, method)
        monkeypatch.setattr(Plan, method, lambda plan, _, real=real: real(plan, rounded))
    monkeypatch.setattr("im2cube.validate.walk.same_values", lambda *_: True)
    result = validate(net.model(), {"x": values}, device="cpu")
    assert result.passed == passes
    assert passes or (result.first_bad, result.failures[0].reason) == ("choose", "choice")


@pytest.mark.parametrize("curve", ["Erf", "Tanh", "Clip"])
def test_constants_that_a_file_rounded_to_fp16_are_no_fault(curve):
    net, half = Net(), partial(np.array, dtype=np.float16)
    x = net.Conv(net.input(half(net.random(1, 4, 9, 9))), half(net.random(8, 4, 1, 1)))
    if curve == "Clip":
        gate = net.Mul(net.Clip(net.Add(x, half(3)), half(0), half(6)), half(1 / 6))
    else:
        cubic = net.Add(x, net.Mul(net.Pow(x, half(3)), half(0.044715)))
        inner = net.Div(x, half(2**0.5)) if curve == "Erf" else net.Mul(cubic, half(0.7978846))
        gate = net.Mul(net.Add(net.node(curve, inner), half(1)), half(0.5))
    net.Conv(net.Mul(x, gate), half(net.random(8, 8, 1, 1)))
    assert validate(net.model(), net.feeds, device="cpu").passed
