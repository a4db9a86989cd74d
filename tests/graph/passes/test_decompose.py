import numpy as np
import pytest

from im2cube import Error, Session
from im2cube.cpu import CpuDevice
from im2cube.graph.ops.transpose import Transpose
from im2cube.validate import validate
from tests.graph.support import kinds
from tests.models import Net
from tests.validate.support import tamper


def upscaler(mode="CRD"):
    net = Net()
    features = net.conv(net.input((2, 3, 5, 7)), 3, 27, name="conv")
    net.Tanh(net.DepthToSpace(features, blocksize=3, mode=mode, name="shuffle"), name="tanh")
    return net


@pytest.mark.parametrize("fuse", [True, False])
def test_the_steps_of_a_node_all_carry_its_name(fuse):
    graph = upscaler().graph(fuse=fuse)
    assert kinds(graph) == ["Conv", "Reshape", "Transpose", "Reshape", "Activation"]
    assert [step.nodes for step in graph.steps[1:4]] == [("shuffle",)] * 3


def test_the_reference_device_keeps_the_node_whole():
    net = upscaler()
    steps = Session(net.model(), "numpy").plan(net.feeds).steps
    assert [step.operator for step in steps] == ["Conv", "DepthToSpace", "Tanh"]


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("block", [1, 2])
def test_depth_to_space_is_exact(device, mode, block):
    net = Net()
    x = net.input(np.arange(2 * 12 * 3 * 5, dtype=np.uint8).reshape(2, 12, 3, 5))
    net.DepthToSpace(x, blocksize=block, mode=mode)
    (actual,) = Session(net.model(), device, strict=True).run(None, net.feeds)
    np.testing.assert_array_equal(actual, net.expected()[0], strict=True)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_validation_names_the_node_for_a_fault_in_its_last_step(device, monkeypatch):
    net = upscaler()
    assert validate(net.model(), net.feeds, device=device).passed
    tamper(monkeypatch, lambda step: step.outputs == ("depthtospace2_out",))
    assert validate(net.model(), net.feeds, device=device).first_bad == "shuffle"


def test_the_host_can_take_one_of_the_steps(monkeypatch):
    monkeypatch.setattr(
        CpuDevice, "supports", lambda _, step, graph: type(step.op) is not Transpose
    )
    net = upscaler()
    with pytest.warns(UserWarning, match="DepthToSpace: .*shuffle"):
        (actual,) = Session(net.model(), "cpu").run(None, net.feeds)
    np.testing.assert_allclose(actual, net.expected()[0], atol=1e-5)


def test_a_bad_attribute_is_blamed_on_the_node():
    net = upscaler(mode="RCD")
    with pytest.raises(Error, match=r"'shuffle'.*DCR or CRD"):
        Session(net.model(), "cpu").run(None, net.feeds)
