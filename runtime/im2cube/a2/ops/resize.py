"""Linear Resize: an interpolation along the columns, and one along the rows.

That takes a tile for each column, so a few long rows or columns are gathered in pieces instead.
"""

from dataclasses import replace

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.ops.transpose import transposed
from im2cube.a2.stages import Buffer, Stored, element_type
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import FLOAT32, Array, DType
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import Step
from im2cube.graph.ops.resize import Resize, Taps
from im2cube.lowering import Lowered, Lowering

_LONG_ROW = 2048  # columns
_LONGEST_SPAN = 4096  # of the columns that a piece reads, so that UB holds two rows of them twice


def lower(resize: Resize, step: Step, builder: Builder) -> Lowered:
    dtype, name = step.types.output, step.outputs[0]
    batch, channels, height, width = builder.graph.tensors[name].nchw
    is_tall = height > width
    rows, columns = (resize.columns, resize.rows) if is_tall else (resize.rows, resize.columns)
    tile = _piece_of_a_row(columns, batch * channels * len(rows.low))
    if not tile or builder.channels(name):
        return _lower_planar(resize, step, builder)
    source = builder.read(step.inputs[0], Layout.PLAIN, dtype)
    source = _turned(builder, source) if is_tall else source
    result = _interpolate_rows(builder, source, rows, columns, tile)
    builder.bind(name, _turned(builder, result) if is_tall else result)
    return Lowered("Resize", f"linear, {tile} {'rows' if is_tall else 'columns'} a tile")


def _turned(builder: Builder, source: Stored) -> Stored:
    """With its rows as columns."""
    batch, channels, height, width = source.desc.nchw
    result, _ = transposed(builder, source, source.desc.nchw, (0, 1, 3, 2))
    return replace(result, desc=replace(result.desc, nchw=(batch, channels, width, height)))


def _lower_planar(resize: Resize, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.output
    source = builder.read(step.inputs[0], Layout.PLANAR, step.types.input)
    batch, _, height, _ = source.desc.nchw
    planes, c0 = batch * source.desc.c1, source.desc.c0
    # Between the passes the same planes hold floats, so that the result is rounded once.
    wide = _interpolate(builder, source, resize.columns, planes * height, c0, FLOAT32)
    result = _interpolate(builder, wide, resize.rows, planes, len(resize.columns.low) * c0, dtype)
    desc = TensorDesc(Layout.PLANAR, dtype, builder.graph.tensors[step.outputs[0]].nchw)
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
    builder.launch_tiles(
        "interpolate",
        tiles,
        input=source,
        taps=_taps_table(builder, taps),
        output=result,
        inType=element_type(source),
        outType=element_type(result),
        outer=outer,
        inSize=source.desc.size // (outer * inner),
        outSize=size,
        inner=inner,
        tileOuter=tile_outer,
        tileInner=tile_inner,
    )
    return result


def _piece_of_a_row(columns: Taps, rows: int) -> int | None:
    """The columns of a tile, if the rows are long and that makes far fewer tiles."""
    if len(columns.low) < _LONG_ROW:
        return None
    for tile in (1024, 256, 64):
        if _spans(columns, tile)[1].max() <= _LONGEST_SPAN:
            return tile if 4 * rows <= tile else None
    return None


def _spans(taps: Taps, tile: int) -> tuple[Array, Array]:
    """The first column that each piece reads, and how many."""
    starts = np.arange(0, len(taps.low), tile)
    firsts = np.minimum.reduceat(taps.low, starts)
    return firsts, np.maximum.reduceat(taps.high, starts) + 1 - firsts


def _interpolate_rows(
    builder: Builder, source: Stored, rows: Taps, columns: Taps, tile: int
) -> Stored:
    (batch, channels), height, width = source.desc.nchw[:2], len(rows.low), len(columns.low)
    result = builder.scratch(replace(source.desc, nchw=(batch, channels, height, width)))
    firsts, counts = _spans(columns, tile)
    starts = firsts.repeat(tile)[:width]
    # A column that falls on a pixel takes half of it twice, since 0 · Inf would be NaN.
    weight = np.where(columns.low == columns.high, np.float32(0.5), columns.weight)
    tables = np.zeros((4, len(firsts) * tile), np.uint32)
    tables[:2, :width] = np.array([columns.low - starts, columns.high - starts]) * FLOAT32.itemsize
    tables[2:, :width] = np.array([1 - weight, weight], FLOAT32).view(np.uint32)
    builder.launch_tiles(
        "interpolate_rows",
        len(firsts) * batch * channels * height,
        input=source,
        output=result,
        rows=_taps_table(builder, rows),
        spans=builder.table("ColumnSpanTiling", zip(firsts, counts, strict=True)),
        tables=builder.constant(tables.reshape(4, -1, tile).swapaxes(0, 1).copy()),
        type=element_type(result),
        planes=batch * channels,
        inHeight=source.desc.nchw[2],
        inWidth=source.desc.nchw[3],
        outHeight=height,
        outWidth=width,
        inTile=round_up(int(counts.max()), 16),
        outTile=tile,
    )
    return result


def _taps_table(builder: Builder, taps: Taps) -> Buffer:
    return builder.table("TapsTiling", zip(taps.low, taps.high, taps.weight, strict=True))


LOWERINGS = (Lowering(Resize, lower),)
