"""Winograd's transforms for a 3×3 conv of stride 1, and how much they can round."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from im2cube.common.arrays import Array, Shape
from im2cube.common.integers import round_up

# For each size of output tile, where the polynomials are interpolated, apart from infinity.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_TRANSFORM_ROUNDINGS = 32  # that one term can meet in all three transforms


class Transforms(NamedTuple):
    """Along one axis, a tile is outputs @ ((taps @ kernel) * (inputs @ pixels))."""

    inputs: Array
    taps: Array
    outputs: Array

    @classmethod
    def of(cls, tile: int) -> "Transforms":
        points = np.array(_POINTS[tile], np.float64)
        others = [np.poly(np.delete(points, index)) for index in range(len(points))]
        inputs = np.array([*(np.r_[0, poly] for poly in others), np.poly(points)])[:, ::-1]
        scales = np.array([np.polyval(*pair) for pair in zip(others, points, strict=True)])
        taps = np.vstack([np.vander(points, 3, True) / scales[:, None], np.eye(3)[-1]])
        outputs = np.vstack([np.vander(points, tile, True), np.eye(tile)[-1]]).T
        return cls(inputs, taps, outputs)


def rounded_magnitudes(tile: int, data: Array, weight: Array, pads: Shape, shape: Shape) -> Array:
    """The worst error of each output, in units of rounding. `pads` are the top and the left one.

    It is the same algorithm with no signs, so that nothing cancels, times a term's roundings.
    """
    inputs, taps, outputs = (np.abs(np.kron(line, line)) for line in Transforms.of(tile))
    (batch, channels, *plane), size = data.shape, tile + 2
    rounded = [round_up(count, tile) for count in shape[2:]]
    widths = [(pad, n + 2 - pad - old) for pad, n, old in zip(pads, rounded, plane, strict=True)]
    padded = np.pad(np.where(np.isfinite(data), np.abs(data), 0), [(0, 0), (0, 0), *widths])
    tiles = sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::tile, ::tile]
    left = inputs @ tiles.transpose(4, 5, 1, 0, 2, 3).reshape(size * size, -1)
    right = taps @ np.abs(weight).reshape(-1, 9).T
    products = right.reshape(len(taps), -1, channels) @ left.reshape(len(taps), channels, -1)
    sums = outputs @ products.reshape(len(taps), -1)
    sums = sums.reshape(tile, tile, len(weight), batch, *tiles.shape[2:4])
    planes = sums.transpose(3, 2, 4, 0, 5, 1).reshape(*shape[:2], *rounded)
    return np.asarray((channels + _TRANSFORM_ROUNDINGS) * planes[..., : shape[2], : shape[3]])
