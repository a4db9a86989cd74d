import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from im2cube.errors import InputError, ModelError
from im2cube.execution.pipeline import build_graph
from im2cube.graph import HostOperator
from im2cube.graph.load import load_model
from im2cube.model.inference import UNKNOWN
from im2cube.reference import Reference
from tests.conformance.random_graphs import random_graph
from tests.conformance.variants import VARIANTS
from tests.graph.support import kinds
from tests.models import Net


def assert_keeps_the_contract(net, outputs, fuse):
    """Steps are in order, share out the nodes, and can each be recomputed alone."""
    graph, model = net.graph(*outputs, fuse=fuse), load_model(net.model(*outputs))
    simple = (each for node in model.nodes for each in graph.decomposed.get(node.name, (node,)))
    reference = Reference(replace(model, nodes=tuple(simple)))
    nodes = [name for step in graph.steps for name in step.nodes]
    unfused = net.graph(*outputs, fuse=False)
    assert all(len(step.nodes) == 1 for step in unfused.steps)
    assert set(nodes) == {step.nodes[0] for step in unfused.steps}
    assert all(nodes.count(name) == 1 for name in nodes if name not in graph.decomposed)
    values = {**graph.constants, **{name: net.feeds[name] for name in graph.inputs}}
    for step in graph.steps:
        for part in step.parts or [step]:
            known = {**graph.constants, **{name: values[name] for name in part.inputs}}
            values |= reference.run(known, part.outputs)
        for name in step.outputs:
            tensor, value = graph.tensors[name], values[name]
            stored = value.transpose(np.argsort(tensor.axes)) if tensor.axes else value
            assert (stored.shape, stored.dtype) == (tensor.shape, tensor.dtype)
    assert all(graph.tensors[name].axes is None for name in graph.inputs + graph.outputs)
    for name, expected in zip(outputs, net.expected(*outputs, float_type=None), strict=True):
        if graph.decomposed:  # the simpler nodes round in other places
            np.testing.assert_allclose(values[name], expected, 1e-5, 1e-5)
        else:
            np.testing.assert_array_equal(values[name], expected)


@pytest.mark.parametrize("fuse", [True, False])
def test_graphs_keep_the_contract(fuse):
    for make in VARIANTS.values():
        assert_keeps_the_contract(*make(), fuse)
    for seed in range(60):
        assert_keeps_the_contract(*random_graph(seed), fuse)


def test_shape_arithmetic_is_folded_and_dead_nodes_are_dropped():
    net = Net()
    x = net.input((2, 3, 4), declared=["N", 3, 4])
    net.Sigmoid(x)
    batch = net.Unsqueeze(net.Gather(net.Shape(net.Relu(x)), 0), [0])
    y = net.Reshape(x, net.Concat(batch, [-1], axis=0))
    graph = net.graph(y, fuse=False)
    assert kinds(graph) == ["Reshape"]
    assert graph.tensors[y].shape == (2, 12)


def test_an_input_or_a_constant_may_be_an_output():
    net = Net()
    x, folded = net.input((2,)), net.Add(1.0, 2.0)
    graph = net.graph(x, folded)
    assert (graph.steps, graph.inputs, graph.constants[folded]) == ((), (x,), 3)


def test_empty_tensors_are_constants():
    net = Net()
    x = net.input((1, 3, 4))
    empty = net.Relu(net.Slice(x, [0], [0], [1]))
    graph = net.graph(empty, net.Concat(empty, x, axis=1))
    assert kinds(graph) == ["Reshape"]
    assert graph.constants[empty].shape == (1, 0, 4)


def test_weights_fed_at_run_time_are_copied_into_the_graph():
    net = Net()
    net.Conv(net.input((1, 2, 3, 3)), net.input(np.ones((4, 2, 1, 1), np.float32), "w"))
    graph = net.graph()
    net.feeds["w"][:] = 0
    assert graph.inputs == ("x",)
    assert graph.steps[0].op.weight.all()


def test_what_follows_a_shape_that_depends_on_data_is_left_to_the_host():
    net = Net()
    found = net.Relu(net.Cast(net.NonZero(net.input((2, 3))), to=1))
    net.Relu(net.ReduceSum(found, [1]))
    graph = net.graph()
    assert graph.tensors[found] is UNKNOWN
    assert [isinstance(step.op, HostOperator) for step in graph.steps] == [True] * 4 + [False]


def test_an_unknown_output_gets_a_suggestion():
    net = Net()
    net.Relu(net.input((2,)))
    with pytest.raises(InputError, match="no tensor 'relu_out'; did you mean 'relu1_out'"):
        build_graph(load_model(net.model()), net.feeds, ["relu_out"], fuse=True)


@pytest.mark.parametrize(
    "grow",
    [
        lambda net, x: net.Add(x, net.ConstantOfShape([10**6, 10**6, 1, 1])),
        lambda net, x: net.Add(x, net.ConstantOfShape([2**31 - 1, 1, 1, 1])),
        lambda net, x: net.Expand(x, [10**6, 10**6, 2, 2]),
        lambda net, x: net.Resize(x, None, [1.0, 1.0, 1e9, 1e9]),
        lambda net, x: net.Pad(x, [0, 0, 10**12, 0, 0, 0, 0, 0], mode="edge"),
        lambda net, x: net.conv(x, 1, 1, pads=[10**6] * 4),
    ],
)
def test_huge_tensors_are_refused_before_they_are_made(grow):
    net = Net()
    grow(net, net.input((1, 1, 2, 2)))
    tracemalloc.start()
    with pytest.raises(ModelError, match=r"of memory.* the limit is"):
        net.graph()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


def test_a_chain_of_5000_nodes_builds_and_runs():
    net = Net()
    y = net.input((1, 2, 2, 2))
    for _ in range(1250):
        y = net.Relu(net.Add(net.Identity(net.Sigmoid(y)), 1.0))
    model = load_model(net.model())
    graph = build_graph(model, net.feeds, [y], fuse=True)
    assert len(graph.steps) == 105  # formulas of 24 steps
    np.testing.assert_allclose(Reference(model).run(net.feeds, [y])[y], 1.8660, atol=1e-4)
