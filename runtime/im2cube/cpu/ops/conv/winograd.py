"""3×3 convs of stride 1 by Winograd's F(2×2, 3×3)."""

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.common.integers import ceil_div
from im2cube.cpu import abi
from im2cube.cpu.builder import chunks, cut
from im2cube.cpu.ops.conv.problem import TILE_ROWS, TILE_VECTORS, ConvProblem
from im2cube.cpu.program import Image

POINTS = abi.constants()["kPoints"]
MIN_CHANNELS = 32  # with fewer, the transforms cost more than they save
MIN_SIZE = 6  # on smaller planes, the time goes on reading the larger weights
MIN_BLOCK = 7 * TILE_ROWS  # tiles that share one reading of the weights
TRANSFORMED_BYTES = 224 * 1024  # of inputs, which stay in L2 while the weights are read

_LINE = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], FLOAT32)
_TAPS_TO_POINTS = np.kron(_LINE, _LINE)


def suits(conv: ConvProblem) -> bool:
    op, slide = conv.op, conv.slide
    return (
        conv.step.types.weight == FLOAT32
        and op.groups == 1
        and (op.window.kernel, op.window.strides, op.window.dilations) == ((3, 3), (1, 1), (1, 1))
        and min(op.weight.shape[:2]) >= MIN_CHANNELS
        and min(slide.out_height, slide.out_width) >= MIN_SIZE
    )


def _transform(weight: Array, chunk: int) -> Array:
    """[output, input, 3, 3] to [chunk × point, output in the chunk, input]."""
    outputs, inputs = weight.shape[:2]
    taps = np.pad(weight.reshape(outputs, inputs * 9), [(0, -outputs % chunk), (0, 0)])
    points: Array = _TAPS_TO_POINTS @ taps.reshape(-1, chunk * inputs, 9).swapaxes(1, 2)
    return points.reshape(-1, chunk, inputs)


def add_stage(conv: ConvProblem, source: Image, target: Image) -> str:
    builder, slide, inputs = conv.builder, conv.slide, conv.op.weight.shape[1]
    tiles = conv.batch * ceil_div(slide.out_height, 2) * ceil_div(slide.out_width, 2)
    chunk = (TILE_VECTORS + 1) * builder.lanes
    fitting = TRANSFORMED_BYTES // (POINTS * inputs * FLOAT32.itemsize)
    room = min(max(fitting // TILE_ROWS * TILE_ROWS, MIN_BLOCK), tiles)
    layer = builder.layer(
        "Winograd",
        **conv.fields(source, target),
        weights=conv.weights(_transform(conv.op.weight, chunk)),
        inputs=inputs,
        transformed=builder.image(POINTS * room, inputs, per_thread=True),
        products=builder.image(POINTS * room, chunk, per_thread=True),
    )
    # Threads divide the tiles if each still gets a full block, and otherwise the output channels.
    by_tile = tiles >= builder.threads * min(room, conv.outputs // 2) and tiles > room
    tile_parts, channel_parts = (builder.threads, 1) if by_tile else (1, builder.threads)
    builder.program.add_stage(
        [(layer, block, channels)]
        for channels in cut(conv.outputs, channel_parts, chunk)
        for part in cut(tiles, tile_parts, TILE_ROWS)
        for block in chunks(*part, room)
    )
    return f"Winograd F(2×2, 3×3), {room}-tile blocks"
