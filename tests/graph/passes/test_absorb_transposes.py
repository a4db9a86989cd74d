import pytest

from tests.conformance.variants import nhwc_block, nhwc_conv
from tests.graph.support import kinds
from tests.models import Net


def test_only_the_transpose_at_the_edge_of_an_nhwc_export_remains():
    net = Net()
    nhwc_block(net)
    graph = net.graph()
    assert kinds(graph).count("Transpose") == 1
    first_conv = graph.steps[1]
    assert first_conv.nodes == ("conv2", "transpose3", "add4")
    tensor = graph.tensors[first_conv.outputs[0]]
    assert (tensor.shape, tensor.axes) == ((2, 8, 7, 6), (0, 2, 3, 1))


@pytest.mark.parametrize(
    ("between", "requested", "transposes"),
    [
        (lambda net, y: net.Relu(y), False, 2),
        (lambda net, y: net.Concat(*net.Split(y, axis=3, outputs=2)[::-1], axis=3), False, 2),
        (lambda net, y: net.Relu(y), True, 4),
        (lambda net, y: net.Atan(y), False, 4),
        (lambda net, y: net.Add(y, net.random(4, 1)), False, 2),
        (
            lambda net, y: net.MatMul(net.LayerNormalization(y, net.random(4)), net.random(4, 4)),
            False,
            2,
        ),
        (lambda net, y: net.Add(y, "x"), False, 4),
        (lambda net, y: net.Add(y, net.ReduceMean(y, axes=[0, 1], keepdims=0)), False, 4),
    ],
)
def test_a_region_changes_layout_only_if_all_of_it_can(between, requested, transposes):
    net = Net()
    inner = between(net, nhwc_conv(net, net.input((1, 4, 4, 4)), 4, 4))
    outputs = [nhwc_conv(net, inner, 4, 4), *[inner] * requested]
    assert kinds(net.graph(*outputs)).count("Transpose") == transposes
