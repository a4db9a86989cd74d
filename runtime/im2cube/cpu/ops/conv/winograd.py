"""Convs by Winograd's F(2×2, 3×3), F(4×4, 3×3) or F(1×4, 1×3)."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.memo import once
from im2cube.cpu.ops.conv.problem import TILE_ROWS, TILE_VECTORS, CpuConv
from im2cube.cpu.plan.builder import cut
from im2cube.cpu.plan.program import NO_IMAGE, CpuBuffer, Image, Piece, Range, RowAccess
from im2cube.cpu.target import CACHE_LINE, L2_BYTES
from im2cube.graph.winograd import Transforms

MIN_SIZE = 6  # on smaller planes, the time goes on reading the larger weights
# For each height and width of tile. With fewer, the transforms cost more than they save.
MIN_CHANNELS = {(4, 4): 12, (2, 2): 32, (1, 4): 32}
MIN_STRIDED_SIZE, MIN_STRIDED_CHANNELS = 10, 48  # a stride of 2 spares fewer products
MIN_LARGE_TILES = 25  # in an image; fewer do not repay the reading of four times the weights
MIN_STRIP = {4: 4 * TILE_ROWS, 2: 7 * TILE_ROWS}  # tiles that share one reading of the weights
TRANSFORMED_BYTES = 128 * 1024  # of inputs, which stay in L2 while the weights are read


def choose_tile(conv: CpuConv) -> int:
    """The width of a tile of outputs, or 0 if Winograd does not suit the conv."""
    op, slide, window = conv.op, conv.slide, conv.op.window
    channels = len(op.weight) // op.groups, op.weight.shape[1]  # of a group
    if conv.step.types.weight != FLOAT32 or window.strides not in ((1, 1), (2, 2)):
        return 0
    if op.groups > 1 and any(count % conv.builder.lanes for count in channels):
        return 0
    tiles, side = _tiles(conv, 4), min(slide.out_height, slide.out_width)
    is_square = window.kernel == window.span == (3, 3)
    if window.strides == (2, 2):
        pays = side >= MIN_STRIDED_SIZE and min(channels) >= MIN_STRIDED_CHANNELS
        return 2 if is_square and pays else 0
    if window.kernel == (1, 3) and slide.height == slide.out_height == 1:
        # A dilation that is large for the width leaves tiles half empty.
        tile = 4 if MIN_LARGE_TILES <= tiles < slide.out_width / 3 else 0
    elif is_square and side >= MIN_SIZE:
        tile = 4 if tiles >= MIN_LARGE_TILES else 2
    else:
        tile = 0
    return tile if tile and min(channels) >= MIN_CHANNELS[_height(conv, tile), tile] else 0


def _height(conv: CpuConv, tile: int) -> int:
    return 1 if conv.slide.kernel_height == 1 else tile


def _across(conv: CpuConv, tile: int) -> int:
    groups, rest = divmod(conv.slide.out_width, tile * conv.slide.dilation_x)
    return int(groups * conv.slide.dilation_x + min(rest, conv.slide.dilation_x))


def _tiles(conv: CpuConv, tile: int) -> int:
    """The number of tiles in one image."""
    return int(ceil_div(conv.slide.out_height, _height(conv, tile)) * _across(conv, tile))


@functools.cache
def _taps_to_points(height: int, width: int, stride: int) -> Array:
    """The matrix from a window's taps to its points, which are numbered column by column.

    It leaves out a point that has the weights of the one before it.
    """
    down, across = (Transforms.of(side, stride).taps[: side + 2] for side in (height, width))
    points = np.einsum("yi,xj->xyij", down, across)
    return np.asarray(points.reshape(-1, points[0, 0].size), FLOAT32)


def _transform(weight: Array, to_points: Array, chunk: int, lanes: int) -> Array:
    """Transforms weights from [output, input, tap...] to [chunk, point, vector × input × lane]."""
    (outputs, inputs), taps = weight.shape[:2], to_points.shape[1]
    if outputs % chunk:
        weight = np.pad(weight.reshape(outputs, -1), [(0, -outputs % chunk), (0, 0)])
    packed = weight.reshape(-1, chunk // lanes, lanes, inputs, taps).transpose(0, 4, 1, 3, 2)
    return np.asarray(to_points @ packed.reshape(-1, taps, chunk * inputs))


def _gains(weight: Array, padded: int) -> Array:
    """The size of each input channel's weights, beside the largest. Channels may differ in unit."""
    sizes = np.maximum(weight.max(0), -weight.min(0)).reshape(weight.shape[1], -1).max(1)
    with np.errstate(invalid="ignore"):
        return np.pad(sizes / sizes.max(), (0, padded - len(sizes))).astype(FLOAT32)


def _scratch(points: int, tiles: int, channels: int) -> dict[str, Any]:
    """The fields of a Points scratch.

    Tiles lie an odd number of cache lines apart, so that they fall in different sets.
    """
    line = CACHE_LINE // FLOAT32.itemsize
    pitch = round_up(points * channels, 2 * line) + line
    buffer = CpuBuffer(tiles * pitch * FLOAT32.itemsize, per_thread=True)
    return {"buffer": buffer, "point_pitch": channels, "tile_pitch": pitch}


def _groups(conv: CpuConv, source: Image, target: Image) -> Iterator[tuple[CpuConv, Image, Image]]:
    """Each group as a conv of its own, with its channels of the images."""
    op, inputs, outputs = conv.op, conv.op.weight.shape[1], conv.group_outputs
    if op.groups == 1:
        yield conv, source, target
        return
    for group in range(op.groups):
        first, residual = group * outputs, conv.residual
        own = replace(op.taking(np.arange(first, first + outputs)), groups=1)
        residual = residual if residual is NO_IMAGE else residual.slice(first, outputs)
        part = replace(conv, op=own, residual=residual, part=group)
        yield part, source.slice(group * inputs, inputs), target.slice(first, outputs)


def add_stage(conv: CpuConv, tile: int, source: Image, target: Image) -> str:
    builder, inputs, height = conv.builder, conv.op.weight.shape[1], _height(conv, tile)
    stride = conv.slide.stride_x
    points = ((height - 1) * stride + conv.slide.kernel_height) * ((tile - 1) * stride + 3)
    to_points = _taps_to_points(height, tile, stride)
    tiles, vectors = conv.batch * _tiles(conv, tile), conv.group_outputs // builder.lanes
    panel = 2 if vectors % TILE_VECTORS and vectors % 2 == 0 else TILE_VECTORS
    chunk = builder.lanes * min(vectors, panel)
    fitting = TRANSFORMED_BYTES // (points * inputs * FLOAT32.itemsize)
    room = min(max(fitting // TILE_ROWS * TILE_ROWS, MIN_STRIP[tile]), tiles)
    shared = {
        "tile": tile,
        "inputs": inputs,
        "chunk": chunk,
        "prefetches": conv.pixels * (source.channels + conv.outputs) * FLOAT32.itemsize > L2_BYTES,
        "transformed": _scratch(points, room, builder.padded(inputs)),
        "products": _scratch(points, room, chunk),
        "exceptions": CpuBuffer(room * 8, per_thread=True),
    }
    layers = [
        builder.layer(
            "Winograd",
            **group.fields(own_source, own_target),
            **shared,
            weights=group.store(_transform, group.op.weight, to_points, chunk, builder.lanes),
            gains=builder.constant(once(_gains, group.op.weight, builder.padded(inputs))),
        )
        for group, own_source, own_target in _groups(conv, source, target)
    ]
    # Threads divide the tiles if each still gets a full strip, and otherwise the output channels.
    by_tile = tiles >= builder.threads * min(room, conv.group_outputs // 2) and tiles > room
    tile_parts, channel_parts = (builder.threads, 1) if by_tile else (1, builder.threads)

    def strips(first: int, last: int, channels: Range) -> list[Piece]:
        parts = cut(last - first, ceil_div(last - first, room), TILE_ROWS)
        return [
            (layer, (first + begin, first + end), channels)
            for begin, end in parts
            for layer in layers
        ]

    pieces = (
        [piece]
        for channels in cut(conv.group_outputs, channel_parts, chunk)
        for part in cut(tiles, tile_parts, TILE_ROWS)
        for piece in strips(*part, channels)
    )
    # A row of the stage is a row of tiles; or along one axis, as many tiles as interleave.
    upright, lines, step = conv, tile, _across(conv, tile)
    if height == 1:
        upright, lines, step = conv.upright(), tile * conv.slide.dilation_x, conv.slide.dilation_x

    def first_tile(row: int) -> int:
        image, row = divmod(row, ceil_div(upright.slide.out_height, lines))
        return int(image * (tiles // conv.batch) + row * step)

    rowwise = upright.rowwise(
        lambda rows, _: strips(first_tile(rows[0]), first_tile(rows[1]), (0, conv.group_outputs)),
        [RowAccess.windows(source, upright.slide)],
        target,
        least=MIN_STRIP[tile] * height * tile * 2 // 3,
        tile=lines,
    )
    builder.add_stage(pieces, rowwise)
    return f"Winograd F({height}×{tile}, {conv.slide.kernel_height}×3), {room}-tile strips"
