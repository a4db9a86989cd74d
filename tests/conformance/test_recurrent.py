"""RNN, GRU and LSTM on the `cpu` kernels, which also serve as the A2's host."""

import numpy as np
import pytest

from im2cube import Error, Session
from im2cube.bench import bench
from im2cube.errors import HostFallbackWarning
from im2cube.validate import validate
from tests.conformance.support import FP16_TOLERANCE, assert_close
from tests.models import Net

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op_type, size=11, batch=3, given=(), **attributes):
    """A Net and its outputs. `given` has the places of the optional inputs that it gets."""
    net, count = Net(), 2 if attributes.get("direction") == "bidirectional" else 1
    batch_first, rows = attributes.get("layout"), GATES[op_type] * size
    x = net.Tanh(net.input((batch, 6, 5) if batch_first else (6, batch, 5)))
    state = (batch, count, size) if batch_first else (count, batch, size)
    optional = {
        3: lambda: net.random(count, 2 * rows),
        4: lambda: net.input(net.rng.integers(1, 7, batch, np.int32)),
        5: lambda: net.input(state),
        6: lambda: net.random(*state),
        7: lambda: net.random(count, 3 * size),
    }
    inputs = [optional[at]() if at in given else None for at in range(3, max(given, default=2) + 1)]
    matrices = (net.random(count, rows, n, scale=n**-0.5) for n in (5, size))
    outputs = 3 if op_type == "LSTM" else 2
    return net, net.node(
        op_type, x, *matrices, *inputs, hidden_size=size, outputs=outputs, **attributes
    )


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(
    ("op_type", "settings"),
    [
        ("RNN", {"given": (3, 5), "activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", {"given": (3, 4, 5), "direction": "bidirectional", "batch": 31}),
        ("GRU", {"given": (3,), "linear_before_reset": 1, "direction": "reverse", "layout": 1}),
        (
            "GRU",
            {"linear_before_reset": 1, "direction": "bidirectional", "given": (3,), "clip": 0.5},
        ),
        ("LSTM", {"size": 32, "batch": 1}),
        ("LSTM", {"given": (3, 4, 5, 6, 7), "direction": "bidirectional", "layout": 1}),
        ("LSTM", {"input_forget": 1, "clip": 0.7, "activations": ["HardSigmoid", "Relu", "Tanh"]}),
    ],
)
def test_each_output_agrees_with_the_reference(op_type, settings, threads):
    net, outputs = recurrent(op_type, **settings)
    with Session(net.model(*outputs), "cpu", strict=True, threads=threads) as session:
        assert_close(session.run(None, net.feeds), net.expected(*outputs), 1e-5)
        assert_close(session.run(outputs[-1:], net.feeds), net.expected(outputs[-1]), 1e-5)
        assert not validate(session, net.feeds).failures


def test_on_the_a2_it_is_a_host_step_on_the_cpu_kernels():
    net, (y, *_) = recurrent("LSTM")
    net.Relu(net.Atan(y))
    with Session(net.model(), "sim") as session:
        with pytest.warns(HostFallbackWarning, match="LSTM.*with the cpu kernels or in NumPy"):
            assert_close(session.run(None, net.feeds), net.expected(), FP16_TOLERANCE)
        on_host = [
            check for check in validate(session, net.feeds).steps if check.step.unit == "host"
        ]
        assert [(check.step.operator, check.status) for check in on_host] == [
            ("LSTM", "pass"),
            ("Atan", "unchecked"),
        ]
        layers = bench(session, net.feeds).as_dict()["layers"]
        assert {x["timing"] for x in layers if x["unit"] == "host"} == {"measured"}
    with pytest.raises(Error, match=r"LSTM.*strict"):
        Session(net.model(y), "sim", strict=True).run(None, net.feeds)
