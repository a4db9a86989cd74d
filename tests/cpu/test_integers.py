"""Quantized steps: every instruction set, dot product and thread count gives the same bytes."""

import functools

import numpy as np
import pytest

from im2cube import Session
from im2cube.common.options import Options
from im2cube.cpu import CpuDevice
from tests.cpu.cases import Case
from tests.cpu.machines import Machine
from tests.quantized import QdqNet


class IntegerCase(QdqNet):
    between, choose, window = Case.between, Case.choose, Case.window

    def __init__(self, seed):
        super().__init__((np.int8, np.uint8)[seed % 2], seed=seed)

    def start(self, *shape):
        """A quantized input with any zero point. One of few channels is read as planes."""
        return self.pair(self.input(self.random(*shape) + np.float32(self.rng.uniform(-2, 2))))

    def finish(self, y):
        """With no limits, with a ReLU that saturation gives, or with limits inside the range."""
        kind = self.choose("none", "relu", "relu", "clip")
        if kind == "clip":
            zero_point = np.iinfo(self.integer_type).min + self.between(60, 190)
            return self.pair(self.Clip(y, -0.5, 1.5), 0.03, zero_point)
        return self.pair(self.Relu(y) if kind == "relu" else y)

    def any_conv(self, x, channels, outputs, kernel=1, group=1, **attributes):
        """Weights with a zero point leave int8, and a few of them need three parts."""
        zero_point = self.choose(None, None, None, 0, 126)
        kernel = kernel if isinstance(kernel, int) else tuple(kernel)
        y = self.qconv(x, channels, outputs, kernel, group, zero_point=zero_point, **attributes)
        return self.finish(y)

    def random_conv(self, groups, group_inputs, group_outputs, kernel, **limits):
        attributes, plane, out_plane = self.window(kernel, room=12, **limits)
        batch, channels, outputs = self.between(1, 2), groups * group_inputs, groups * group_outputs
        x = self.start(batch, channels, *plane)
        y = self.any_conv(x, channels, outputs, kernel, groups, **attributes)
        if self.choose(True, False, False):
            return self.finish(self.Add(self.start(batch, outputs, *out_plane), y))
        return y


def dense(net):
    inputs = net.choose(1, 3, 4, net.between(5, 40), net.between(5, 40))
    return [net.random_conv(1, inputs, net.between(1, 90), net.between(1, 3, 2))]


def pointwise(net):
    pixels = net.between(1, 15), net.choose(2, 100)
    sources = [net.start(1, 13, 1, count) for count in pixels]
    return [net.any_conv(x, 13, net.choose(7, 23, 40, 64, 70)) for x in sources]


def grouped(net):
    sizes = net.between(2, 20), net.between(1, 9), net.choose(1, 2, 3, 16)
    return [net.random_conv(*sizes, net.between(1, 3, 2), max_stride=2)]


def depthwise(net):
    kernel = net.choose((3, 3), (3, 3), (3, 3), (5, 5), (5, 5), (7, 7), net.between(1, 4, 2))
    limits = {"max_stride": 2, "max_dilation": net.choose(1, 1, 1, 1, 2)}
    return [net.random_conv(net.between(2, 90), 1, 1, kernel, **limits)]


def transposed(net):
    inputs, outputs, strides = net.between(1, 20), net.between(1, 20), net.between(1, 3, 2)
    x = net.start(net.between(1, 2), inputs, *net.between(3, 6, 2))
    shape = inputs, outputs, *(stride + net.between(0, 2) for stride in strides)
    extra = [net.between(0, stride - 1) for stride in strides]
    attributes = {"strides": strides, "pads": net.between(0, 1, 4), "output_padding": extra}
    return [net.finish(net.ConvTranspose(x, *net.weights(x, shape, axis=1), **attributes))]


def only_padding(net):
    x = net.start(1, 8, 2, 2)
    return [net.any_conv(x, 8, 8, 3, group, pads=[5, 9, 4, 9]) for group in (1, 8)]


def blocks(net):
    size, wide = net.choose(3, 3, 5), net.between(20, 110)
    x = net.start(net.between(1, 2), 3, *net.between(6, 40, 2))
    x = net.any_conv(x, 3, 24, 3, strides=[2, 2], pads=[0, 0, 1, 1])
    x = net.any_conv(net.any_conv(x, 24, 24, size, 24, pads=[size // 2] * 4), 24, 11)
    return [net.block(x, 11, wide, 11, stride=net.choose(1, 1, 2))]


def products(net):
    depth, outputs = net.between(1, 70, 2)
    x = net.finish(net.qgemm(net.start(net.between(1, 9), depth), depth, outputs))
    y = net.start(2, 3, depth)
    y = net.MatMul(y, *net.weights(y, (depth, outputs), axis=1, bias=False))
    return [net.finish(net.qgemm(x, outputs, 5)), net.finish(y)]


def arithmetic(net):
    shape = net.between(1, 2), net.between(2, 70), *net.between(2, 9, 2)
    x, gate = net.start(*shape), net.start(*shape[:2], 1, 1)
    other = net.pair(net.input(shape), dtype=np.uint8)
    results = net.Add(x, other), net.Sub(gate, x), net.Mul(x, gate)
    return list(map(net.finish, results))


def tokens(net):
    """A residual stream, whose last axis is what the products sum over."""
    width = net.between(5, 40)
    x = net.start(2, net.between(5, 20), width)
    y = net.finish(net.MatMul(x, *net.weights(x, (width, width), axis=1, bias=False)))
    return [net.finish(net.Add(x, net.pair(net.Sigmoid(y))))]


def tables(net):
    image, array = net.start(2, net.between(5, 70), 3, 5), net.start(net.between(1, 150))
    results = net.HardSwish(image), net.Sigmoid(array), net.Mul(image, 0.37)
    return list(map(net.pair, results))


def pools(net):
    kernel = net.between(2, 3, 2)
    attributes, plane, _ = net.window(kernel, max_dilation=1, room=6)
    x, attributes["kernel_shape"] = net.start(2, net.between(1, 40), *plane), kernel
    mean = net.AveragePool(x, count_include_pad=net.between(0, 1), **attributes)
    return list(map(net.pair, (net.MaxPool(x, **attributes), mean, net.GlobalAveragePool(x))))


def joins(net):
    """A Concat of tensors with scales of their own, and steps that only move bytes."""
    x, sizes = net.start(2, 6, 3, 5), (net.choose(16, 9), net.between(1, 20))
    apart = [net.any_conv(x, 6, size) for size in sizes]
    alike = [net.pair(net.qconv(x, 6, size), 0.05, 100) for size in sizes]
    moved = (
        net.Concat(*alike, axis=1),
        net.Pad(alike[0], [0, 1, 0, 0, 0, 2, 0, 0]),
        net.Pad(alike[0], [0, 0, 1, 2, 0, 0, 2, 1]),
        net.Resize(alike[1], None, [1.0, 1.0, 2.0, 3.0]),
    )
    joined = [net.pair(y, 0.05, 100) for y in moved]
    after = net.any_conv(joined[0], sum(sizes), 7)
    return [net.pair(net.Concat(*apart, axis=1)), after, *joined[1:]]


def gaps(net):
    """Channels that are aligned for one Concat, and then get another scale in the next."""
    x = net.start(1, 6, 3, 5)
    alike = [net.pair(net.qconv(x, 6, size), 0.05, 100) for size in (13, 11)]
    joined = net.pair(net.Concat(*alike, axis=1), 0.05, 100)
    return [net.any_conv(net.pair(net.Concat(x, joined, axis=1)), 30, 7)]


def bands(net):
    """Large enough for the stages to interleave, through line buffers."""
    x = net.any_conv(net.start(net.between(1, 2), 5, 70, 24), 5, 20, 3, pads=[1] * 4)
    y = net.any_conv(net.pair(net.HardSwish(x)), 20, 20, 3, 20, pads=[1] * 4)
    y = net.pair(net.MaxPool(net.pair(net.Mul(x, y)), kernel_shape=[2, 2], strides=[2, 1]))
    return [net.any_conv(net.block(y, 20, 30, 20), 20, 9, 3, strides=[2, 2], pads=[0, 1, 1, 0])]


COUNTS = {
    dense: 8,
    pointwise: 4,
    grouped: 5,
    depthwise: 14,
    transposed: 4,
    only_padding: 1,
    blocks: 4,
    **dict.fromkeys((products, arithmetic, tokens, tables, pools, joins, gaps, bands), 2),
}


@functools.cache
def checked(build, seed):
    """A net, its 8-bit outputs, and the portable kernels' values, checked against the reference."""
    net = IntegerCase(seed)
    outputs = [net.integers[name] for name in build(net)]
    steps = net.typed_graph(CpuDevice(Options()), *outputs).steps
    in_float = {type(step.op).__name__ for step in steps if not step.is_quantized}
    assert in_float <= {"Quantize", "Gather"}
    values = Machine("portable").run(net, *outputs, threads=1)
    for actual, expected in zip(values, net.expected(*outputs, float_type=None), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        # The reference has no multiplier, so a value that is all but a tie may go the other way.
        difference = np.abs(actual.astype(int) - expected)
        assert difference.max() <= 1 and difference.mean() < 0.01
    return net, outputs, values


@pytest.mark.parametrize("build", COUNTS, ids=lambda build: build.__name__)
def test_the_bytes_are_right_and_the_same_everywhere(machine, build):
    for seed in range(COUNTS[build]):
        net, outputs, wanted = checked(build, seed)
        for form in machine.forms():
            results = form.run(net, *outputs, threads=seed % 3 + 2)
            for actual, expected in zip(results, wanted, strict=True):
                np.testing.assert_array_equal(actual, expected, f"{form}, seed {seed}")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantizers_round_ties_to_even_and_saturate(machine, dtype):
    net = QdqNet(dtype)
    values = np.r_[np.arange(-300, 300) / 4, -np.inf, np.inf, 3e38, -3e38, 1e10].astype(np.float32)
    pairs = [net.pair(net.input(values.reshape(shape)), 0.5, 3) for shape in (-1, (1, 5, 11, 11))]
    pooled = net.MaxPool(pairs[1], kernel_shape=[1, 1])
    with np.errstate(over="ignore"):
        machine.check_bits(net, net.integers[pairs[0]], pairs[0], pooled)


def test_extreme_sums_neither_saturate_early_nor_wrap(machine):
    """255 × 127 twice leaves int16, and the sum times a large multiplier leaves int32."""
    net, outputs = QdqNet(np.uint8), []
    x = net.pair(net.input(np.full((1, 64, 3, 3), 255, np.float32)), 1.0, 0)
    signs = np.array([127, -128], np.int8).reshape(2, 1, 1, 1)
    weight = net.DequantizeLinear(np.tile(signs, (1, 64, 1, 1)), np.array(1, np.float32))
    for scale, zero_point in ((2.0**15, 128), (2.0**-12, 0)):
        outputs.append(net.integers[net.pair(net.Conv(x, weight), scale, zero_point)])
    for form in machine.forms():
        results = form.run(net, *outputs)
        assert [y[0, :, 0, 0].tolist() for y in results] == [[191, 64], [255, 0]]


def test_an_inverted_residual_is_one_step():
    net = QdqNet()
    y = net.block(net.pair(net.input((1, 8, 6, 6))), 8, 48, 8)
    steps = Session(net.model(y).SerializeToString(), "cpu", strict=True).plan(net.feeds).steps
    assert [step.operator for step in steps] == ["Quantize", "Conv 1×1, dw 3×3, 1×1", "Dequantize"]
    assert steps[1].precision == "int8"
