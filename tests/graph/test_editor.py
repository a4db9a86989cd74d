from dataclasses import replace

import pytest

from im2cube.graph.editor import Editor
from im2cube.graph.verify import verify
from im2cube.model import Unhandled
from tests.models import Net


@pytest.fixture
def graph():
    net = Net()
    net.Tanh(net.Sigmoid(net.Relu(net.input((1, 4)))))
    return net.graph(fuse=False)


def test_an_inserted_step_runs_straight_after_its_neighbour(graph):
    editor, (relu, *_) = Editor(graph), graph.steps
    for name in ("a", "b"):
        editor.tensors[name] = graph.tensors["x"]
        editor.insert(replace(relu, outputs=(name,)), after=relu)
    verify(editor.finish())
    assert [step.outputs[0] for step in editor][:4] == ["relu1_out", "b", "a", "sigmoid2_out"]
    assert editor.sole_reader("x") is None and "a" not in graph.tensors


def test_a_merge_that_the_device_refuses_changes_nothing(graph):
    def accept(step, _):
        if "tanh3" in step.nodes:
            raise Unhandled("no kernel")
        return step

    editor, (relu, sigmoid, tanh) = Editor(graph, accept), graph.steps
    assert editor.merge([sigmoid, tanh], tanh.op, sigmoid.inputs) is None
    assert editor.finish().steps == graph.steps
    merged = editor.merge([sigmoid, relu], relu.op, relu.inputs)
    assert (merged.nodes, list(editor)) == (("relu1", "sigmoid2"), [merged, tanh])
    assert editor.writer("relu1_out") is None
