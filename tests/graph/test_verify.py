"""Each check of a graph can fail."""

from dataclasses import replace

import numpy as np
import pytest

from im2cube.execution.pipeline import import_graph
from im2cube.graph import verify as checks
from im2cube.graph.load import load_model
from im2cube.graph.verify import BrokenGraph, verify
from im2cube.model import Quantization
from tests.models import Net, with_int8, with_types
from tests.quantized import QdqNet


@pytest.fixture(scope="module")
def graph():
    """A conv with its Relu, and then a pool."""
    net = Net()
    net.GlobalAveragePool(net.Relu(net.conv(net.input((1, 8, 4, 4)), 8, 8)))
    return net.graph()


def with_step(graph, **changes):
    return replace(graph, steps=(replace(graph.steps[0], **changes), *graph.steps[1:]))


def with_tensor(graph, name, **changes):
    return replace(graph, tensors={**graph.tensors, name: replace(graph.tensors[name], **changes)})


def imported(net):
    return import_graph(load_model(net.model()), net.feeds, net.nodes[-1].output)


def assert_fails(check, graph):
    verify(graph)
    with pytest.raises(BrokenGraph, match=f"^{check.__name__} fails"):
        verify(graph, check)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: replace(g, steps=g.steps[::-1]), "reads 'relu2_out' before it is written"),
        (lambda g: replace(g, steps=g.steps[:1] + g.steps), "writes 'relu2_out' a second time"),
        (lambda g: replace(g, steps=g.steps[:1]), "nothing writes the output"),
        (lambda g: replace(g, inputs=()), "reads 'x' before it is written"),
        (lambda g: with_step(g, inputs=("y",)), "no tensor is named 'y'"),
        (lambda g: with_step(g, nodes=("n",)), "no node is named 'n'"),
        (lambda g: with_step(g, nodes=()), "no outputs or no nodes"),
        (lambda g: with_step(g, parts=g.steps[0].parts[:1]), "the parts of Conv"),
        (lambda g: with_step(g, is_quantized=True), "is quantized, but 'x' is not"),
    ],
)
def test_a_malformed_graph(graph, damage, message):
    verify(graph)
    with pytest.raises(BrokenGraph, match=message):
        verify(damage(graph))


def test_fusion_and_types(graph):
    for check in (checks.one_node_each, checks.no_epilogues, checks.typed):
        assert_fails(check, graph)
    assert_fails(checks.typed, with_step(with_types(graph, "fp16"), parts=graph.steps[0].parts))


def test_layouts(graph):
    assert_fails(checks.onnx_layout, with_tensor(graph, "x", axes=(0, 2, 3, 1)))
    for check in (checks.no_gaps, checks.no_gaps_at_edges):
        assert_fails(check, with_tensor(graph, "x", channels=(0, 4)))


def test_quantizers():
    net = QdqNet()
    y = net.pair(net.qconv(net.pair(net.input((1, 8, 4, 4))), 8, 8))
    assert_fails(checks.no_quantized_steps, with_int8(net.graph()))
    wrong = with_tensor(net.graph(), net.integers[y], quantization=Quantization(3, 1))
    assert_fails(checks.scales_agree, wrong)


def test_reshapes():
    net = Net()
    net.Flatten(net.Identity(net.input((1, 8, 4, 4))))
    assert_fails(checks.no_double_reshapes, imported(net))


def test_host_steps():
    net = Net()
    chosen = net.Compress(net.input((2, 8, 4, 4)), net.input(np.array([True, False])), axis=0)
    net.conv(chosen, 8, 8)
    graph = imported(net)
    assert_fails(checks.weights_meet_shapes, graph)
    assert_fails(checks.no_host_steps, graph)
    assert_fails(checks.decomposed_for_devices, replace(graph, decomposed={"compress1": ()}))
