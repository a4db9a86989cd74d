"""Transpose: reduced to the fewest axes, then run as a batch of matrix transposes."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import BLOCK, KIB
from im2cube.a2.tiling.block_transpose import grain, row_pitch
from im2cube.a2.tiling.search import cross, cuts
from im2cube.a2.tiling.streaming import even_tile, fits_bytes, largest_tile, stream_tile
from im2cube.a2.tiling.traffic import Bursts, stream_cycles
from im2cube.common.arrays import Shape
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.steps import Graph, Step

_MAX_AXES = constant("TRANSPOSE_OUTER_AXES") + 1  # that move: the outer axes, and the rows
_SMALLEST_TILE = 4 * KIB


class _Axis(NamedTuple):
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
    in_pitch: int  # blocks
    out_pitch: int
    nbytes: int


def _axes(shape: Shape, perm: Shape, itemsize: int) -> list[_Axis]:
    """The axes in the output's order, neighbours merged. The last is bytes that stay together."""
    shape, perm = (*shape, itemsize), (*perm, len(perm))
    axes = [_Axis(1, 1, 1)]
    for index in reversed(perm):
        size, stride, last = shape[index], math.prod(shape[index + 1 :]), axes[-1]
        if stride == last.size * last.in_stride:
            axes[-1] = last._replace(size=last.size * size)
        elif size > 1:
            axes.append(_Axis(size, stride, last.size * last.out_stride))
    return axes[::-1]


def _wanted(stages: StageList, source: Stored, queued: int, working: int = 0) -> int:
    return max(stream_tile(stages, source.desc.nbytes, queued, working), _SMALLEST_TILE)


def _runs(stages: StageList, source: Stored, rows: int, length: int) -> _Tile:
    wanted = _wanted(stages, source, 2)
    columns = even_tile(length, wanted, BLOCK)
    tile_rows = even_tile(rows, wanted // columns)
    return _Tile("runs", tile_rows, columns, columns // BLOCK, 0, tile_rows * columns)


def _squares(stages: StageList, source: Stored, rows: _Axis, columns: _Axis, unit: int) -> _Tile:
    heights, widths = cross(*(zip(cuts(axis.size, grain(unit))) for axis in (rows, columns)))
    in_pitch, out_pitch = row_pitch(widths, unit), row_pitch(heights, unit)
    nbytes = np.maximum(heights * in_pitch, widths * out_pitch) * BLOCK
    matrices = source.desc.nbytes // (rows.size * columns.size * unit)
    tiles = matrices * np.ceil(rows.size / heights) * np.ceil(columns.size / widths)
    height, width = np.minimum(heights, rows.size), np.minimum(widths, columns.size)
    load = Bursts.of_rows(height, width * unit, rows.in_stride)
    store = Bursts.of_rows(width, height * unit, columns.out_stride)
    cycles = stream_cycles(stages, tiles, load, nbytes / 256, store, source.desc.nbytes)
    best = np.argmin(np.where(nbytes <= largest_tile(stages, 2), cycles, np.inf))
    fields = heights, widths, in_pitch, out_pitch, nbytes
    return _Tile("squares", *(int(field[best]) for field in fields))


def _narrow(stages: StageList, source: Stored, few: int, many: int, unit: int) -> tuple[int, int]:
    """A tile's length, which gives each lane an odd number of grains, and its pitch in blocks."""
    step = BLOCK // unit * grain(unit)
    most = max(_wanted(stages, source, 2, 1) // (few * unit * step) - 1, 0) | 1
    length = min(even_tile(many, most * step, step) // step | 1, most) * step
    return length, length * unit // BLOCK


def _matrices(stages: StageList, source: Stored, rows: _Axis, columns: _Axis, unit: int) -> _Tile:
    lanes = BLOCK // unit
    if columns.size < lanes < rows.size and rows.in_stride == columns.size * unit:
        length, pitch = _narrow(stages, source, columns.size, rows.size, unit)
        nbytes = columns.size * pitch * BLOCK
        return _Tile("few_columns", length, columns.size, 0, pitch, nbytes)
    if rows.size < lanes < columns.size and columns.out_stride == rows.size * unit:
        length, pitch = _narrow(stages, source, rows.size, columns.size, unit)
        return _Tile("few_rows", rows.size, length, pitch, 0, rows.size * pitch * BLOCK)
    return _squares(stages, source, rows, columns, unit)


def _launch(stages: StageList, source: Stored, result: Stored, axes: list[_Axis]) -> str:
    *outer, run = axes
    unit = run.size
    if unit in (1, 2, 4) and outer:
        rows = outer.pop()
        columns = min(outer, key=lambda axis: axis.in_stride)
        outer.remove(columns)
        tile = _matrices(stages, source, rows, columns, unit)
    else:
        unit, columns = 1, run
        rows = max(reversed(outer), key=lambda axis: min(axis.size, 16), default=_Axis(1, 0, 0))
        outer = [axis for axis in outer if axis != rows]
        tile = _runs(stages, source, rows.size, columns.size)
    tiles = ceil_div(rows.size, tile.rows) * ceil_div(columns.size, tile.columns)
    tiles *= math.prod(axis.size for axis in outer)
    cores = stages.launch_tiles(
        "transpose",
        tiles,
        input=source,
        output=result,
        method=tile.method,
        unit=unit,
        outerAxes=len(outer),
        outer=[axis.fields() for axis in reversed(outer)],
        rows=rows.fields(),
        columns=columns.fields(),
        tileRows=tile.rows,
        tileColumns=tile.columns,
        inPitch=tile.in_pitch,
        outPitch=tile.out_pitch,
        tileBytes=tile.nbytes,
        tiles=tiles,
    )
    method = tile.method.replace("_", " ")
    return f"{method}, {tile.rows}×{tile.columns}, {counted(cores, 'core')}"


def _passes(axes: list[_Axis]) -> list[list[_Axis]]:
    """The axes of each launch. A short run that no lane can hold, such as an int64, takes two.

    In one it would be a burst of its own. So its pieces first move with the input's last axis,
    and are then interleaved again.
    """
    *moved, run = axes
    unit = math.gcd(run.size, 4)
    if unit == run.size or run.size >= BLOCK or not moved or moved[-1].size <= BLOCK // unit:
        return [axes]
    order = sorted(moved, key=lambda axis: -axis.in_stride)
    shape = (*(axis.size for axis in order), run.size // unit)
    final = (*map(order.index, moved), len(order))
    last = (len(order) - 1, len(order), final[-2])
    first = (*(index for index in final if index not in last), *last)
    between = tuple(shape[index] for index in first)
    return [_axes(shape, first, unit), _axes(between, tuple(map(first.index, final)), unit)]


def fits_kernel(transpose: Transpose, step: Step, graph: Graph) -> Verdict:
    tensor = graph.tensors[step.inputs[0]]
    axes = _axes(tensor.shape, transpose.perm, tensor.dtype.itemsize)
    if len(axes) - 1 > _MAX_AXES:
        return Refusal(f"more than {_MAX_AXES} axes")
    return fits_bytes(transpose, step, graph)


def lower(transpose: Transpose, step: Step, builder: Builder) -> Lowered:
    dtype = builder.desc_of(step.inputs[0]).dtype
    source = builder.read(step.inputs[0], Layout.PLAIN, dtype)
    shape = builder.graph.tensors[step.inputs[0]].shape
    result, tiling = transposed(builder, source, shape, transpose.perm)
    desc = replace(result.desc, nchw=builder.graph.tensors[step.outputs[0]].nchw)
    builder.bind(step.outputs[0], replace(result, desc=desc))
    return Lowered("Transpose", tiling, exact=True)


def transposed(stages: StageList, source: Stored, shape: Shape, perm: Shape) -> tuple[Stored, str]:
    """The result, which still has the source's descriptor, and its tiling."""
    tilings = []
    for each in _passes(_axes(shape, perm, source.desc.dtype.itemsize)):
        result = stages.scratch(source.desc)
        tilings.append(_launch(stages, source, result, each))
        source = result
    return source, "; then ".join(tilings)


LOWERINGS = (Lowering(Transpose, lower, fits_kernel),)
