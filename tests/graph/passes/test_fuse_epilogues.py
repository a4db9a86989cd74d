from im2cube.graph.ops.activation import Activation
from tests.graph.support import kinds
from tests.models import Net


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
