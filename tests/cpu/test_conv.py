import numpy as np
import pytest

from im2cube.common.arrays import BFLOAT16
from im2cube.common.options import Options
from im2cube.cpu import CpuDevice, features
from tests.cpu.cases import Case, cases


def epilogue(net, y, shape):
    if net.choose(True, False):
        y = net.Add(y, net.input(shape))
    return net.activate(y)


def random_conv(net, groups, group_inputs, group_outputs, kernel, **limits):
    attributes, plane, out_plane = net.window(kernel, **limits)
    batch, channels, outputs = net.between(1, 2), groups * group_inputs, groups * group_outputs
    x = net.in_either_layout(net.input((batch, channels, *plane)))
    y = net.conv(x, channels, outputs, tuple(kernel), groups, **attributes)
    return epilogue(net, y, (batch, outputs, *out_plane))


def test_dense_conv(machine):
    for net in cases(25):
        inputs = net.choose(1, 3, 4, net.between(5, 40))
        machine.check(net, random_conv(net, 1, inputs, net.between(1, 90), net.between(1, 4, 2)))


def test_pointwise_conv_in_every_tile_shape(machine):
    for pixels in (*range(1, 9), 130):
        net = Case(pixels)
        x = net.input((1, 13, 1, pixels))
        machine.check(
            net, *(net.conv(x, 13, outputs) for outputs in (1, 7, 12, 23, 32, 40, 48, 70))
        )


def test_pointwise_conv_of_few_outputs_in_pairs(machine):
    for net in cases(3):
        shape = net.between(1, 2), 96, 1, net.between(56, 75)
        x, sizes = net.input(shape), (1, 3, 6, 8, 10, 16, 20, 24, 39)
        results = (epilogue(net, net.conv(x, 96, n), (shape[0], n, *shape[2:])) for n in sizes)
        machine.check(net, *results, threads=net.between(1, 7))


def test_grouped_conv(machine):
    for net in cases(16):
        sizes = net.between(2, 4), net.between(1, 9), net.choose(1, 2, 5, 16, 24)
        machine.check(net, random_conv(net, *sizes, net.between(1, 3, 2), max_stride=2))


def test_depthwise_conv(machine):
    for net in cases(40):
        kernel = net.choose((3, 3), (3, 3), (5, 5), (7, 7), net.between(1, 5, 2))
        limits = {"max_stride": net.choose(1, 2, 2, 3), "max_dilation": net.choose(1, 1, 1, 3)}
        machine.check(net, random_conv(net, net.between(2, 40), 1, 1, kernel, **limits))


def test_conv_that_sees_only_padding(machine):
    net = Case(0)
    x = net.input((1, 8, 2, 2))
    machine.check(net, *(net.conv(x, 8, 8, 3, group, pads=[5, 9, 4, 9]) for group in (1, 8)))


@pytest.mark.parametrize(("tile", "sizes"), [(2, (8, 14)), (4, (19, 27))])
def test_winograd_conv(machine, tile, sizes):
    for net in cases(4):
        plane, pads = net.between(*sizes, 2), net.between(0, 2, 4)
        batch, inputs, outputs = net.between(1, 2), net.between(32, 45), net.between(32, 80)
        y = net.conv(net.input((batch, inputs, *plane)), inputs, outputs, 3, pads=pads)
        y = epilogue(
            net, y, (batch, outputs, *(np.array(plane) + pads[:2] + pads[2:] - 2).tolist())
        )
        device = CpuDevice(Options())
        (step,) = device.compile(net.typed_graph(device, y)).steps
        assert step.tiling.startswith(f"Winograd F({tile}×{tile}")
        machine.check(net, y, tolerance=tile * 1e-6)


def test_winograd_with_a_stride_keeps_each_output_to_its_window(machine):
    for net in cases(4):
        plane, pads = net.between(21, 26, 2), net.between(0, 2, 4)
        batch, inputs, outputs = net.between(1, 2), *net.between(48, 60, 2)
        x = net.random(batch, inputs, *plane)
        x[0, 3, 6, 8] = x[-1, 0, 13, -1] = np.nan
        y = net.conv(net.input(x), inputs, outputs, 3, pads=pads, strides=[2, 2])
        out_plane = (np.array(plane) + pads[:2] + pads[2:] - 1) // 2
        y = epilogue(net, y, (batch, outputs, *out_plane.tolist()))
        device = CpuDevice(Options())
        (step,) = device.compile(net.typed_graph(device, y)).steps
        assert step.tiling.startswith("Winograd F(2×2")
        machine.check(net, y)


def test_winograd_along_one_axis(machine):
    for net in cases(5):
        dilation, pads, width = net.choose(1, 2, 3, 16), net.between(0, 9, 2), net.between(160, 190)
        x = net.random(net.between(1, 2), 33, width)
        x[0, 5, 77] = np.nan
        y = net.Conv(
            net.input(x), net.random(40, 33, 3, scale=0.1), dilations=[dilation], pads=pads
        )
        y = epilogue(net, y, (len(x), 40, width + sum(pads) - 2 * dilation))
        device = CpuDevice(Options())
        (step,) = device.compile(net.typed_graph(device, y)).steps
        assert step.tiling.startswith("Winograd F(1×4")
        machine.check(net, y)


@pytest.mark.parametrize("plane", [(9, 10), (21, 22), (130,)])
@pytest.mark.parametrize("background", [0, 1e-12, 1])
def test_an_outlier_spoils_no_winograd_output_whose_window_lacks_it(machine, plane, background):
    net, pads = Case(0), [1] * 2 * len(plane)
    x, weight = background * net.random(1, 33, *plane), net.random(33, 33, *[3] * len(plane))
    for size in (1e3, -1e5, 1e9, 1e20, -1e20, 1e30, np.nan):
        x[(0, *net.rng.integers(1, x.shape[1:]))] = size
    x[0, 0] *= 1e9  # a channel in other units must not hide the outliers of the rest
    weight[:, 0] /= 1e9
    x = net.input(x)
    (actual,) = machine.run(net, y := net.Conv(x, weight, pads=pads))
    gains = np.abs(weight).max((0, *range(2, weight.ndim)), keepdims=True)
    magnitudes = net.Conv(net.Abs(x), gains * np.ones_like(weight), pads=pads)
    expected, scale = net.expected(y, magnitudes)
    assert np.array_equal(np.isnan(actual), np.isnan(expected))
    assert not (np.abs(actual - expected) > 1e-5 * scale).any()


def test_arg_max_takes_a_nan_for_the_best(machine):
    for op_type, axis, last in (("ArgMax", 1, 0), ("ArgMax", 3, 1), ("ArgMin", 1, 1)):
        net = Case(0)
        values = np.float32([-np.inf, np.nan, 3.4028235e38, np.inf, *range(20)])
        x = net.input(net.rng.choice(values, (2, 19, 3, 21)))
        machine.check_bits(net, net.node(op_type, x, axis=axis, select_last_index=last))


def test_conv_with_few_outputs(machine):
    for net in cases(10):
        kernel = net.between(1, 5), net.between(2, 6)
        machine.check(net, random_conv(net, 1, 24, net.between(1, 3), kernel, max_stride=1))


@pytest.mark.parametrize(("groups", "size"), [(1, 9), (1, 19), (2, 9), (2, 19), (33, 9)])
def test_nan_spreads_no_further_than_its_windows(machine, groups, size):
    net = Case(0)
    channels = 34 if groups == 2 else 33
    x = net.random(1, channels, size, size)
    x[0, 3, 4, 5] = x[0, -1, -1, 0] = np.nan
    y = net.conv(net.input(x), channels, channels, 3, groups, pads=[1] * 4)
    machine.check(net, net.Relu(y), tolerance=4e-6)


def inverted_residual(net):
    kernel = net.choose((3, 3), (5, 5), net.between(1, 4, 2))
    limits = {"max_stride": net.choose(1, 2, 3), "max_dilation": net.choose(1, 1, 2)}
    attributes, plane, out_plane = net.window(kernel, room=net.choose(4, 20), **limits)
    batch, wide, outputs = net.between(1, 3), net.between(2, 110), net.between(1, 40)
    start = net.choose("stem", "expand", "expand", "depthwise")
    if start == "stem":
        x = net.input((batch, 3, 2 * plane[0], 2 * plane[1]))
        x = net.conv(net.in_either_layout(x), 3, wide, 3, strides=[2, 2], pads=[1] * 4)
    elif start == "expand":
        x = net.conv(net.input((batch, 11, *plane)), 11, wide)
    else:
        x = net.input((batch, wide, *plane))
    y = net.activate(net.conv(net.activate(x), wide, wide, tuple(kernel), wide, **attributes))
    if start != "depthwise" and net.choose(True, False, False):
        return y
    return epilogue(net, net.conv(y, wide, outputs), (batch, outputs, *out_plane))


def test_blocks_give_the_same_bits_however_they_are_cut(machine):
    for net in cases(24):
        y = inverted_residual(net)
        threads = net.between(1, 4)
        machine.check(net, y, threads=threads)
        (fused,) = machine.run(net, y, threads=threads)
        (alone,) = machine.run(net, y, threads=threads % 4 + 1)
        assert fused.tobytes() == alone.tobytes()


def test_conv_transpose(machine):
    for net in cases(12):
        groups, inputs, outputs = net.choose(1, 1, 3), net.between(1, 9), net.between(1, 20)
        kernel, strides = net.between(2, 4, 2), net.between(1, 3, 2)
        x = net.input((net.between(1, 2), groups * inputs, *net.between(3, 11, 2)))
        y = net.ConvTranspose(
            x,
            net.random(groups * inputs, outputs, *kernel, scale=0.3),
            net.random(groups * outputs),
            group=groups,
            strides=strides,
            dilations=net.between(1, 2, 2),
            pads=net.between(0, 1, 4),
            output_padding=[net.between(0, stride - 1) for stride in strides],
        )
        machine.check(net, net.activate(y))


def test_matmul(machine):
    for net in cases(12):
        depth, outputs = net.between(1, 70, 2)
        y = net.input((*net.between(1, 9, net.between(1, 3)), depth))
        for shape in ((depth, outputs), (outputs, 5)):
            y = net.activate(net.MatMul(y, net.random(*shape, scale=shape[0] ** -0.5)))
        machine.check(net, y)


def test_bf16_is_exact_on_values_that_it_holds(machine):
    if machine.instruction_set != "avx512" or "bf16" not in features().precisions:
        pytest.skip(f"this CPU has no bf16 in {machine.instruction_set}")
    for net in cases(12):
        draw = net.random
        net.random = lambda *shape, draw=draw, **scale: (
            draw(*shape, **scale).astype(BFLOAT16).astype(np.float32)
        )
        sizes = net.between(1, 2), net.between(16, 70), net.between(16, 110)
        machine.check(net, random_conv(net, *sizes, net.choose((1, 1), (2, 3))), precision="bf16")
