import numpy as np
import pytest

from im2cube.common.arrays import BFLOAT16, FLOAT16
from tests.cpu.cases import ACTIVATIONS, Case, cases

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, 3e38, -3e38, 88.8, -104], np.float32)


def random_image(net, channels=None):
    shape = net.between(1, 2), channels or net.between(1, 40), *net.between(1, 9, 2)
    return net.in_either_layout(net.input(shape)), shape


@pytest.mark.parametrize("kind", list(ACTIVATIONS)[1:])
def test_activation_of_every_kind_of_number(machine, kind):
    net = Case(0)
    x = net.input(np.concatenate([SPECIAL, np.linspace(-30, 30, 1001, dtype=np.float32)]))
    y = ACTIVATIONS[kind](net, x)
    with np.errstate(all="ignore"):
        (expected,) = net.expected(y)
    np.testing.assert_allclose(machine.run(net, y)[0], expected, rtol=1e-6, atol=5e-7)


def test_broadcasting(machine):
    for net in cases(50):
        shape = (
            net.between(1, 19, 4)
            if net.choose(True, False)
            else net.between(1, 5, net.between(0, 6))
        )
        operands = []
        for constant in net.choose((False, False), (False, True), (True, False)):
            own = [net.choose(size, size, 1) for size in shape][net.choose(0, 0, 0, 1, 3) :]
            value = np.asarray(net.rng.uniform(0.5, 2, own), np.float32)
            x = value if constant else net.input(value)
            operands.append(net.in_either_layout(x) if len(own) == 4 and not constant else x)
        y = net.node(net.choose("Add", "Sub", "Mul", "Div"), *operands)
        machine.check(net, net.activate(y))


def test_functions_of_a_channel(machine):
    for net in cases(8):
        x, (_, channels, _, _) = random_image(net)
        scaled = net.activate(net.batch_norm(x, channels))
        machine.check(net, scaled, net.PRelu(x, net.random(channels, 1, 1)))


def test_pooling(machine):
    for net in cases(25):
        kernel = net.between(1, net.choose(4, 7), 2)
        attributes, plane, _ = net.window(kernel, max_dilation=net.choose(1, 1, 2))
        values = net.random(net.between(1, 2), net.between(1, 40), *np.add(plane, 3))
        values.flat[net.between(0, values.size - 1)] = np.nan
        x, attributes["ceil_mode"] = net.input(values), net.between(0, 1)
        attributes["kernel_shape"] = kernel
        averaged = net.AveragePool(x, count_include_pad=net.between(0, 1), **attributes)
        machine.check(net, net.MaxPool(x, **attributes), averaged, net.GlobalAveragePool(x))


def test_average_of_a_large_plane_does_not_drift(machine):
    net = Case(0)
    x = net.input(np.full((1, 2, 300, 300), 0.7, np.float32))
    machine.check(net, net.GlobalAveragePool(x))


def test_squeeze_and_excite(machine):
    for net in cases(8):
        x, (_, channels, _, _) = random_image(net)
        x = net.conv(x, channels, channels, 3, channels, pads=[1] * 4)
        squeezed = net.Relu(net.conv(net.GlobalAveragePool(x), channels, 6))
        scale = net.HardSigmoid(net.conv(squeezed, 6, channels))
        machine.check(net, net.conv(net.Mul(*net.choose((x, scale), (scale, x))), channels, 21))


def test_channels_are_joined_split_padded_and_shuffled(machine):
    for net in cases(8):
        x, (batch, channels, height, width) = random_image(net)
        joined = net.Concat(x, net.input((batch, channels + 2, height, width)), x, axis=1)
        padded = net.Pad(joined, [0, 1, 0, 0, 0, channels + 1, 0, 0])
        grouped = net.Reshape(padded, [batch, 4, channels + 1, height, width])
        swapped = net.Transpose(grouped, perm=[0, 2, 1, 3, 4])
        shuffled = net.Reshape(swapped, [batch, -1, height, width])
        machine.check_bits(net, *net.Split(shuffled, [3, 4 * channels + 1], axis=1, outputs=2))


def test_resize_and_pad(machine):
    for net in cases(8):
        x, (batch, channels, _, _) = random_image(net)
        sizes = [batch, channels, *net.between(1, 20, 2)]
        pads = [0, 0, *net.between(0, 3, 2), 0, 0, *net.between(1, 3, 2)]
        resized = [net.Resize(x, None, None, sizes, mode=mode) for mode in ("nearest", "linear")]
        machine.check(net, *resized, net.Pad(x, pads, 1.5), net.Pad(x, pads, mode="edge"))


def test_softmax(machine):
    for net in cases(12):
        rank = net.between(1, 3)
        values = net.random(*net.between(1, 37, rank), scale=net.choose(1, 100))
        values.flat[net.between(0, values.size - 1)] = net.choose(0, np.nan, -np.inf)
        machine.check(net, net.Softmax(net.input(values), axis=net.between(0, rank - 1)))


def test_edge(machine):
    for net in cases(12):
        shape = *net.between(1, 3, net.between(0, 2)), net.between(1, 9), net.between(1, 70)
        machine.check(net, net.Edge(net.input(net.random(*shape, scale=300))))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_every_16_bit_float_is_widened_and_rounded_as_numpy_does(machine, dtype):
    net = Case(0, dtype)
    x = np.arange(65_536 + 5).astype(np.uint16).view(dtype)
    factors = np.array([[1], [0.5], [1.5], [0.3], [37]], dtype)
    (actual,) = machine.run(net, net.Mul(net.input(x), factors))
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) * factors.astype(np.float32)).astype(dtype)
        assert actual.dtype == dtype
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))
