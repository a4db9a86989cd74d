"""Resize: an interpolation along each axis in turn.

That takes a tile for each column, so a linear Resize of a few long rows or columns gathers them in
pieces instead.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.ops.transpose import transposed
from im2cube.a2.stages import Stored, element_type
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import FLOAT32, Array, DType
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import Graph, Step
from im2cube.graph.ops.resize import Filter, FilteredResize, Resize, Taps
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict

_MOST_TAPS = 1024  # UB holds 16 floats for each of them, twice
_LONG_ROW = 2048  # columns
_LONGEST_SPAN = 4096  # of the columns that a piece reads, so that UB holds two rows of them twice


def lower(resize: Resize, step: Step, builder: Builder) -> Lowered:
    dtype, name = step.types.output, step.outputs[0]
    batch, channels, height, width = builder.graph.tensors[name].nchw
    is_tall = height > width
    rows, columns = (resize.columns, resize.rows) if is_tall else (resize.rows, resize.columns)
    tile = _piece_of_a_row(columns, batch * channels * len(rows.low))
    if not tile or builder.channels(name):
        last = len(builder.graph.tensors[name].shape) - 1
        by_axis = {last: resize.columns, last - 1: resize.rows}
        filters = {axis: taps.as_filter() for axis, taps in by_axis.items() if axis >= 2}
        _filter_planes(filters, step, builder)
        return Lowered("Resize", "linear")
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


def accepts_filtered(op: FilteredResize, step: Step, graph: Graph) -> Verdict:
    fits = all(len(each.places) <= _MOST_TAPS for each in op.filters.values())
    return fits or Refusal(f"a filter of more than {_MOST_TAPS} taps")


def lower_filtered(op: FilteredResize, step: Step, builder: Builder) -> Lowered:
    _filter_planes(op.filters, step, builder)
    return Lowered(
        op.title, " and ".join(str(len(f.places)) for f in op.filters.values()) + " taps"
    )


def _filter_planes(filters: Mapping[int, Filter], step: Step, builder: Builder) -> None:
    tensors, dtype = builder.graph.tensors, step.types.output
    source = builder.read(step.inputs[0], Layout.PLANAR, step.types.input)
    batch, _, *plane = tensors[step.inputs[0]].shape
    shape = [batch, source.desc.c1, *plane, source.desc.c0]
    for axis, taps in filters.items():
        # Between the passes the same planes hold floats, so that the result is rounded once.
        stored = dtype if axis == [*filters][-1] else FLOAT32
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        source, shape[axis] = _interpolate(builder, source, taps, outer, inner, stored), taps.count
    desc = TensorDesc(Layout.PLANAR, dtype, tensors[step.outputs[0]].nchw)
    builder.bind(step.outputs[0], replace(source, desc=desc))


def _interpolate(
    builder: Builder, source: Stored, taps: Filter, outer: int, inner: int, dtype: DType
) -> Stored:
    size = taps.count
    result = builder.scratch(TensorDesc(Layout.PLAIN, dtype, (outer, size, 1, inner)))
    queued = len(taps.places) * source.desc.dtype.itemsize + dtype.itemsize
    wanted = stream_tile(builder, result.desc.size, queued, 8)
    tile_inner = even_tile(inner, wanted, 16 if inner % 16 == 0 else 8)
    tile_outer = even_tile(outer, wanted // tile_inner)
    tiles = ceil_div(outer, tile_outer) * size * ceil_div(inner, tile_inner)
    builder.launch_tiles(
        "interpolate",
        tiles,
        input=source,
        taps=builder.table(
            "WeightedTapTiling", zip(taps.places.T.flat, taps.weights.T.flat, strict=True)
        ),
        tapCount=len(taps.places),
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
        rows=builder.table("TapsTiling", zip(rows.low, rows.high, rows.weight, strict=True)),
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


LOWERINGS = (Lowering(Resize, lower), Lowering(FilteredResize, lower_filtered, accepts_filtered))
