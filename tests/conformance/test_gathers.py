"""Operators that join, cut, pad or repeat a tensor keep every bit, on any axis and in any type."""

import numpy as np
import pytest

from im2cube import Session
from im2cube.bench import bench
from tests.models import Net

TYPES = (np.bool_, np.uint8, np.float16, np.float32, np.int64)


def concat(net, x, shape, axis):
    constant = net.rng.integers(0, 9, (*shape[:axis], 2, *shape[axis + 1 :])).astype(net.dtype)
    return [net.Concat(x, constant, x, axis=axis - len(shape))]


def split(net, x, shape, axis):
    first = int(net.rng.integers(1, shape[axis]))
    return net.Split(x, [first, shape[axis] - first], axis=axis, outputs=2)


def strided_slice(net, x, shape, axis):
    steps = net.rng.choice([-2, -1, 1, 2], len(shape))
    return [net.Slice(x, np.where(steps < 0, -1, 1), 99 * steps, np.arange(len(shape)), steps)]


def gather(net, x, shape, axis):
    sizes = (), (3,), (2, 2)
    indices = (np.asarray(net.rng.integers(-shape[axis], shape[axis], size)) for size in sizes)
    return [net.Gather(x, each, axis=axis) for each in indices]


def pad(net, x, shape, axis):
    pads = [*net.rng.integers(-1, 3, len(shape)), *net.rng.integers(0, 3, len(shape))]
    value = np.array(net.dtype != np.int64, net.dtype)
    return [net.Pad(x, pads, value), net.Pad(x, pads, mode="edge")]


def repeat(net, x, shape, axis):
    expanded = net.Expand(net.Slice(x, [1], [2], [axis]), [2, *shape])
    return [expanded, net.Tile(x, net.rng.integers(1, 3, len(shape)))]


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("change", [concat, split, strided_slice, gather, pad, repeat])
def test_every_axis_of_every_rank(change, device):
    places = [(1, 0), (2, 1), (3, 0), (3, 2), (4, 0), (4, 1), (4, 2), (4, 3), (5, 3)]
    for seed, (rank, axis) in enumerate(places):
        is_image = rank in (3, 4)
        net = Net(seed=seed, dtype=np.float32 if is_image else TYPES[seed % len(TYPES)])
        shape = [int(size) for size in net.rng.integers(2, 5, rank)]
        shape[min(1, rank - 1)] = channels = 19
        x = net.input(net.rng.integers(0, 99, shape).astype(net.dtype))
        if is_image:  # a conv leaves it in the device's own layout
            x = net.Conv(x, np.eye(channels, dtype=net.dtype).reshape(19, 19, *[1] * (rank - 2)))
        names = change(net, x, shape, axis)
        with Session(net.model(*names), device, strict=True) as session:
            results = session.run(None, net.feeds)
        for result, expected in zip(results, net.expected(*names, float_type=None), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("is_blocked", [False, True])
def test_a_pad_of_rows_and_columns_is_one_stage(mode, is_blocked):
    net = Net(19)
    x = net.input(net.rng.integers(0, 99, (2, 19 if is_blocked else 3, 9, 71)).astype(np.float32))
    x = net.Conv(x, np.eye(19, dtype=np.float32)[..., None, None]) if is_blocked else x
    net.Pad(x, [0, 0, 2, 1, 0, 0, 1, 3], np.float32(7), mode=mode)
    with Session(net.model(), "sim", strict=True, fuse=False) as session:
        np.testing.assert_array_equal(session.run(None, net.feeds)[0], net.expected()[0])
        layers = bench(session, net.feeds).layers
    assert [layer.launches for layer in layers if layer.step.operator == "Pad"] == [1]
