import numpy as np

from im2cube.common.arrays import BFLOAT16
from tests.cpu.cases import Case, cases

TYPES = np.float32, np.float16, BFLOAT16, np.bool_, np.int8, np.uint8


def test_im2col(machine):
    for net in cases(40):
        kernel = net.between(1, 4, 2)
        window, plane, _ = net.window(kernel, room=net.choose(5, 150))
        top, left, bottom, right = window["pads"]
        shape = net.between(1, 2), net.between(1, 2), min(plane[0], 12), plane[1]
        y = net.Im2col(
            net.input(net.any_bits(shape, net.choose(*TYPES))),
            kernel_size=kernel,
            dilation=window["dilations"],
            stride=window["strides"],
            padding=[top, bottom, left, right],
        )
        machine.check_bits(net, y)


def test_im2col_of_patches(machine):
    for net in cases(8):
        x = net.input(
            net.any_bits((2, 2, 40, net.between(40, 300)), net.choose(*TYPES, np.float32))
        )
        window = {"stride": net.between(3, 17, 2), "dilation": [net.between(1, 2), 1]}
        machine.check_bits(net, net.Im2col(x, kernel_size=net.between(1, 18, 2), **window))


def test_im2col_of_three_axes(machine):
    net = Case(0)
    machine.check_bits(net, net.Im2col(net.input((2, 3, 50)), kernel_size=[3, 1], stride=[2, 1]))


def test_roll(machine):
    for net in cases(50):
        rank = net.between(1, 8)
        shape = net.between(1, int(5000 ** (1 / rank)) + 1, rank)
        x = net.input(net.any_bits(shape, net.choose(*TYPES, np.int32, np.int64)))
        dims = net.between(-rank, rank - 1, net.between(0, rank + 1))
        shifts = net.between(-50, 50, len(dims) or 1)
        machine.check_bits(net, net.Roll(x, shifts=shifts, **({"dims": dims} if dims else {})))


def test_transpose(machine):
    for net in cases(25):
        rank = net.choose(2, 3, 4, 4, 8)
        shape = net.between(1, int(90_000 ** (1 / rank)), rank)
        x = net.input(net.any_bits(shape, net.choose(*TYPES, np.int64)))
        machine.check_bits(net, net.Transpose(x, perm=net.rng.permutation(rank).tolist()))


def test_transpose_and_reshape_of_an_image(machine):
    for net in cases(12):
        shape = net.between(1, 3), *net.between(1, 35, 3)
        x = net.in_pixels(net.input(shape))
        transposed = net.Transpose(x, perm=net.rng.permutation(4).tolist())
        machine.check_bits(net, transposed, net.Reshape(x, [0, 0, -1]), net.Flatten(x))
