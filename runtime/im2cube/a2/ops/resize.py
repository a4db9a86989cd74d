"""Resize and Pad: new rows and columns for every plane."""

from dataclasses import replace

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.picking import pick_pixels
from im2cube.a2.stages import TYPE_CODES, Stored
from im2cube.a2.target.abi import tiling_struct
from im2cube.a2.target.layouts import Form, Layout
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import FLOAT32, DType
from im2cube.common.integers import ceil_div
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.pad import Pad
from im2cube.graph.ops.resize import Resize, Taps
from im2cube.graph.steps import Step


def lower_pad(pad: Pad, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.output
    # The value fills the spare lanes of a blocked tensor too, which must stay finite.
    is_finite = abs(pad.value) <= float(np.finfo(np.float16).max)
    layout = builder.cheapest_layout(step.inputs[0]) if is_finite else Layout.PLAIN
    source = builder.read(step.inputs[0], layout, dtype)
    top, bottom, left, right = pad.pads
    _, _, height, width = source.form.nchw
    rows = np.pad(np.arange(height), (top, bottom), constant_values=-1)
    columns = np.pad(np.arange(width), (left, right), constant_values=-1)
    builder.bind(step.outputs[0], pick_pixels(builder, source, rows, columns, pad.value))
    return Lowered("Pad")


def lower_resize(resize: Resize, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.output
    source = builder.read(step.inputs[0], Layout.BLOCKED, dtype)
    if not (resize.rows.weight.any() or resize.columns.weight.any()):
        result = pick_pixels(builder, source, resize.rows.low, resize.columns.low)
        builder.bind(step.outputs[0], result)
        return Lowered("Resize", "nearest", exact=True)
    batch, _, height, _ = source.form.nchw
    planes, c0 = batch * source.form.c1, source.form.c0
    # Between the passes the same planes hold floats, so that the result is rounded once.
    wide = _interpolate(builder, source, resize.columns, planes * height, c0, FLOAT32)
    result = _interpolate(builder, wide, resize.rows, planes, len(resize.columns.low) * c0, dtype)
    form = Form(Layout.BLOCKED, dtype, builder.graph.tensors[step.outputs[0]].nchw)
    builder.bind(step.outputs[0], replace(result, form=form))
    return Lowered("Resize", "linear")


def _interpolate(
    builder: Builder, source: Stored, taps: Taps, outer: int, inner: int, dtype: DType
) -> Stored:
    size = len(taps.low)
    result = builder.scratch(Form(Layout.PLAIN, dtype, (outer, size, 1, inner)))
    queued = 2 * source.form.dtype.itemsize + dtype.itemsize
    wanted = stream_tile(builder, result.form.size, queued, 8)
    tile_inner = even_tile(inner, wanted, 16 if inner % 16 == 0 else 8)
    tile_outer = even_tile(outer, wanted // tile_inner)
    tiles = ceil_div(outer, tile_outer) * size * ceil_div(inner, tile_inner)
    cores = min(tiles, builder.chip.vector_cores)
    rows = list(zip(taps.low, taps.high, taps.weight, strict=True))
    builder.launch(
        "interpolate",
        cores,
        input=source,
        taps=builder.constant(np.array(rows, np.dtype(tiling_struct("TapsTiling")))),
        output=result,
        inType=TYPE_CODES[source.form.dtype],
        outType=TYPE_CODES[dtype],
        outer=outer,
        inSize=source.form.size // (outer * inner),
        outSize=size,
        inner=inner,
        tileOuter=tile_outer,
        tileInner=tile_inner,
        cores=cores,
        buffers=builder.options.buffers,
    )
    return result


LOWERINGS = (Lowering(Pad, lower_pad), Lowering(Resize, lower_resize))
