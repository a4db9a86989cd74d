"""Copies by the kernel `gather`, which builds a tensor from a table of pieces of others."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import Array, DType
from im2cube.common.integers import round_up
from im2cube.graph.ops.gather import Run, find_runs

_SOURCES = constant("GATHER_SOURCES")  # the most that one launch reads
_SMALLEST_TILE = 2048
MOST_ENLARGED = 16  # times along a row, so that an instruction's strides hold eight such steps
# About what takes as long as a second stage: its barrier on each core, and so many of its bytes.
_PIECES_A_BARRIER, _BYTES_A_PIECE = 8, 8192


class _GatherPiece(NamedTuple):
    """Rows of bytes to copy from one source: a `PieceTiling` of `gather.asc`."""

    start: int
    pitch: int
    to: int
    source: int
    rows: int
    length: int

    def cut(self, tile: int, result_pitch: int) -> Iterator["_GatherPiece"]:
        """Cuts this piece into smaller ones that each fit a tile."""
        length = even_tile(self.length, tile, DATABLOCK)
        rows = even_tile(self.rows, tile // length)
        for row, at in product(range(0, self.rows, rows), range(0, self.length, length)):
            yield _GatherPiece(
                self.start + row * self.pitch + at,
                self.pitch,
                self.to + row * result_pitch + at,
                self.source,
                min(rows, self.rows - row),
                min(length, self.length - at),
            )


class _Factors(NamedTuple):
    """How `gather.asc` enlarges its pieces."""

    across: int = 1
    copies: int = 1
    down: int = 1
    row_bytes: int = 0


_SAME_SIZE = _Factors()


def gather(
    stages: StageList,
    sources: Sequence[Stored],
    indices: Array,
    outer: int,
    result: Stored,
    fill: float = 0,
) -> Stored:
    """Copies positions of the sources, laid end to end, into `result`.

    result[:, j] is [:, indices[j]] of the sources, or `fill` where that index is -1. Every tensor's
    bytes are seen as [outer][positions][inner], and `result` sets the inner size. What already lies
    in its place is not copied.
    """
    inner = result.desc.nbytes // outer // len(indices)
    tile = _tile(stages, result)

    def pitch(tensor: Stored) -> int:
        return tensor.image_pitch if tensor.whole_planes else tensor.desc.nbytes // outer

    def is_in_place(run: Run) -> bool:
        if run.source < 0 or (source := sources[run.source]).buffer is not result.buffer:
            return False
        return source.offset + run.start * inner == result.offset + run.to * inner

    tables: dict[int, list[_GatherPiece]] = {}
    for run in find_runs(indices, [each.desc.nbytes // outer // inner for each in sources]):
        if not is_in_place(run):
            step = 0 if run.source < 0 else pitch(sources[run.source])
            source = _SOURCES if run.source < 0 else run.source % _SOURCES
            whole = _GatherPiece(
                run.start * inner, step, run.to * inner, source, outer, run.length * inner
            )
            table = tables.setdefault(max(run.source, 0) // _SOURCES, [])
            table += whole.cut(tile, pitch(result))
    for group, table in tables.items():
        some = sources[group * _SOURCES : (group + 1) * _SOURCES]
        _launch(stages, some, table, result, pitch(result), fill)
    return result


def has_few_rectangles(stages: StageList, source: Stored, rows: Array, columns: Array) -> bool:
    """Whether `gather_rectangles` is quicker than a stage for each axis, as it is for a Pad."""
    batch, _, height, width = source.desc.nchw
    each = len(find_runs(rows, [height])) * len(find_runs(columns, [width]))
    most = _PIECES_A_BARRIER * stages.chip.vector_cores + source.desc.nbytes // _BYTES_A_PIECE
    return batch * source.desc.c1 * each <= most


def gather_rectangles(
    stages: StageList, source: Stored, rows: Array, columns: Array, result: Stored, fill: float
) -> None:
    """Gathers rows and columns in one stage. A run of each makes a rectangle in every plane."""
    batch, _, height, width = source.desc.nchw
    planes, tile = batch * source.desc.c1, _tile(stages, result)
    pixel = source.desc.nbytes // (planes * height * width)
    table: list[_GatherPiece] = []
    for down, across in product(find_runs(rows, [height]), find_runs(columns, [width])):
        for plane in range(planes):
            whole = _GatherPiece(
                ((plane * height + down.start) * width + across.start) * pixel,
                width * pixel,
                ((plane * len(rows) + down.to) * len(columns) + across.to) * pixel,
                _SOURCES if min(down.source, across.source) < 0 else 0,
                down.length,
                across.length * pixel,
            )
            table += whole.cut(tile, len(columns) * pixel)
    _launch(stages, [source], table, result, len(columns) * pixel, fill)


def enlarge(stages: StageList, source: Stored, result: Stored, fill: float | None = None) -> None:
    """Repeats each pixel of a planar tensor, to fill a result of a multiple of its size.

    With a `fill`, each pixel is instead the corner of a rectangle of that value.
    """
    batch, _, height, width = source.desc.nchw
    down, across = result.desc.nchw[2] // height, result.desc.nchw[3] // width
    length, repeats = width * DATABLOCK, fill is None
    pitch, row = down * across * length, across * length
    wanted = stream_tile(stages, result.desc.nbytes // (down if repeats else 1), 2)
    whole = _GatherPiece(0, length, 0, 0, source.desc.c1 * height, length)
    table = [
        piece._replace(
            start=image * source.image_pitch + piece.start,
            to=image * result.image_pitch + piece.to * across + below * row,
            source=_SOURCES if below else 0,
        )
        for image, below in product(range(batch), range(1 if repeats else down))
        for piece in whole.cut(max(wanted, _SMALLEST_TILE) // across, down * length)
    ]
    factors = _Factors(across, across, down, row) if repeats else _Factors(across)
    _launch(stages, [source], table, result, pitch, fill or 0, factors)


def _tile(stages: StageList, result: Stored) -> int:
    return round_up(
        max(stream_tile(stages, result.desc.nbytes, 2) - DATABLOCK, _SMALLEST_TILE), DATABLOCK
    )


def _launch(
    stages: StageList,
    sources: Sequence[Stored],
    table: Sequence[_GatherPiece],
    result: Stored,
    pitch: int,
    fill: float,
    factors: _Factors = _SAME_SIZE,
) -> None:
    stages.launch_tiles(
        "gather",
        len(table),
        sources=sources,
        output=result,
        outputPitch=pitch,
        pieces=stages.table("PieceTiling", table),
        pieceCount=len(table),
        fill=_four_bytes(fill, result.desc.dtype),
        across=factors.across,
        copies=factors.copies,
        down=factors.down,
        rowBytes=factors.row_bytes,
        tileBytes=factors.across
        * max(each.rows * round_up(each.length, DATABLOCK) for each in table),
    )


def contiguous(stages: StageList, source: Stored) -> Stored:
    """A contiguous copy of a batch that lies in some planes of a wider tensor."""
    desc = source.desc
    result = gather(stages, [source], np.arange(desc.c1), desc.nchw[0], stages.scratch(desc))
    if source in stages.lanes:
        stages.lanes[result] = stages.lanes[source]
    return result


def gather_pixels(
    stages: StageList, source: Stored, rows: Array, columns: Array, fill: float = 0
) -> Stored:
    """Gathers rows and columns. Columns move in short runs, so they go when rows are fewest."""
    height = source.desc.nchw[2]
    for axis, indices in [(2, rows), (3, columns)][:: 1 if len(rows) < height else -1]:
        desc = source.desc
        if not np.array_equal(indices, np.arange(desc.nchw[axis])):
            outer = desc.nchw[0] * desc.c1 * (desc.nchw[2] if axis == 3 else 1)
            source = gather(
                stages,
                [source],
                indices,
                outer,
                stages.scratch(desc.resized(axis, len(indices))),
                fill,
            )
    return source


def _four_bytes(value: float, dtype: DType) -> int:
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        return int(np.full(4, value).astype(dtype).view(np.uint32)[0])
