"""Copies by the kernel `gather`, which builds a tensor from a table of pieces of others."""

from collections.abc import Iterator, Sequence

import numpy as np

from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant, headers
from im2cube.a2.target.sizes import BLOCK
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import Array, DType
from im2cube.common.integers import round_up
from im2cube.graph.ops.gather import Run, find_runs

_SOURCES = constant("GATHER_SOURCES")  # the most that one launch reads
_SMALLEST_TILE = 2048


def gather(
    stages: StageList,
    sources: Sequence[Stored],
    indices: Array,
    outer: int,
    result: Stored,
    fill: float = 0,
) -> Stored:
    """result[:, j] is [:, indices[j]] of the sources laid end to end, or `fill` where that is -1.

    Every tensor's bytes are seen as [outer][positions][inner], and `result` sets the inner size.
    What already lies in its place is not copied.
    """
    inner = result.desc.nbytes // outer // len(indices)
    tile = round_up(max(stream_tile(stages, result.desc.nbytes, 2) - BLOCK, _SMALLEST_TILE), BLOCK)

    def pitch(tensor: Stored) -> int:
        return tensor.image_pitch if tensor.whole_planes else tensor.desc.nbytes // outer

    def is_in_place(run: Run) -> bool:
        if run.source < 0 or (source := sources[run.source]).buffer is not result.buffer:
            return False
        return source.offset + run.start * inner == result.offset + run.to * inner

    def pieces(run: Run) -> Iterator[tuple[int, ...]]:
        size, step = run.length * inner, 0 if run.source < 0 else pitch(sources[run.source])
        length = even_tile(size, tile, BLOCK)
        rows = even_tile(outer, tile // length)
        for row in range(0, outer, rows):
            for at in range(0, size, length):
                yield (
                    run.start * inner + row * step + at,
                    step,
                    run.to * inner + row * pitch(result) + at,
                    _SOURCES if run.source < 0 else run.source % _SOURCES,
                    min(rows, outer - row),
                    min(length, size - at),
                )

    tables: dict[int, list[tuple[int, ...]]] = {}
    for run in find_runs(indices, [each.desc.nbytes // outer // inner for each in sources]):
        if not is_in_place(run):
            tables.setdefault(max(run.source, 0) // _SOURCES, []).extend(pieces(run))
    for group, table in tables.items():
        stages.launch_tiles(
            "gather",
            len(table),
            sources=sources[group * _SOURCES : (group + 1) * _SOURCES],
            output=result,
            outputPitch=pitch(result),
            pieces=stages.constant(np.array(table, np.dtype(headers().struct("PieceTiling")))),
            pieceCount=len(table),
            fill=_four_bytes(fill, result.desc.dtype),
            tileBytes=tile,
        )
    return result


def contiguous(stages: StageList, source: Stored) -> Stored:
    """A copy of a batch that lies in some planes of a wider tensor."""
    desc = source.desc
    result = gather(stages, [source], np.arange(desc.c1), desc.nchw[0], stages.scratch(desc))
    if source in stages.lanes:
        stages.lanes[result] = stages.lanes[source]
    return result


def gather_pixels(stages: StageList, source: Stored, rows: Array, columns: Array) -> Stored:
    """Gathers rows and columns. Columns move in short runs, so they go when rows are fewest."""
    height = source.desc.nchw[2]
    for axis, indices in [(2, rows), (3, columns)][:: 1 if len(rows) < height else -1]:
        desc = source.desc
        if not np.array_equal(indices, np.arange(desc.nchw[axis])):
            outer = desc.nchw[0] * desc.c1 * (desc.nchw[2] if axis == 3 else 1)
            source = gather(
                stages, [source], indices, outer, stages.scratch(desc.resized(axis, len(indices)))
            )
    return source


def _four_bytes(value: float, dtype: DType) -> int:
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        return int(np.full(4, value).astype(dtype).view(np.uint32)[0])
