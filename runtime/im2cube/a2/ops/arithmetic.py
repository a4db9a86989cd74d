"""Add, Sub, Mul, Div and PRelu, with broadcasting."""

import math

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.ops import elementwise
from im2cube.a2.ops.pieces import gather
from im2cube.a2.stages import Stored, float_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout, TensorDesc, c0_of
from im2cube.a2.tiling.epilogue import activation_fields, scratch_tiles
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import DType, Shape
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.prelu import PRelu
from im2cube.graph.steps import Step

_MAX_ROW_BYTES = constant("MAX_REPEATS") * constant("REPEAT_BYTES")


def lower_prelu(op: PRelu, step: Step, builder: Builder) -> Lowered:
    source = builder.read(step.inputs[0], Layout.BLOCKED, step.types.input)
    slopes = builder.pack(
        op.slope, TensorDesc(Layout.BLOCKED, source.desc.dtype, (1, op.slope.size, 1, 1))
    )
    return _launch(builder, step, "prelu", source, slopes)


def lower_binary(op: Binary, step: Step, builder: Builder) -> Lowered:
    dtype, tensors = step.types.input, builder.graph.tensors
    if op.kind == "add" and len({tensors[name].shape for name in step.inputs}) == 1:
        return elementwise.lower(op, step, builder)
    result = tensors[step.outputs[0]]
    swapped = tensors[step.inputs[0]].shape != result.shape
    first, second = step.inputs[::-1] if swapped else step.inputs
    # Padding channels of a blocked tensor must stay finite, and 0 / 0 is not.
    may_block = op.kind != "div" or result.nchw[1] % c0_of(dtype) == 0
    divides_by_constant = second in builder.graph.constants and not swapped
    is_whole = tensors[first].shape == result.shape
    if (
        (may_block or divides_by_constant)
        and is_whole
        and (operand := _for_each_channel(builder, second, result.shape, dtype))
    ):
        source = builder.read(first, Layout.BLOCKED, dtype)
    else:
        alike = is_whole and tensors[second].shape == result.shape
        layout = builder.cheapest_layout(first, second) if may_block and alike else Layout.PLAIN
        desc = TensorDesc(layout, dtype, result.nchw)
        source, operand = (_expanded(builder, name, result.shape, desc) for name in (first, second))
    return _launch(builder, step, op.kind, source, operand, swapped, op.activation)


def _for_each_channel(builder: Builder, name: str, shape: Shape, dtype: DType) -> Stored | None:
    """An operand that is the same for all pixels, stored as one block for each plane."""
    own = builder.graph.tensors[name]
    padded = (1,) * (len(shape) - len(own.shape)) + own.shape
    if len(shape) < 2 or math.prod(padded[2:]) > 1:
        return None
    desc = TensorDesc(Layout.BLOCKED, dtype, (padded[0], shape[1], 1, 1))
    if name in builder.graph.constants:
        values = np.ones((padded[0], desc.c1 * desc.c0))
        values[:, : shape[1]] = builder.graph.constants[name].reshape(padded[:2])
        return builder.pack(values, desc.resized(1, values.shape[1]))
    return builder.read(name, Layout.BLOCKED, dtype) if own.nchw == desc.nchw else None


def _expanded(builder: Builder, name: str, shape: Shape, desc: TensorDesc) -> Stored:
    """Broadcast to the full shape, an axis at a time from the innermost."""
    if name in builder.graph.constants:
        return builder.pack(np.broadcast_to(builder.graph.constants[name], shape), desc)
    stored = builder.read(name, desc.layout, desc.dtype)
    own = builder.graph.tensors[name].shape
    padded = (1,) * (len(shape) - len(own)) + own
    for axis in reversed(range(len(shape))):
        if padded[axis] != shape[axis]:
            outer, inner = math.prod(padded[:axis]), math.prod(shape[axis + 1 :])
            wider = TensorDesc(Layout.PLAIN, desc.dtype, (outer, shape[axis], 1, inner))
            stored = gather(
                builder, [stored], np.zeros(shape[axis], int), outer, builder.scratch(wider)
            )
    return Stored(stored.buffer, desc, stored.offset)


def _launch(
    builder: Builder,
    step: Step,
    kind: str,
    source: Stored,
    operand: Stored,
    swapped: bool = False,
    activation: Activation | None = None,
) -> Lowered:
    desc = source.desc
    operand_rows = 0 if operand.desc.size == desc.size else operand.desc.size // desc.c0
    rows = desc.nchw[0] * desc.c1 if operand_rows else 1
    length = desc.size // rows
    float_tiles = 1 + max(2 if kind == "prelu" else 1, scratch_tiles(activation))
    wanted = max(stream_tile(builder, desc.size, 3 * desc.dtype.itemsize, 4 * float_tiles), 256)
    tile_length = even_tile(length, min(wanted, _MAX_ROW_BYTES // desc.dtype.itemsize), 16)
    period = operand_rows or rows
    tile_rows = even_tile(period, wanted // tile_length)
    tiles = rows // period * ceil_div(period, tile_rows) * ceil_div(length, tile_length)
    result = builder.write(step.outputs[0], desc.layout, step.types.output)
    cores = builder.launch_tiles(
        "arithmetic",
        tiles,
        input=source,
        operand=operand,
        output=result,
        type=float_type(source, operand, result),
        kind=kind,
        swapped=swapped,
        rows=rows,
        length=length,
        operandRows=operand_rows,
        tileRows=tile_rows,
        tileLength=tile_length,
        floatTiles=float_tiles,
        activation=activation_fields(activation),
    )
    name = "PRelu" if kind == "prelu" else kind.title()
    return Lowered(name, f"{tile_rows}×{tile_length} a tile, {counted(cores, 'core')}")


LOWERINGS = (Lowering(Binary, lower_binary), Lowering(PRelu, lower_prelu))
