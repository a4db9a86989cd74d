"""3×3 convs of stride 1 by Winograd's F(2×2, 3×3) or F(4×4, 3×3)."""

import functools
from typing import Any

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.common.integers import ceil_div, round_up
from im2cube.cpu.builder import cut
from im2cube.cpu.memory import CACHE_LINE, L2_BYTES
from im2cube.cpu.ops.conv.problem import TILE_ROWS, TILE_VECTORS, ConvProblem
from im2cube.cpu.program import Buffer, Image, Piece, Range
from im2cube.cpu.rowwise import Access
from im2cube.graph.winograd import Transforms

MIN_SIZE = 6  # on smaller planes, the time goes on reading the larger weights
MIN_CHANNELS = {4: 12, 2: 32}  # for each tile; with fewer, the transforms cost more than they save
MIN_LARGE_TILES = 25  # in an image; fewer do not repay the reading of four times the weights
MIN_BLOCK = {4: 4 * TILE_ROWS, 2: 7 * TILE_ROWS}  # tiles that share one reading of the weights
TRANSFORMED_BYTES = 128 * 1024  # of inputs, which stay in L2 while the weights are read


def choose_tile(conv: ConvProblem) -> int:
    """The side of a tile of outputs, or 0 if Winograd does not suit the conv."""
    op, slide = conv.op, conv.slide
    suits = (
        conv.step.types.weight == FLOAT32
        and op.groups == 1
        and (op.window.kernel, op.window.strides, op.window.dilations) == ((3, 3), (1, 1), (1, 1))
        and min(slide.out_height, slide.out_width) >= MIN_SIZE
    )
    tile = 4 if _tiles(conv, 4) >= MIN_LARGE_TILES else 2
    return tile if suits and min(op.weight.shape[:2]) >= MIN_CHANNELS[tile] else 0


def _tiles(conv: ConvProblem, tile: int) -> int:
    return int(ceil_div(conv.slide.out_height, tile) * ceil_div(conv.slide.out_width, tile))


@functools.cache
def _taps_to_points(tile: int) -> Array:
    """The kernel numbers its points column by column."""
    line = Transforms.of(tile).taps
    return np.asarray(np.einsum("yi,xj->xyij", line, line).reshape(-1, 9), FLOAT32)


def _transform(weight: Array, tile: int, chunk: int, lanes: int) -> Array:
    """[output, input, 3, 3] to [chunk, point, vector × input × lane]."""
    outputs, inputs = weight.shape[:2]
    taps = np.pad(weight.reshape(outputs, inputs * 9), [(0, -outputs % chunk), (0, 0)])
    packed = taps.reshape(-1, chunk // lanes, lanes, inputs, 9).transpose(0, 4, 1, 3, 2)
    return np.asarray(_taps_to_points(tile) @ packed.reshape(-1, 9, chunk * inputs))


def _scratch(points: int, tiles: int, channels: int) -> dict[str, Any]:
    """Tiles lie an odd number of cache lines apart, so that they fall in different sets."""
    line = CACHE_LINE // FLOAT32.itemsize
    pitch = round_up(points * channels, 2 * line) + line
    buffer = Buffer(tiles * pitch * FLOAT32.itemsize, per_thread=True)
    return {"buffer": buffer, "point_pitch": channels, "tile_pitch": pitch}


def add_stage(conv: ConvProblem, tile: int, source: Image, target: Image) -> str:
    builder, inputs, points = conv.builder, conv.op.weight.shape[1], (tile + 2) ** 2
    tiles, vectors = conv.batch * _tiles(conv, tile), conv.outputs // builder.lanes
    panel = 2 if vectors % TILE_VECTORS and vectors % 2 == 0 else TILE_VECTORS
    chunk = builder.lanes * min(vectors, panel)
    fitting = TRANSFORMED_BYTES // (points * inputs * FLOAT32.itemsize)
    room = min(max(fitting // TILE_ROWS * TILE_ROWS, MIN_BLOCK[tile]), tiles)
    weights = _transform(conv.op.weight, tile, chunk, builder.lanes)
    layer = builder.layer(
        "Winograd",
        **conv.fields(source, target),
        tile=tile,
        weights=builder.weights(conv.step.nodes, weights),
        inputs=inputs,
        chunk=chunk,
        prefetches=conv.pixels * (inputs + conv.outputs) * FLOAT32.itemsize > L2_BYTES,
        transformed=_scratch(points, room, builder.padded(inputs)),
        products=_scratch(points, room, chunk),
        left_out=Buffer(room * 8, per_thread=True),
    )
    # Threads divide the tiles if each still gets a full block, and otherwise the output channels.
    by_tile = tiles >= builder.threads * min(room, conv.outputs // 2) and tiles > room
    tile_parts, channel_parts = (builder.threads, 1) if by_tile else (1, builder.threads)
    across = ceil_div(conv.slide.out_width, tile)

    def blocks(first: int, last: int, channels: Range) -> list[Piece]:
        parts = cut(last - first, ceil_div(last - first, room), TILE_ROWS)
        return [(layer, (first + begin, first + end), channels) for begin, end in parts]

    pieces = (
        [piece]
        for channels in cut(conv.outputs, channel_parts, chunk)
        for part in cut(tiles, tile_parts, TILE_ROWS)
        for piece in blocks(*part, channels)
    )
    rowwise = conv.rowwise(
        lambda rows, _: blocks(rows[0] * across, rows[1] * across, (0, conv.outputs)),
        [Access.windows(source, conv.slide)],
        target,
        least=MIN_BLOCK[tile] * tile * tile * 2 // 3,
        tile=tile,
    )
    builder.add_stage(pieces, rowwise)
    return f"Winograd F({tile}×{tile}, 3×3), {room}-tile blocks"
