"""Stages that are interleaved in bands give the bits that they give one after another."""

from unittest import mock

import numpy as np
import pytest

from im2cube.common.options import Options
from im2cube.cpu import CpuDevice
from im2cube.cpu.plan import compiler
from im2cube.cpu.plan.program import CpuProgram
from im2cube.validate import validate
from tests.cpu.cases import Case, cases


def windowed(net, x, channels, groups=1):
    size, stride = net.choose(1, 2, 3, 3, 5), net.choose(1, 1, 1, 2)
    window = {"strides": [stride, 1], "pads": net.between(0, size - 1, 4)}
    return net.activate(net.conv(x, channels, channels, size, groups, **window))


def ghost(net, x, channels):
    half = net.conv(x, channels, 16)
    both = net.Concat(half, net.conv(half, 16, 16, 3, 16, pads=[1] * 4), axis=1)
    return net.conv(both, 32, channels)


def block(net, x, channels):
    wide = net.Relu(net.conv(x, channels, 24))
    return net.Add(net.conv(net.conv(wide, 24, 24, 3, 24, pads=[1] * 4), 24, channels), x)


LAYERS = (
    windowed,
    lambda net, x, c: windowed(net, x, c, groups=c),
    lambda net, x, c: net.Add(net.conv(x, c, c, 3, pads=[1] * 4), x),
    lambda net, x, c: net.MaxPool(x, kernel_shape=[3, 2], pads=[1, 1, 1, 0]),
    lambda net, x, c: net.PRelu(x, net.random(c, 1, 1)),
    lambda net, x, c: net.Softmax(x, axis=1),
    lambda net, x, c: net.Gather(x, net.rng.permutation(c), axis=1),
    lambda net, x, c: net.Mul(x, net.GlobalAveragePool(x)),
    lambda net, x, c: net.Pad(x, np.array([0, 0, 2, 0, 0, 0, 1, 1]), mode="reflect"),
    ghost,
    block,
)


def chain(net):
    channels = net.choose(12, 16, 21)
    x = net.conv(net.input((net.between(1, 2), 3, net.between(40, 50), 20)), 3, channels)
    tensors = [x := net.Relu(x)]
    for _ in range(4):
        tensors.append(x := net.choose(*LAYERS)(net, x, channels))
    return [x, *tensors[1 : net.choose(1, 1, 2)]]


def line_buffers(net, outputs, threads):
    device = CpuDevice(Options(threads=threads))
    program = device.compile(net.typed_graph(device, *outputs))._compiled.program
    return [buffer for buffer in program.buffers if buffer.origins]


def check_same_bits(machine, net, outputs, threads):
    banded = machine.run(net, *outputs, threads=threads)
    with mock.patch.object(compiler, "interleave_stages"):
        plain = machine.run(net, *outputs, threads=1)
    assert [y.tobytes() for y in banded] == [y.tobytes() for y in plain]


def test_chains_of_layers(machine):
    shrunk = 0
    for net in cases(16):
        outputs, threads = chain(net), net.between(1, 3)
        check_same_bits(machine, net, outputs, threads)
        shrunk += sum(b.size < b.whole_size // 2 for b in line_buffers(net, outputs, threads))
    assert shrunk > 16


def attention(net):
    queries, keys, values = (net.input(s) for s in ((3, 100, 8), (3, 8, 32), (3, 32, 16)))
    return net.MatMul(net.Softmax(net.MatMul(queries, keys)), values)


def dilated_1d(net, channels=8):
    x = net.input((2, channels, 300))
    for dilation in (1, 4, 16):
        window = {"dilations": [dilation], "pads": [2 * dilation, 0]}
        x = net.Tanh(net.Conv(x, net.random(channels, channels, 3, scale=0.2), **window))
    return x


def winograd_1d(net):
    return dilated_1d(net, 32)


@pytest.mark.parametrize("build", [attention, dilated_1d, winograd_1d])
@pytest.mark.parametrize("threads", [1, 2])
def test_rows_that_are_not_an_images(machine, build, threads):
    net = Case(0)
    outputs = [build(net)]
    assert line_buffers(net, outputs, threads)
    check_same_bits(machine, net, outputs, threads)


@pytest.mark.usefixtures("small_budgets")
def test_validate_judges_each_step_and_sees_a_fault_in_a_line_buffer():
    net = Case(0)
    x = net.conv(net.input((1, 3, 48, 20)), 3, 16)
    model = net.model(net.conv(net.MaxPool(x, kernel_shape=[3, 3]), 16, 8))

    def statuses():
        result = validate(model, net.feeds, device="cpu", threads=1)
        return [check.status for check in result.steps]

    assert statuses() == ["pass"] * 3
    add_layer = CpuProgram.add_layer

    def never_carrying(program, kernel, **fields):
        """Buffer 0 is the input, which is no line buffer."""
        return add_layer(program, kernel, **({"buffer": 0} if kernel == "Carry" else fields))

    with mock.patch.object(CpuProgram, "add_layer", never_carrying):
        assert statuses() == ["pass", "pass", "fail"]
