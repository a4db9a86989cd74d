"""Winograd's transforms for a conv of three taps, and how much they can round."""

from typing import NamedTuple

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.common.integers import round_up

# For each size of output tile, where the polynomials are interpolated, apart from infinity.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_TRANSFORM_ROUNDINGS = 32  # that one term can meet in all three transforms


class Transforms(NamedTuple):
    """Winograd's three matrices for one axis.

    Along that axis, a tile is outputs @ ((taps @ kernel) * (inputs @ pixels)).
    """

    inputs: Array
    taps: Array
    outputs: Array

    @classmethod
    def of(cls, tile: int, stride: int = 1) -> "Transforms":
        """The transforms for tiles of so many outputs. 1 is for an axis with only one tap.

        A stride of 2 has only tiles of 2. Their last two points have the same taps.
        """
        if tile == 1:
            return cls(*[np.ones((1, 1))] * 3)
        if stride == 2:
            x, w = np.eye(5), np.eye(3)
            return cls(
                np.array([x[0] - x[2], x[2], x[4] - x[2], x[1], x[3]]),
                np.array([w[0], w[0] + w[2], w[2], w[1], w[1]]),
                np.array([x[0] + x[1] + x[3], x[1] + x[2] + x[4]]),
            )
        points = np.array(_POINTS[tile], np.float64)
        others = [np.poly(np.delete(points, index)) for index in range(len(points))]
        inputs = np.array([*(np.r_[0, poly] for poly in others), np.poly(points)])[:, ::-1]
        scales = np.array([np.polyval(*pair) for pair in zip(others, points, strict=True)])
        taps = np.vstack([np.vander(points, 3, True) / scales[:, None], np.eye(3)[-1]])
        outputs = np.vstack([np.vander(points, tile, True), np.eye(tile)[-1]]).T
        return cls(inputs, taps, outputs)


def rounded_magnitudes(
    tile: int, data: Array, weight: Array, pads: Shape, dilation: int, stride: int, plane: Shape
) -> Array:
    """The worst error of each output of a `plane`, in units of rounding.

    It is the same algorithm with no signs, so that nothing cancels, times a term's roundings.
    `pads` are the top and the left one. `dilation` is along the width.
    """
    sides = tile if weight.shape[2] > 1 else 1, tile
    pairs = zip(*(Transforms.of(side, stride) for side in sides), strict=True)
    inputs, taps, outputs = (np.abs(np.kron(*pair)) for pair in pairs)
    orders, places = [], []
    for side, step, count, pad, size, kernel in zip(
        sides, (1, dilation), plane, pads, data.shape[2:], weight.shape[2:], strict=True
    ):
        first = np.arange(round_up(count, side * step)).reshape(-1, side, step)[:, 0].ravel()
        offsets = step * np.arange((side - 1) * stride + kernel)[:, None]
        at = first * stride + offsets - pad
        places.append(np.where((at >= 0) & (at < size), at, size))
        orders.append(np.argsort((first + offsets[:side]).ravel())[:count])  # places in tiles
    sizes = np.pad(np.where(np.isfinite(data), np.abs(data), 0), [(0, 0), (0, 0), (0, 1), (0, 1)])
    tiles = sizes.transpose(2, 3, 1, 0)[places[0][:, None, :, None], places[1][None, :, None, :]]
    (rows, columns, channels, batch), points = tiles.shape[2:], len(taps)
    left = (inputs @ tiles.reshape(points, -1)).reshape(points, -1, channels, batch)
    right = (taps @ np.abs(weight).reshape(-1, taps.shape[1]).T).reshape(points, -1, channels)
    products = right @ left.transpose(0, 2, 3, 1).reshape(points, channels, -1)
    sums = (outputs @ products.reshape(points, -1)).reshape(*sides, -1, batch, rows, columns)
    planes = sums.transpose(3, 2, 0, 4, 1, 5).reshape(batch, len(weight), sides[0] * rows, -1)
    return np.asarray((channels + _TRANSFORM_ROUNDINGS) * planes[:, :, orders[0]][..., orders[1]])
