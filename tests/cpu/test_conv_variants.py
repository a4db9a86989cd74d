"""Convs with large windows, with groups, in phases, and on tiny images."""

import numpy as np
import pytest

from im2cube import Session
from im2cube.common.options import Options
from im2cube.cpu import CpuDevice
from im2cube.validate import validate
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


def test_tall_windows_alone_and_in_blocks(machine):
    for net in cases(8):
        kernel, width = (net.between(8, 12), net.choose(1, 4)), net.choose(5, 32)
        x = net.random(net.between(1, 2), 16, net.between(12, 30), width)
        x[0, 2, 3, 4] = np.nan
        y = net.conv(net.input(x), 16, 16) if net.choose(True, False) else net.input(x)
        window = {"pads": [net.between(0, 11), 2, 5, 1], "strides": [1, net.between(1, 2)]}
        y = net.activate(net.conv(y, 16, 16, kernel, 16, **window))
        check_on_any_threads(machine, net, net.conv(y, 16, 9) if net.choose(True, False) else y)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_narrow_groups_on_a_small_plane(machine, width):
    net, shape = Case(width), (2, 3 * width, 9, 7)
    y = net.conv(net.input(shape), shape[1], shape[1], 3, 3, pads=[1] * 4)
    check_on_any_threads(machine, net, net.Relu(net.Add(y, net.input(shape))))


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


@pytest.mark.parametrize("size", [9, 20])
def test_wide_groups_by_winograd(machine, size):
    net = Case(size)
    x = net.in_pixels(net.input((2, 96, size, size + 1)))
    y = net.conv(x, 96, 144, 3, 3, pads=[1] * 4)
    y = net.Relu(net.Add(y, net.input((2, 144, size, size + 1))))
    device = CpuDevice(Options())
    assert device.compile(net.typed_graph(device, y)).steps[-1].tiling.startswith("Winograd")
    check_on_any_threads(machine, net, net.in_pixels(y))


def test_validate_allows_for_winograd_in_groups():
    net = Case(0)
    x = net.random(1, 32, 24, 24)
    x[:, :, ::4, ::4] *= 100  # so that the transforms round more than plain sums would
    net.conv(net.input(x), 32, 32, 3, 2, pads=[1] * 4)
    assert not validate(net.model(), feeds=net.feeds, device="cpu").failures


@pytest.mark.parametrize(("outputs", "tiling"), [(2, "in place"), (400, "")])
def test_gaps_are_left_only_where_they_cost_less_than_a_copy(outputs, tiling):
    net = Case(0)
    x = net.input((1, 2, 4, 4))
    y = net.conv(net.Concat(net.conv(x, 2, 17), net.conv(x, 2, 17), axis=1), 34, outputs)
    device = CpuDevice(Options(), "portable")
    assert device.compile(net.typed_graph(device, y)).steps[2].tiling == tiling


def test_an_einsum_with_weights_is_a_conv(machine):
    net = Case(0)
    y = net.Einsum(net.input((2, 8, 3, 5)), net.random(6, 8), equation="bchw,dc->bdhw")
    assert only_step(net, y)[0].operator == "Conv 1×1"
    machine.check(net, y)


def test_plans_for_other_sizes_keep_their_own_taps():
    net = Case(0)
    x, weight = net.input((1, 8, 2, 2)), net.random(8, 8, 3, 3)
    net.Conv(x, weight, pads=[1] * 4, strides=[2, 2])
    model = net.model()
    for value in (*model.graph.input, *model.graph.output):
        for axis, size in enumerate(value.type.tensor_type.shape.dim[2:]):
            size.dim_param = f"{value.name}{axis}"
    with Session(model, "cpu") as ours, Session(model, "numpy") as reference:
        for plane in ((1, 2), (2, 1)):
            feeds = {x: net.random(1, 8, *plane)}
            np.testing.assert_allclose(ours.run(None, feeds), reference.run(None, feeds), atol=1e-5)


def operators(net):
    return [step.operator for step in Session(net.model(), "cpu").plan(net.feeds).steps]


@pytest.mark.parametrize(
    ("groups", "kernel", "strides", "pads"),
    [
        (12, (3, 3, 3), (1, 1, 1), (1, 1, 1, 1, 1, 1)),
        (12, (5, 9, 2), (2, 1, 2), (3, 4, 0, 1, 2, 1)),
        (1, (3, 3, 3), (2, 2, 2), (1, 1, 1, 1, 1, 1)),
        (1, (3, 1, 1), (1, 1, 1), (2, 0, 0, 0, 0, 0)),
        (1, (1, 1, 1), (2, 2, 2), (0, 0, 0, 0, 0, 0)),
        (1, (1, 1, 1), (1, 1, 1), (0, 0, 0, 0, 0, 0)),
        (3, (1, 3, 3), (1, 1, 2), (0, 1, 1, 0, 1, 1)),
    ],
)
def test_a_3d_conv_copies_no_slices(machine, groups, kernel, strides, pads):
    net = Case(sum(kernel))
    x = net.random(2, 12, 5, 15, 21)
    x[1, 3, 2, 7, 7] = np.nan
    window = {"strides": strides, "pads": pads, "dilations": [net.between(1, 2), 1, 1]}
    weight = net.random(12, 12 // groups, *kernel, scale=0.2)
    y = net.Conv(net.input(x), weight, net.random(12), group=groups, **window)
    y = net.Relu(net.batch_norm(y, 12))
    assert len(operators(net)) == 1
    check_on_any_threads(machine, net, y)


def test_a_3d_conv_with_a_slice_of_only_padding():
    net = Case(0)
    x = net.input((1, 8, 2, 4, 4))
    net.Conv(x, net.random(8, 1, 2, 1, 1), net.random(8), group=8, pads=[3, 0, 0, 0, 0, 0])
    (actual,) = Session(net.model(), "cpu").run(None, net.feeds)
    np.testing.assert_allclose(actual, net.expected()[0], atol=1e-5)


def test_an_epilogue_scales_and_shifts_after_its_activation(machine):
    net = Case(0)
    x = net.conv(net.input((1, 8, 12, 13)), 8, 16)
    x = net.conv(net.Add(net.Mul(1.5, net.HardSwish(x)), -0.25), 16, 16, 3, 16, pads=[1] * 4)
    x = net.conv(net.Mul(net.Relu(x), -2.0), 16, 32)
    x = net.conv(net.Add(net.Sigmoid(x), 0.5), 32, 32, 3)
    y = net.Add(net.Mul(net.Clip(x, -1.0, 1.0), 3.0), 1.0)
    assert operators(net) == ["Conv 1×1, dw 3×3, 1×1", "Conv 3×3"]
    check_on_any_threads(machine, net, y)
    assert not validate(net.model(), feeds=net.feeds, device="cpu").failures
