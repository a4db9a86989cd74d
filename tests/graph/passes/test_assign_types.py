import numpy as np
import pytest

from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32
from im2cube.cpu import CpuDevice
from im2cube.model import Types
from tests.models import Net, with_types


def classifier():
    net = Net()
    x = net.Relu(net.conv(net.input((1, 3, 8, 8)), 3, 16, name="stem"), name="relu")
    net.Softmax(net.conv(x, 16, 16, name="head"))
    return net.graph()


def precisions(graph):
    return [step.types.precision for step in graph.steps]


def test_sums_and_softmax_are_fp32_at_any_precision():
    graph = with_types(classifier(), "fp16")
    assert graph.steps[0].types == Types(FLOAT16, FLOAT16, FLOAT32, FLOAT16)
    assert precisions(graph) == ["fp16", "fp16", "fp32"]


def test_one_kept_node_widens_its_whole_step():
    graph = with_types(classifier(), "bf16", keep_fp32=["relu"])
    assert precisions(graph) == ["fp32", "bf16", "fp32"]
    assert [part.types.precision for part in graph.steps[0].parts] == ["bf16", "fp32"]


def test_the_cpu_narrows_only_the_operands_of_deep_products():
    graph = with_types(classifier(), "bf16", policy=CpuDevice.types)
    assert graph.steps[1].types == Types(BFLOAT16, BFLOAT16, FLOAT32, FLOAT32)
    assert precisions(graph) == ["fp32", "bf16", "fp32"]


def test_edge_keeps_the_type_of_its_input():
    net = Net(dtype=np.float16)
    net.Edge(net.input((8, 8)))
    assert precisions(with_types(net.graph(), "fp32")) == ["fp16"]


def test_a_step_has_no_types_before_the_pass():
    with pytest.raises(AssertionError, match="assign_types"):
        precisions(classifier())
