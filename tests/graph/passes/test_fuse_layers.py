import numpy as np
import pytest

from im2cube import Session
from im2cube.graph.ops.activation import Activation
from tests.conformance.support import assert_close
from tests.graph.support import kinds
from tests.models import Net


def padded(value):
    net = Net()
    return net, net.Pad(net.input((1, 2, 5, 5)), [0, 0, 0, 1, 0, 0, 2, 0], value)


def test_zeros_add_to_the_pads_of_a_conv():
    net, y = padded(0.0)
    net.conv(y, 2, 2, 3, pads=[1, 1, 1, 1])
    (step,) = net.graph().steps
    assert step.op.window.pads == (1, 3, 2, 1)


@pytest.mark.parametrize(
    ("op_type", "value", "attributes", "folds"),
    [
        ("AveragePool", 0.0, {}, True),
        ("AveragePool", 0.0, {"pads": [1, 0, 0, 0], "count_include_pad": 1}, True),
        ("AveragePool", 0.0, {"pads": [1, 0, 0, 0]}, False),
        ("AveragePool", 1.0, {}, False),
        ("MaxPool", -np.inf, {}, True),
        ("MaxPool", -np.inf, {"pads": [0, 0, 1, 0]}, False),
        ("MaxPool", 0.0, {}, False),
    ],
)
def test_a_pool_takes_only_a_pad_that_it_would_treat_alike(op_type, value, attributes, folds):
    net, y = padded(value)
    net.node(op_type, y, kernel_shape=[3, 3], **attributes)
    assert kinds(net.graph()) == (["Pool"] if folds else ["Gather", "Pool"])


FOCUS = [(0, 0), (1, 0), (0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("phases", "height", "folds"),
    [(FOCUS, 8, True), (FOCUS[:3], 8, False), ([*FOCUS[:3], (0, 0)], 8, False), (FOCUS, 9, False)],
)
def test_a_conv_of_every_phase_reads_the_image_itself(phases, height, folds):
    net = Net()
    x = net.input((2, 3, height, 10))
    rows = [net.Slice(x, [top], [8], [2], [2]) for top, _ in phases]
    parts = [
        net.Slice(y, [left], [99], [3], [2]) for y, (_, left) in zip(rows, phases, strict=True)
    ]
    net.conv(
        net.Concat(*parts, axis=1), 3 * len(phases), 5, (3, 2), pads=[1, 0, 1, 1], strides=[1, 2]
    )
    assert (kinds(net.graph()) == ["Conv"]) == folds
    assert_close(Session(net.model(), "cpu").run(None, net.feeds), net.expected(), 1e-5)


def test_scales_and_shifts_fold_into_the_weights():
    net = Net()
    y = net.Conv(net.input((1, 1, 2, 2)), np.ones((2, 1, 1, 1), np.float32), [1.0, 2.0])
    y = net.BatchNormalization(y, [2.0, 6.0], [1.0, 0.0], [0.0, 1.0], [1.0, 4.0], epsilon=0.0)
    net.Sub(10.0, net.Div(y, [[[2.0]], [[3.0]]]))
    (step,) = net.graph().steps
    np.testing.assert_allclose(step.op.weight.ravel(), [-1, -1])
    np.testing.assert_allclose(step.op.bias, [8.5, 9])


def test_a_bias_alone_shares_the_weights():
    net = Net()
    net.Add(net.conv(net.input((1, 3, 2, 2)), 3, 4), net.random(4, 1, 1))
    graph = net.graph()
    assert np.shares_memory(graph.steps[0].op.weight, graph.constants["c0"])


@pytest.mark.parametrize(
    "after",
    [
        lambda net, y: net.Add(y, net.random(4)),  # along the width
        lambda net, y: net.Add(y, net.random(1, 1, 4, 1, 1)),
        lambda net, y: net.Div(1.0, y),
        lambda net, y: net.Div(y, 0.0),
        lambda net, y: net.Mul(y, np.inf),
    ],
)
def test_other_arithmetic_stays(after):
    net = Net()
    after(net, net.conv(net.input((1, 4, 4, 4)), 4, 4))
    assert kinds(net.graph()) == ["Conv", "Binary"]


def test_a_matmul_takes_its_last_axis_only():
    net = Net()
    y = net.Add(net.MatMul(net.input((2, 3, 3)), net.random(3, 3)), net.random(3))
    net.batch_norm(y, 3)
    assert kinds(net.graph()) == ["MatMul", "Affine"]


def residual_block():
    net = Net()
    x = net.input((1, 4, 5, 5))
    net.Relu(net.Add(x, net.batch_norm(net.conv(x, 4, 4), 4)))
    return net


def test_a_residual_block_is_one_step_that_remembers_its_parts():
    (step,) = residual_block().graph().steps
    assert (step.inputs, step.op.activation) == (("x", "x"), Activation("relu"))
    assert [part.nodes for part in step.parts] == [
        ("conv1", "batchnormalization2"),
        ("add3",),
        ("relu4",),
    ]


def test_without_fusion_each_node_is_a_step():
    assert kinds(residual_block().graph(fuse=False)) == ["Conv", "Affine", "Binary", "Activation"]


def test_a_requested_tensor_is_not_fused_away():
    graph = residual_block().graph("batchnormalization2_out", "relu4_out")
    assert [step.nodes[-1] for step in graph.steps] == ["batchnormalization2", "relu4"]


def test_only_a_plain_add_of_equal_shapes_before_the_activation_is_a_residual():
    net = Net()
    x = net.input((1, 4, 5, 5))
    twice = net.conv(x, 4, 4)
    outputs = [
        net.Add(net.Relu(net.conv(x, 4, 4)), x),
        net.Sub(net.conv(x, 4, 4), x),
        net.Add(net.conv(x, 4, 1), x),
        net.Add(twice, twice),
    ]
    assert kinds(net.graph(*outputs)).count("Binary") == 4
