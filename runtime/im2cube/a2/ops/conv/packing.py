"""Weights in FRACTAL_Z, cut into the tiles that the kernel loads.

Unused columns repeat the last output channel, so they are finite wherever it is. With weights of 0
they would be NaN after an infinite input, even where a Clip brings each channel back into range.
"""

import numpy as np

from im2cube.a2.ops.conv.integers import IntegerConv, weight_parts
from im2cube.a2.ops.conv.problem import ConvProblem, merged_groups
from im2cube.a2.ops.conv.tiles import ConvTiles
from im2cube.common.arrays import Array, DType
from im2cube.graph.ops.conv import Conv


def pack_weights(conv: Conv, problem: ConvProblem, tiles: ConvTiles, dtype: DType) -> Array:
    """[group][column tile][part][depth / C0][columns of the tile][C0]"""
    matrices = np.dstack([_matrices(part, problem, dtype) for part in weight_parts(conv)])
    fractals = matrices.reshape(problem.groups, problem.group_columns, -1, problem.c0)
    starts = [
        start
        for panel in range(0, problem.group_columns, tiles.panel_columns)
        for start in range(panel, min(panel + tiles.panel_columns, problem.group_columns), tiles.n)
    ]
    pieces = np.split(fractals, starts[1:], axis=1)
    return np.hstack([piece.swapaxes(1, 2).reshape(problem.groups, -1) for piece in pieces])


def pack_bias(conv: Conv, problem: ConvProblem, dtype: DType) -> Array:
    """Each column's bias, and then any scales."""
    columns = problem.groups * problem.group_columns
    tables = [conv.bias.astype(dtype), *([conv.scales] if isinstance(conv, IntegerConv) else [])]
    return np.concatenate([extended(table, columns).view(dtype) for table in tables])


def extended(channels: Array, count: int) -> Array:
    """With the last repeated."""
    return channels.take(np.arange(count), axis=0, mode="clip")


def _matrices(conv: Conv, problem: ConvProblem, dtype: DType) -> Array:
    """[group][column][depth], in Load3D's order of depth: plane, tap, channel."""
    outputs, inputs = conv.weight.shape[:2]
    c0 = problem.pixel_bytes // problem.itemsize
    taps = problem.plane_depth // c0
    merged = merged_groups(conv, problem.c0)
    # An output channel reads only the inputs of its own group: a block on the diagonal.
    column = np.arange(outputs)[:, None]
    channel = column // (outputs // conv.groups) % merged * inputs + np.arange(inputs)
    columns = problem.groups * problem.group_columns
    dense = np.zeros((columns, problem.group_planes * c0, taps), dtype)
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        dense[column, channel] = conv.weight.reshape(outputs, inputs, taps)
    dense[outputs:] = dense[outputs - 1]
    ordered = dense.reshape(columns, problem.group_planes, c0, taps).swapaxes(2, 3)
    rows = ordered.reshape(problem.groups, problem.group_columns, -1)
    return np.pad(rows, ((0, 0), (0, 0), (0, problem.part_depth - rows.shape[2])))
