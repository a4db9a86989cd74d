"""Transpose: reduced to the fewest axes, then run as a batch of matrix transposes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import DATABLOCK, KIB
from im2cube.a2.tiling.search import best, cross, cuts
from im2cube.a2.tiling.streaming import (
    Bursts,
    even_tile,
    fits_bytes,
    grain,
    largest_tile,
    row_pitch,
    stream_cycles,
    stream_tile,
)
from im2cube.common.arrays import Shape, coalesce, dense_strides
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.strided import ReshapedTranspose
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.strides import Strided
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.model import Unhandled

_MAX_AXES = constant("TRANSPOSE_OUTER_AXES") + 1  # that move: the outer axes, and the rows
_SMALLEST_TILE = 4 * KIB
_TILE_CYCLES = 700  # about: what the scalar unit spends on a tile, however small
_STAGE_CYCLES = 4500  # about: a barrier, and a kernel's start


class _MovedAxis(NamedTuple):
    size: int
    in_stride: int  # bytes
    out_stride: int

    def fields(self) -> dict[str, int]:
        return {"size": self.size, "inStride": self.in_stride, "outStride": self.out_stride}


@dataclass(frozen=True)
class _Tile:
    method: str  # a `TransposeMethod`
    rows: int
    columns: int
    in_pitch: int  # datablocks
    out_pitch: int
    nbytes: int


def _axes(shape: Shape, perm: Shape, itemsize: int) -> list[_MovedAxis]:
    """The axes in the output's order, neighbours merged. The last is bytes that stay together."""
    shape, perm = (*shape, itemsize), (*perm, len(perm))
    strides = dense_strides(shape)
    return _merged([shape[axis] for axis in perm], [strides[axis] for axis in perm])


def _merged(sizes: Sequence[int], in_strides: Sequence[int]) -> list[_MovedAxis]:
    merged = coalesce(sizes, in_strides, dense_strides(sizes))
    axes = [_MovedAxis(size, *each) for size, each in merged]
    return axes if axes and axes[-1].in_stride == 1 else [*axes, _MovedAxis(1, 1, 1)]


def _wanted(stages: StageList, source: Stored, queued: int, working: int = 0) -> int:
    return max(stream_tile(stages, source.desc.nbytes, queued, working), _SMALLEST_TILE)


def _runs(stages: StageList, source: Stored, rows: int, length: int) -> _Tile:
    wanted = _wanted(stages, source, 2)
    columns = even_tile(length, wanted, DATABLOCK)
    tile_rows = even_tile(rows, wanted // columns)
    return _Tile("runs", tile_rows, columns, columns // DATABLOCK, 0, tile_rows * columns)


def _squares(
    stages: StageList, source: Stored, rows: _MovedAxis, columns: _MovedAxis, unit: int
) -> _Tile:
    heights, widths = cross(*(zip(cuts(axis.size, grain(unit))) for axis in (rows, columns)))
    in_pitch, out_pitch = row_pitch(widths, unit), row_pitch(heights, unit)
    nbytes = np.maximum(heights * in_pitch, widths * out_pitch) * DATABLOCK
    matrices = source.desc.nbytes // (rows.size * columns.size * unit)
    tiles = matrices * np.ceil(rows.size / heights) * np.ceil(columns.size / widths)
    height, width = np.minimum(heights, rows.size), np.minimum(widths, columns.size)
    load = Bursts.of_rows(height, width * unit, rows.in_stride)
    store = Bursts.of_rows(width, height * unit, columns.out_stride)
    cycles = stream_cycles(stages, tiles, load, nbytes / 256, store, source.desc.nbytes)
    fields = heights, widths, in_pitch, out_pitch, nbytes
    return _Tile("squares", *best(fields, nbytes <= largest_tile(stages, 2), cycles)[1:])


def _narrow(stages: StageList, source: Stored, few: int, many: int, unit: int) -> tuple[int, int]:
    """A tile's length, with an odd number of grains for each lane, and its pitch in datablocks."""
    step = DATABLOCK // unit * grain(unit)
    most = max(_wanted(stages, source, 2, 1) // (few * unit * step) - 1, 0) | 1
    length = min(even_tile(many, most * step, step) // step | 1, most) * step
    return length, length * unit // DATABLOCK


def _matrices(
    stages: StageList, source: Stored, rows: _MovedAxis, columns: _MovedAxis, unit: int
) -> _Tile:
    lanes = DATABLOCK // unit
    if columns.size < lanes < rows.size and rows.in_stride == columns.size * unit:
        length, pitch = _narrow(stages, source, columns.size, rows.size, unit)
        nbytes = columns.size * pitch * DATABLOCK
        return _Tile("few_columns", length, columns.size, 0, pitch, nbytes)
    if rows.size < lanes < columns.size and columns.out_stride == rows.size * unit:
        length, pitch = _narrow(stages, source, rows.size, columns.size, unit)
        return _Tile("few_rows", rows.size, length, pitch, 0, rows.size * pitch * DATABLOCK)
    return _squares(stages, source, rows, columns, unit)


@dataclass(frozen=True)
class _Transposition:
    """One launch of `transpose`: a matrix for each index of the outer axes."""

    outer: list[_MovedAxis]
    rows: _MovedAxis
    columns: _MovedAxis
    unit: int
    tile: _Tile

    @property
    def tiles(self) -> int:
        down, across = self.rows.size, self.columns.size
        each = ceil_div(down, self.tile.rows) * ceil_div(across, self.tile.columns)
        return each * math.prod(axis.size for axis in self.outer)

    def cycles(self, stages: StageList, source: Stored) -> float:
        height = min(self.tile.rows, self.rows.size)
        width = min(self.tile.columns, self.columns.size)
        load = Bursts.of_rows(height, width * self.unit, self.rows.in_stride)
        if self.tile.method == "runs":
            store = Bursts.of_rows(height, width, self.rows.out_stride)
        else:
            store = Bursts.of_rows(width, height * self.unit, self.columns.out_stride)
        moving = stream_cycles(stages, self.tiles, load, 0, store, source.desc.nbytes)
        issuing = ceil_div(self.tiles, stages.chip.vector_cores) * _TILE_CYCLES
        return _STAGE_CYCLES + max(float(moving), issuing)


def _plan(stages: StageList, source: Stored, axes: list[_MovedAxis]) -> _Transposition:
    *outer, run = axes
    if run.size in (1, 2, 4) and outer:
        rows = outer.pop()
        columns = min(outer, key=lambda axis: axis.in_stride)
        outer.remove(columns)
        tile = _matrices(stages, source, rows, columns, run.size)
        return _Transposition(outer, rows, columns, run.size, tile)
    one_row = _MovedAxis(1, run.size, run.size)
    rows = max(reversed(outer), key=lambda axis: min(axis.size, 16), default=one_row)
    outer = [axis for axis in outer if axis != rows]
    return _Transposition(outer, rows, run, 1, _runs(stages, source, rows.size, run.size))


def _launch(stages: StageList, source: Stored, result: Stored, work: _Transposition) -> str:
    tile = work.tile
    cores = stages.launch_tiles(
        "transpose",
        work.tiles,
        input=source,
        output=result,
        method=tile.method,
        unit=work.unit,
        outerAxes=len(work.outer),
        outer=[axis.fields() for axis in reversed(work.outer)],
        rows=work.rows.fields(),
        columns=work.columns.fields(),
        tileRows=tile.rows,
        tileColumns=tile.columns,
        inPitch=tile.in_pitch,
        outPitch=tile.out_pitch,
        tileBytes=tile.nbytes,
        tiles=work.tiles,
    )
    method = tile.method.replace("_", " ")
    return f"{method}, {tile.rows}×{tile.columns}, {counted(cores, 'core')}"


def _detours(axes: list[_MovedAxis]) -> Iterator[list[list[_MovedAxis]]]:
    """Ways in two passes, by an order that is the input's or the output's but for one axis.

    They make long rows of tiny matrices, as in DepthToSpace, and of short runs that no lane can
    hold, such as an int64, whose pieces move as an axis of their own.
    """
    *moved, run = axes
    unit = math.gcd(run.size, 4) if run.size < DATABLOCK else run.size
    order = sorted(moved, key=lambda axis: -axis.in_stride)
    shape = (*(axis.size for axis in order), run.size // unit)
    final = (*map(order.index, moved), len(order))
    for start in (range(len(shape)), final):
        for axis in start:
            between = (*(other for other in start if other != axis), axis)
            sizes = tuple(shape[index] for index in between)
            yield [
                _axes(shape, between, unit),
                _axes(sizes, tuple(map(between.index, final)), unit),
            ]


def _passes(stages: StageList, source: Stored, axes: list[_MovedAxis]) -> list[_Transposition]:
    direct = _plan(stages, source, axes)
    if direct.cycles(stages, source) < 2 * _STAGE_CYCLES:
        return [direct]
    detours = (
        [_plan(stages, source, each) for each in way]
        for way in _detours(axes)
        if max(map(len, way)) - 1 <= _MAX_AXES
    )
    return min([direct], *detours, key=lambda way: sum(each.cycles(stages, source) for each in way))


def has_few_axes(shape: Shape, perm: Shape) -> bool:
    return len(_axes(shape, perm, 1)) - 1 <= _MAX_AXES


def fits_kernel(transpose: Transpose, step: Step, graph: Graph) -> Verdict:
    if not has_few_axes(graph.tensors[step.inputs[0]].shape, transpose.perm):
        return Refusal(f"more than {_MAX_AXES} axes")
    return fits_bytes(transpose, step, graph)


def lower(op: Transpose | ReshapedTranspose, step: Step, builder: Builder) -> Lowered:
    """Lowers a Transpose. A change of layout on either side is one more, so it may join in."""
    (name,), (output,), tensors = step.inputs, step.outputs, builder.graph.tensors
    written = builder.desc_of(name)
    plain = replace(written, layout=Layout.PLAIN, nchw=tensors[name].nchw)
    shape = op.shape if isinstance(op, ReshapedTranspose) else tensors[name].shape
    wanted = TensorDesc(Layout.PLANAR, written.dtype, tensors[output].nchw)
    if not _feeds_conv(output, builder.graph) and not _is_view(written, wanted, shape, op.perm):
        wanted = replace(wanted, layout=Layout.PLAIN)
    ways = {(plain, replace(wanted, layout=Layout.PLAIN)): (shape, op.perm)}
    if builder.options.fuse:
        for ends in product((plain, written), (replace(wanted, layout=Layout.PLAIN), wanted)):
            with suppress(Unhandled):
                ways[ends] = _between_layouts(*ends, shape, op.perm)

    def cycles(ends: tuple[TensorDesc, TensorDesc]) -> float:
        sample = builder.scratch(ends[0])

        def moving(shape: Shape, perm: Shape) -> float:
            passes = _passes(builder, sample, _axes(shape, perm, written.dtype.itemsize))
            return sum(each.cycles(builder, sample) for each in passes)

        changes = (ends[0].layout is not written.layout) + (ends[1] != wanted)
        own = moving(*ways[ends]) if len(ways[ends][0]) > 1 else 0
        return own + changes * moving((plain.size,), (0,))  # each takes as long as a copy, at least

    ends = min(ways, key=cycles) if len(ways) > 1 else next(iter(ways))
    result, tiling = builder.read(name, ends[0].layout, written.dtype), "a view"
    if len(ways[ends][0]) > 1:
        result, tiling = transposed(builder, result, *ways[ends])
    builder.bind(output, replace(result, desc=ends[1]))
    return Lowered("Transpose", tiling, exact=True)


def _feeds_conv(name: str, graph: Graph, through_formula: bool = True) -> bool:
    """Whether a tensor's readers are convs, or formulas that keep its layout for convs."""
    readers = [step for step in graph.steps if name in step.inputs]
    return bool(readers) and all(
        _feeds_conv(step.outputs[0], graph, through_formula=False)
        if through_formula and isinstance(step.op, Formula)
        else isinstance(step.op, Conv)
        for step in readers
    )


def _is_view(source: TensorDesc, result: TensorDesc, shape: Shape, perm: Shape) -> bool:
    """Whether planes already hold their transposition, as those of YOLO's distances do."""
    with suppress(Unhandled):
        stored, _ = _between_layouts(source, result, shape, perm)
        return source.layout is Layout.PLANAR and len(stored) <= 1
    return False


def _between_layouts(
    source: TensorDesc, result: TensorDesc, shape: Shape, perm: Shape
) -> tuple[Shape, Shape]:
    """The shape and the `perm` that do a transposition between tensors as they are stored."""
    if source.unused_lanes or result.unused_lanes:
        raise Unhandled("a plane is not full")
    swap = 0, 2, 1
    view = Strided.dense((source.nchw[0] * source.c1, source.pixels, source.c0)).transposed(swap)
    view = view.reshaped(shape).transposed(perm)
    view = view.reshaped((result.nchw[0] * result.c1, result.c0, result.pixels)).transposed(swap)
    if not has_few_axes(*view.as_transpose()):
        raise Unhandled("too many axes")
    return view.as_transpose()


def transposed(stages: StageList, source: Stored, shape: Shape, perm: Shape) -> tuple[Stored, str]:
    """Transposes a tensor. Returns the result, with the source's descriptor, and its tiling."""
    tilings = []
    for each in _passes(stages, source, _axes(shape, perm, source.desc.dtype.itemsize)):
        result = stages.scratch(source.desc)
        tilings.append(_launch(stages, source, result, each))
        source = result
    return source, "; then ".join(tilings)


def pick(stages: StageList, source: Stored, sizes: Shape, strides: Shape, result: Stored) -> None:
    """Fills `result` with some datablocks of `source`, which lie `strides` apart on each axis."""
    axes = _merged((*sizes, DATABLOCK), (*(DATABLOCK * each for each in strides), 1))
    _launch(stages, source, result, _plan(stages, result, axes))


def offer_joined(context: OfferContext) -> Iterator[Offer]:
    """The runs of moves that `absorb_moves` has joined."""
    for index, step, op in context.steps_of(ReshapedTranspose):
        yield Offer(index, (Assignment(step, partial(lower, op, step)),))


OFFERS = (offer_joined,)
LOWERINGS = (Lowering(Transpose, lower, fits_kernel),)
