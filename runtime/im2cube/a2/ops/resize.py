"""Linear Resize: an interpolation along the columns, and one along the rows."""

from dataclasses import replace

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.stages import Stored, float_type
from im2cube.a2.target.abi import headers
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import FLOAT32, DType
from im2cube.common.integers import ceil_div
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.resize import Resize, Taps
from im2cube.graph.steps import Step


def lower(resize: Resize, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.output
    source = builder.read(step.inputs[0], Layout.BLOCKED, step.types.input)
    batch, _, height, _ = source.desc.nchw
    planes, c0 = batch * source.desc.c1, source.desc.c0
    # Between the passes the same planes hold floats, so that the result is rounded once.
    wide = _interpolate(builder, source, resize.columns, planes * height, c0, FLOAT32)
    result = _interpolate(builder, wide, resize.rows, planes, len(resize.columns.low) * c0, dtype)
    desc = TensorDesc(Layout.BLOCKED, dtype, builder.graph.tensors[step.outputs[0]].nchw)
    builder.bind(step.outputs[0], replace(result, desc=desc))
    return Lowered("Resize", "linear")


def _interpolate(
    builder: Builder, source: Stored, taps: Taps, outer: int, inner: int, dtype: DType
) -> Stored:
    size = len(taps.low)
    result = builder.scratch(TensorDesc(Layout.PLAIN, dtype, (outer, size, 1, inner)))
    queued = 2 * source.desc.dtype.itemsize + dtype.itemsize
    wanted = stream_tile(builder, result.desc.size, queued, 8)
    tile_inner = even_tile(inner, wanted, 16 if inner % 16 == 0 else 8)
    tile_outer = even_tile(outer, wanted // tile_inner)
    tiles = ceil_div(outer, tile_outer) * size * ceil_div(inner, tile_inner)
    rows = list(zip(taps.low, taps.high, taps.weight, strict=True))
    builder.launch_tiles(
        "interpolate",
        tiles,
        input=source,
        taps=builder.constant(np.array(rows, np.dtype(headers().struct("TapsTiling")))),
        output=result,
        inType=float_type(source),
        outType=float_type(result),
        outer=outer,
        inSize=source.desc.size // (outer * inner),
        outSize=size,
        inner=inner,
        tileOuter=tile_outer,
        tileInner=tile_inner,
    )
    return result


LOWERINGS = (Lowering(Resize, lower),)
