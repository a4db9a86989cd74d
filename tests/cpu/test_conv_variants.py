"""Convs that once had only a slow path: large windows, small groups, phases and tiny images."""

import numpy as np
import pytest

from im2cube.common.options import Options
from im2cube.cpu import CpuDevice
from tests.cpu.cases import Case, cases
from tests.cpu.test_conv import random_conv


def only_step(net, y):
    device = CpuDevice(Options())
    executable = device.compile(net.typed_graph(device, y))
    (step,) = executable.steps
    return step, executable


def check_on_any_threads(machine, net, y):
    machine.check(net, y, tolerance=4e-6)
    (one,), (several,) = (machine.run(net, y, threads=threads) for threads in (1, 4))
    assert one.tobytes() == several.tobytes()


def test_depthwise_conv_with_a_large_or_dilated_window(machine):
    for net in cases(8):
        kernel, limits = net.between(1, 13, 2), {"max_dilation": 4, "room": 24}
        y = random_conv(net, net.between(2, 20), 1, 1, kernel, max_stride=2, **limits)
        check_on_any_threads(machine, net, y)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_groups_within_a_vector(machine, width):
    for net in cases(4):
        y = random_conv(net, net.between(2, 9), width, width, net.between(1, 4, 2), max_stride=2)
        check_on_any_threads(machine, net, y)


def test_a_nan_stays_in_its_group(machine):
    net = Case(0)
    x = net.random(1, 10, 5, 12)
    x[0, 3, 2, 4] = x[0, 9, 0, 0] = np.nan
    machine.check(net, net.conv(net.input(x), 10, 10, 3, 5, pads=[1] * 4))


def test_conv_transpose_in_phases(machine):
    for net in cases(20):
        groups, inputs, outputs = net.choose(
            (11, 1, 1), (11, 1, 1), (5, 2, 2), (1, 5, 16), (2, 3, 16)
        )
        strides, shape = net.between(1, 4, 2), (net.between(1, 3), groups * inputs)
        x = net.in_either_layout(net.input((*shape, net.between(3, 6), net.between(10, 13))))
        y = net.ConvTranspose(
            x,
            net.random(groups * inputs, outputs, *net.between(1, 5, 2), scale=0.3),
            net.random(groups * outputs),
            group=groups,
            strides=strides,
            dilations=[net.choose(1, 1, 2, 3) for _ in strides],
            pads=net.between(0, 1, 4),
            output_padding=[net.between(0, stride - 1) for stride in strides],
        )
        check_on_any_threads(machine, net, net.in_either_layout(net.activate(y)))


def test_a_depthwise_conv_transpose_needs_no_products_in_memory():
    net = Case(0)
    x, weight = net.input((1, 16, 8, 8)), net.random(16, 1, 4, 4)
    step, _ = only_step(net, net.ConvTranspose(x, weight, group=16, strides=[2, 2]))
    assert step.tiling == "2×2 phases"


def test_tiny_images(machine):
    for net in cases(16):
        groups, size, dilation = net.choose(1, 1, 2, 8), net.choose(3, 5), net.choose(1, 1, 3)
        x = net.input((net.between(1, 3), 8, *net.between(1, 4, 2)))
        window = {"dilations": [dilation] * 2, "strides": net.between(1, 2, 2)}
        y = net.conv(
            x, 8, net.choose(8, 48), size, groups, pads=[size // 2 * dilation] * 4, **window
        )
        machine.check(net, net.activate(y))


def test_taps_that_see_only_padding_are_not_stored():
    net = Case(0)
    _, executable = only_step(net, net.conv(net.input((1, 64, 1, 1)), 64, 64, 3, pads=[1] * 4))
    assert executable.memory["weights"] == (64 * 64 + 64) * 4
