"""Indexing along one axis, by the kernel `pick`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import tiling_struct
from im2cube.a2.target.layouts import Form
from im2cube.a2.target.sizes import BLOCK
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import Array, DType
from im2cube.common.integers import round_up

_SOURCES = 8  # that one launch reads; as a piece's source, this number stands for the fill value
_SMALLEST_TILE = 2048


def pick(
    stages: StageList,
    sources: Sequence[Stored],
    indices: Array,
    outer: int,
    form: Form,
    fill: float = 0,
) -> Stored:
    """out[:, j] is [:, indices[j]] of the sources laid end to end, or `fill` where that is -1.

    Every tensor's bytes are seen as [outer][positions][inner], and `form` sets the inner size.
    """
    result = stages.scratch(form)
    inner = form.nbytes // outer // len(indices)
    pitches = [source.form.nbytes // outer for source in sources]
    starts = np.cumsum([0, *pitches]) // inner
    owners = np.where(indices < 0, -1, np.searchsorted(starts, indices, side="right") - 1)
    continues = (np.diff(owners) == 0) & ((np.diff(indices) == 1) | (indices[1:] < 0))
    edges = [0, *np.flatnonzero(~continues) + 1, len(indices)]
    tile = round_up(max(stream_tile(stages, form.nbytes, 2) - BLOCK, _SMALLEST_TILE), BLOCK)
    pitch = len(indices) * inner

    def pieces(first: int, end: int) -> Iterator[tuple[int, ...]]:
        owner, size = owners[first], (end - first) * inner
        start, step = (
            (0, 0) if owner < 0 else ((indices[first] - starts[owner]) * inner, pitches[owner])
        )
        length = even_tile(size, tile, BLOCK)
        rows = even_tile(outer, tile // length)
        for row in range(0, outer, rows):
            for at in range(0, size, length):
                yield (
                    start + row * step + at,
                    step,
                    first * inner + row * pitch + at,
                    _SOURCES if owner < 0 else owner % _SOURCES,
                    min(rows, outer - row),
                    min(length, size - at),
                )

    tables: dict[int, list[tuple[int, ...]]] = {}
    for first, end in pairwise(edges):
        tables.setdefault(max(owners[first], 0) // _SOURCES, []).extend(pieces(first, end))
    for group, table in tables.items():
        cores = min(len(table), stages.chip.vector_cores)
        stages.launch(
            "pick",
            cores,
            sources=sources[group * _SOURCES : (group + 1) * _SOURCES],
            output=result,
            outputPitch=pitch,
            pieces=stages.constant(np.array(table, np.dtype(tiling_struct("PieceTiling")))),
            pieceCount=len(table),
            fill=_four_bytes(fill, form.dtype),
            tileBytes=tile,
            cores=cores,
            buffers=stages.options.buffers,
        )
    return result


def pick_pixels(
    stages: StageList, source: Stored, rows: Array, columns: Array, fill: float = 0
) -> Stored:
    """Rows and columns of every plane. Columns move in short runs, so they go where fewest."""
    height = source.form.nchw[2]
    for axis, indices in [(2, rows), (3, columns)][:: 1 if len(rows) < height else -1]:
        form = source.form
        if not np.array_equal(indices, np.arange(form.nchw[axis])):
            outer = form.nchw[0] * form.c1 * (form.nchw[2] if axis == 3 else 1)
            source = pick(stages, [source], indices, outer, form.resized(axis, len(indices)), fill)
    return source


def _four_bytes(value: float, dtype: DType) -> int:
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        return int(np.full(4, value).astype(dtype).view(np.uint32)[0])
