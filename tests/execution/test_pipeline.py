"""The pipeline's passes, each checked as it runs."""

import dataclasses

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from im2cube import Session
from im2cube.execution import pipeline
from im2cube.execution.pipeline import PassChecker, passes_for
from im2cube.graph.verify import BrokenGraph
from im2cube.inputs import seeded_feeds
from tests.models import Net
from tests.quantized import QdqNet
from tests.support import shared_files
from tests.validate.support import block

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
FOLDERS = ("cases", "cases-int8", "cases-layers", "cases-numerics", "cases-operators")
CASES = [path for folder in FOLDERS for path in shared_files(f"{folder}/*/model.onnx")]


def checked_passes(model, device, feeds=None, fuse=True):
    """The names of the passes that ran, all of them checked."""
    checker, names = PassChecker(passes_for(device, fuse=fuse)), []

    def observer(name, graph):
        checker(name, graph)
        names.append(name)

    with Session(model, device, fuse=fuse) as session:
        session.observe_planning(feeds or seeded_feeds(session.model), observer)
    return names


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("device", ["numpy", "cpu", "sim"])
def test_a_device_runs_exactly_the_listed_passes(device, fuse):
    listed = [each.name for each in passes_for(device, fuse=fuse)]
    assert checked_passes(block().model(), device, fuse=fuse) == listed
    assert len({*listed}) == len(listed)


@pytest.mark.parametrize("path", CASES, ids=lambda p: p.parent.name)
def test_the_shared_cases_pass_every_check(shared, path):
    inputs = sorted(path.parent.glob("*_0/input_*.pb"))
    names = [value.name for value in Session(path, "numpy").get_inputs()]
    feeds = {
        name: onnx.numpy_helper.to_array(onnx.load_tensor(file))
        for name, file in zip(names, inputs, strict=True)
    }
    for device in ("cpu", "sim"):
        assert "fuse_int8_residuals" in checked_passes(path, device, feeds)


@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("networks/fastestdet", "sim"),
        ("networks/ssdlite-nms-untrained", "cpu"),
        ("networks/yolox-nano", "cpu"),
        ("networks/mobilevit-xxs-untrained", "cpu"),
        ("models-int8/mobilenet-v2-tflite-qdq", "cpu"),
    ],
)
def test_whole_networks_pass_every_check(shared, name, device):
    assert "plan_memory" in checked_passes(shared / f"{name}.onnx", device)


def shuffle(net, x):
    groups = net.Transpose(net.Reshape(x, [1, 2, 6, 4, 4]), perm=[0, 2, 1, 3, 4])
    return net.Reshape(groups, [1, 12, 4, 4])


def swap_halves(net, x, axis):
    return net.Concat(net.Slice(x, [2], [99], [axis]), net.Slice(x, [0], [2], [axis]), axis=axis)


def in_nhwc(net, x):
    return net.Transpose(net.Relu(net.Transpose(x, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])


# Each takes a net, two of its tensors and a maker of convs, and keeps the shape 1×12×4×4.
LAYERS = {
    "pointwise": lambda net, x, y, conv: conv(x, 1),
    "depthwise": lambda net, x, y, conv: conv(x, 3, 12, pads=[1] * 4),
    "padded": lambda net, x, y, conv: conv(net.Pad(x, [0, 0, 1, 1] * 2), 3, padded=True),
    "relu": lambda net, x, y, conv: net.Relu(x),
    "silu": lambda net, x, y, conv: net.Mul(x, net.Sigmoid(x)),
    "add": lambda net, x, y, conv: net.Add(x, y),
    "gate": lambda net, x, y, conv: net.Mul(x, net.GlobalAveragePool(y)),
    "norm": lambda net, x, y, conv: net.batch_norm(x, 12),
    "pool": lambda net, x, y, conv: net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "copy": lambda net, x, y, conv: net.Identity(x),
    "shuffle": lambda net, x, y, conv: shuffle(net, x),
    "roll": lambda net, x, y, conv: swap_halves(net, x, 2),
    "channels": lambda net, x, y, conv: swap_halves(net, x, 1),
    "nhwc": lambda net, x, y, conv: in_nhwc(net, x),
    "host": lambda net, x, y, conv: net.CumSum(x, np.array(1)),
}


@st.composite
def random_nets(draw):
    """A net of layers that read recent tensors, in float or between quantizers, and its outputs."""
    quantized = draw(st.booleans())
    net = QdqNet(np.int8)
    finish = net.pair if quantized else lambda x: x

    def conv(x, kernel, group=1, padded=False, **attributes):
        make = net.qconv if quantized else net.conv
        return make(finish(x) if padded else x, 12, 12, kernel, group, **attributes)

    tensors = [finish(net.input((1, 12, 4, 4)))]
    for layer in draw(st.lists(st.sampled_from(list(LAYERS)), min_size=3, max_size=10)):
        x, y = (draw(st.sampled_from(tensors[::-1][:count])) for count in (2, 4))
        tensors.append(finish(LAYERS[layer](net, x, y, conv)))
    return net, dict.fromkeys((tensors[-1], draw(st.sampled_from(tensors[::-1]))))


@given(random_nets(), st.sampled_from(["cpu", "sim"]))
def test_random_graphs_pass_every_check(drawn, device):
    net, outputs = drawn
    assert "fuse_int8_residuals" in checked_passes(net.model(*outputs), device, net.feeds)


def test_a_pass_that_breaks_the_graph_is_named(monkeypatch):
    def backwards(graph):
        return dataclasses.replace(graph, steps=graph.steps[::-1])

    first, *others = pipeline.FUSE
    monkeypatch.setattr(pipeline, "FUSE", (dataclasses.replace(first, run=backwards), *others))
    with pytest.raises(BrokenGraph, match=f"written_in_order fails after {first.name}: "):
        checked_passes(block().model(), "cpu")


def test_passes_in_the_wrong_order_are_caught(monkeypatch):
    late = [each for each in pipeline.FUSE if each.name == "fold_affines"]
    monkeypatch.setattr(pipeline, "FUSE", (*pipeline.FUSE, *late))
    with pytest.raises(BrokenGraph, match="no_epilogues fails before fold_affines"):
        checked_passes(block().model(), "cpu")


def test_ordinary_planning_checks_nothing(monkeypatch):
    monkeypatch.setattr(pipeline, "verify", None)
    net = block()
    assert Session(net.model(), "cpu").plan(net.feeds).steps


def test_one_graph_can_be_typed_again_with_other_nodes_kept():
    net = Net()
    net.conv(net.Relu(net.conv(net.input((1, 8, 4, 4)), 8, 8)), 8, 8)
    graph, device = net.graph(), Session(net.model(), "sim")._device
    for kept, wanted in ((["conv1"], ["fp32", "fp16"]), ([], ["fp16", "fp16"])):
        steps = pipeline.type_graph(graph, device, kept).steps
        assert [step.types.precision for step in steps] == wanted
