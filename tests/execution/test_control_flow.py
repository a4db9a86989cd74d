"""If, Loop, and what follows a shape that depends on data."""

import numpy as np
import pytest
from onnx import helper

from im2cube import Session
from im2cube.bench import bench
from im2cube.errors import HostFallbackWarning
from im2cube.validate import validate
from tests.conformance.support import assert_close
from tests.models import Net, subgraph
from tests.quantized import QdqNet

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")


def branch(op_type, *inputs, **attributes):
    """Every branch uses the same names, as ONNX allows."""
    return subgraph([helper.make_node(op_type, inputs, ["y"], "inner", **attributes)], [], ["y"])


def units(session, feeds):
    layers = bench(session, feeds, warmup=0, repeats=1).layers
    return {node: layer.step.unit for layer in layers for node in layer.step.nodes}


def selecting_net():
    """Convs on the items that pass a threshold, and then on those that pass another."""
    net = Net()
    x = net.input((4, 2, 3, 3))
    for _ in range(2):
        corners = net.Gather(net.Flatten(x), 0, axis=1)
        chosen = net.Gather(x, net.Squeeze(net.NonZero(net.Greater(corners, 0.0)), [0]))
        y = net.Relu(net.Conv(chosen, np.float32([[1, 0], [1, 1]]).reshape(2, 2, 1, 1)))
        x = net.Reshape(net.Sub(y, 1.0), net.Shape(chosen))
    return net, x


@pytest.mark.parametrize("size", [1, 2])
def test_an_if_on_a_shape_is_folded(size):
    net = Net(11)
    y = net.input((1, 2, 3, size), declared=[1, 2, 3, "W"])
    weight = net.constant(net.random(2, 2, 1, 1))
    for _ in range(2):
        is_one = net.Equal(net.Gather(net.Shape(y), 3), 1)
        y = net.If(is_one, then_branch=branch("Conv", y, weight), else_branch=branch("Relu", y))
    with Session(net.model(y), "cpu", strict=True, keep_fp32="inner") as session:
        assert_close(session.run(None, net.feeds), net.expected(y), 1e-6)
        assert validate(session, net.feeds).passed


def test_an_if_on_data_runs_the_convs_of_either_branch_on_the_device():
    net = Net()
    x, weight = net.input((1, 2, 3, 3)), net.constant(net.random(2, 2, 1, 1))
    condition = net.input(np.array(True), "condition")
    net.If(condition, then_branch=branch("Conv", x, weight), else_branch=branch("Relu", x))
    with Session(net.model(), "cpu", strict=True) as session:
        for net.feeds["condition"] in map(np.array, (True, False)):
            assert_close(session.run(None, net.feeds), net.expected(), 1e-6)


def test_convs_after_a_loop_run_on_the_device_and_the_warning_blames_the_loop():
    net = Net()
    x = net.input((2, 3, 3, 4))
    body = subgraph([helper.make_node("Gather", [x, "i"], ["item"])], ["i", "go"], ["go", "item"])
    items = net.Loop(2, np.array(True), body=body)
    net.conv(net.Transpose(items, perm=[0, 3, 1, 2]), 4, 2)
    with Session(net.model(), "cpu") as session:
        with pytest.warns(HostFallbackWarning, match=r"run Loop: control flow [^;]*\(loop1\): run"):
            assert_close(session.run(None, net.feeds), net.expected(), 1e-6)
        assert units(session, net.feeds) == {"loop1": "host", "transpose2": "cpu", "conv3": "cpu"}


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_the_rest_is_planned_for_each_shape_that_the_data_gives(device):
    net, y = selecting_net()
    feeds, expected = [], []
    for corners in ([2, -1, 0.5, 3], [-1] * 4, [0.5] * 4, [2, -1, 0.5, 3]):
        net.feeds["x"][:, 0, 0, 0] = corners
        feeds.append({"x": net.feeds["x"].copy()})
        expected += net.expected(y)
    assert [len(each) for each in expected] == [2, 0, 0, 2]
    with Session(net.model(y), device) as session:
        for (actual,), wanted in zip(session.run_many(feeds), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-2)
        convs = [unit for node, unit in units(session, feeds[0]).items() if "conv" in node]
        assert len(convs) == 2
        assert "host" not in convs
        assert all(validate(session, each).passed for each in feeds[:3])


def test_the_rest_of_a_quantized_model_runs_in_8_bits():
    net = QdqNet()
    x = net.pair(net.Compress(net.input((3, 4, 5, 5)), net.input(np.arange(3) != 1), axis=0))
    weight = net.Transpose(net.weights(x, (1, 1, 4, 8), 3, bias=False)[0], perm=[3, 2, 0, 1])
    net.pair(net.qconv(net.pair(net.Conv(x, weight)), 8, 4))
    with Session(net.model(), "cpu") as session:
        result = validate(session, net.feeds)
    assert [check.step.precision for check in result.steps if check.step.macs] == ["int8"] * 2
    assert result.passed


def test_a_sequence_may_cross_into_the_rest():
    net = Net()
    pieces = net.SplitToSequence(net.input((2, 2, 3, 3)))
    first = net.conv(net.SequenceAt(pieces, 0), 2, 2)
    net.ConcatFromSequence(net.SequenceInsert(pieces, first), axis=0)
    with Session(net.model(), "cpu") as session:
        assert_close(session.run(None, net.feeds), net.expected(float_type=None), 1e-6)


def test_host_steps_wait_until_the_device_has_done_all_it_can():
    net = Net()
    x = net.input((1, 2, 3, 3))
    outputs = [net.Atan(net.conv(x, 2, 2)) for _ in range(3)]
    with Session(net.model(*outputs), "cpu") as session:
        assert list(units(session, net.feeds).values()) == ["cpu"] * 3 + ["host"] * 3
