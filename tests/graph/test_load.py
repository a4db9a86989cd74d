import contextlib

import numpy as np
import onnx
import pytest
from onnx import helper

from im2cube.errors import Error, ModelError
from im2cube.execution.pipeline import build_graph
from im2cube.graph.load import load_model
from im2cube.model.feeds import check_feeds
from tests.conformance.random_graphs import random_graph
from tests.models import Net


def relus(*names):
    net = Net()
    y = net.input((1, 2))
    for name in names:
        y = net.Relu(y, name=name)
    return net


def test_missing_and_repeated_names_become_unique_without_taking_real_ones():
    model = load_model(relus("a", "a", "", "a_2", "Relu_2").model())
    assert [node.name for node in model.nodes] == ["a", "a_3", "Relu_2_2", "a_2", "Relu_2"]


def test_unsorted_nodes_are_sorted():
    proto = relus("a", "b", "c").model()
    proto.graph.node.reverse()
    assert [node.name for node in load_model(proto).nodes] == ["a", "b", "c"]


def test_inputs_are_described_as_onnxruntime_does():
    net = Net(dtype=np.float16)
    net.conv(net.input((1, 3, 4, 4), declared=["N", 3, None, -1]), 3, 2)
    proto = net.model()
    proto.graph.input.append(helper.make_tensor_value_info("c0", onnx.TensorProto.FLOAT16, None))
    (value,) = load_model(proto).inputs
    assert (value.name, value.shape, value.type) == ("x", ["N", 3, None, None], "tensor(float16)")


def test_only_inputs_that_are_never_data_are_static():
    net = Net()
    x, weight, both = net.input((2, 2)), net.input((2, 2), "w"), net.input((2, 2), "both")
    net.Add(net.MatMul(net.MatMul(x, weight), both), both)
    net.MatMul(net.Transpose(net.random(2, 2)), net.input((2, 2), "after_a_weight"))
    net.MatMul(x, net.input((3, 2, 2), "batched"))
    assert load_model(net.model()).static_inputs == ("w",)


def test_constant_nodes_become_read_only_initializers():
    net = Net()
    net.Add(net.input((2,)), constant := net.Constant(value_floats=[1.0, 2.0]))
    model = load_model(net.model())
    assert [node.op_type for node in model.nodes] == ["Add"]
    assert model.initializers[constant].dtype == np.float32
    assert not model.initializers[constant].flags.writeable


def test_all_unsupported_operators_are_listed_at_once():
    net = Net()
    y = net.Blur(net.Blur(net.input((1, 2)), domain="com.example"), domain="com.example")
    net.MatMulNBits(net.Col2Im(net.Conv(y, domain="com.microsoft.nchwc")), domain="com.microsoft")
    with pytest.raises(ModelError) as refusal:
        load_model(net.model())
    unknown = str(refusal.value)
    assert "MatMulNBits" in unknown and "8-bit" in unknown
    assert "Blur (domain com.example, ×2)" in unknown
    assert "Conv (domain com.microsoft.nchwc" in unknown
    assert "Col2Im (domain ai.onnx" in unknown  # it came with opset 18


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda p: setattr(p.opset_import[0], "version", 6), "opset is 6.*version_converter"),
        (lambda p: setattr(p.opset_import[0], "version", 999), "opset is 999.*upgrade onnx"),
        (lambda p: setattr(p.opset_import[1], "version", 2), "version 2 of the domain im2cube"),
        (lambda p: p.graph.node[1].input.append("ghost"), "'b'.*'ghost', which nothing defines"),
        (lambda p: p.graph.node[1].output.append("x"), "'b'.*'x', which already has a value"),
        (lambda p: setattr(p.graph.output[0], "name", "ghost"), "no node writes.*'ghost'"),
        (lambda p: p.graph.output.pop(), "no outputs"),
        (lambda p: p.graph.input[0].type.sequence_type.SetInParent(), "'x' has sequence_type"),
        (lambda p: p.graph.initializer.add(name="w", data_type=1, dims=[3]), "'w' is corrupt"),
        (lambda p: p.graph.initializer.add(name="w", data_type=1, dims=[2**40]), "4 TiB"),
    ],
)
def test_broken_graphs_are_refused_with_the_cause(damage, cause):
    proto = relus("a", "b").model()
    damage(proto)
    with pytest.raises(ModelError, match=cause):
        load_model(proto)


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_never_raises_anything_but_an_error(seed):
    net, outputs = random_graph(seed)
    data = net.model(*outputs).SerializeToString()
    for _ in range(150):
        damaged = bytearray(data)
        damaged[net.rng.integers(min(len(data), 1500))] = net.rng.integers(256)
        with contextlib.suppress(Error):
            model = load_model(bytes(damaged))
            feeds = check_feeds(model, net.feeds)
            build_graph(model, feeds, outputs, fuse=True)
    assert load_model(data).nodes
