"""The device runs what its lowerings and its kernels define, and refuses the rest."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from im2cube import Session
from im2cube.common.options import Options
from im2cube.cpu import CpuDevice, abi
from im2cube.cpu.plan.program import CpuBuffer, CpuProgram
from im2cube.errors import HostFallbackWarning
from im2cube.graph.ops.activation import Activation
from tests.cpu.cases import Case


def test_an_operator_with_no_lowering_runs_on_the_host(monkeypatch):
    monkeypatch.setattr("im2cube.cpu.ops.formula.LOWERINGS", ())
    net = Case(0)
    y = net.Softmax(net.Transpose(net.input((2, 5))))
    with pytest.warns(HostFallbackWarning, match="Softmax"):
        session = Session(net.model(y).SerializeToString(), "cpu")
        (result,) = session.run(None, net.feeds)
    assert [step.unit for step in session.plan(net.feeds).steps] == ["cpu", "host"]
    np.testing.assert_allclose(result, net.expected(y)[0], rtol=1e-5)


@pytest.mark.parametrize(("kind", "supported"), [("gelu_tanh", True), ("no_such_kind", False)])
def test_an_activation_needs_a_kernel_alone_and_in_an_epilogue(kind, supported):
    net = Case(0)
    graph = net.graph(net.Relu(net.conv(net.Relu(net.input((1, 8, 3, 3))), 8, 8)))
    (alone, conv), activation = graph.steps, Activation(kind)
    for step in (
        replace(alone, op=activation),
        replace(conv, op=conv.op.with_activation(activation)),
    ):
        assert bool(CpuDevice(Options()).supports(step, graph)) == supported


def test_a_gather_is_titled_with_its_onnx_operator():
    net, device = Case(0), CpuDevice(Options())
    x = net.input((1, 3, 2, 2))
    (step,) = device.compile(net.typed_graph(device, net.Concat(x, x, axis=1))).steps
    assert step.operator == "Concat"


def test_an_unknown_kernel_enumerator_or_field_is_refused():
    ends = {"source": CpuBuffer(4), "target": CpuBuffer(4)}
    with pytest.raises(KeyError, match="no_such_kernel"):
        CpuProgram().add_layer("NoSuchKernel", **ends)
    with pytest.raises(ValueError, match="to_double"):
        CpuProgram().add_layer("Cast", **ends, conversion="to_double")
    with pytest.raises(TypeError, match="conversion"):
        CpuProgram().add_layer("Cast", **ends)
    with pytest.raises(TypeError, match="weight"):
        abi.table("Tap", low=np.arange(2), high=np.arange(2))


def test_a_kernel_aborts_on_an_unknown_code(tmp_path):
    script = """
from im2cube.cpu.plan import builder
from im2cube.cpu.plan import program
from im2cube.cpu import device, target
b = builder.CpuBuilder(target.Target(target.INSTRUCTION_SETS["portable"], 1))
b.copy((4,), (program.CpuBuffer(32), (1,)), (program.CpuBuffer(32), (1,)), size=3)
device._best_us(b)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
    assert done.returncode == -signal.SIGABRT
    assert b"unknown element size 3" in done.stderr
