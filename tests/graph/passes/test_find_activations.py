import numpy as np
import pytest

from tests.conformance.variants import SPELLINGS
from tests.graph.support import kinds
from tests.models import Net


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_becomes_the_activation_of_the_conv(name, dtype):
    net = Net(dtype=dtype)
    SPELLINGS[name](net, net.conv(net.input((1, 2, 3, 3)), 2, 2))
    (step,) = net.graph().steps
    activation = step.op.activation
    assert activation.kind == name.partition("/")[0]
    if activation.kind.startswith("hard"):
        slope = 0.2 if name == "hard_sigmoid/keras" else 1 / 6
        assert (activation.alpha, activation.beta) == pytest.approx((slope, 0.5), rel=1e-3)


@pytest.mark.parametrize(
    "spell",
    [
        lambda n, x: n.Mul(x, n.Sigmoid(n.Mul(x, 1.702))),
        lambda n, x: n.Mul(n.Sigmoid(x), n.input((1, 2, 3, 3))),
        lambda n, x: n.Div(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 5.99),
        lambda n, x: n.Div(6.0, n.Clip(n.Add(x, 3.0), 0.0, 6.0)),
        lambda n, x: n.Div(n.Clip(n.Mul(x, x), 0.0, 6.0), 6.0),
        lambda n, x: n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)),
    ],
)
def test_near_misses_are_left_as_they_are(spell):
    net = Net()
    spell(net, net.input((1, 2, 3, 3)))
    assert kinds(net.graph())[-1] in ("Binary", "Formula")


def test_a_gate_that_is_also_an_output_stays():
    net = Net()
    x = net.input((1, 2, 3, 3))
    gate = net.Sigmoid(x)
    assert kinds(net.graph(net.Mul(x, gate), gate)) == ["Activation", "Binary"]
