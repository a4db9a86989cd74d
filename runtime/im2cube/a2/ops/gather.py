"""Indexing along one axis: Concat, Split, Slice, Pad and shuffle on channels, among others."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant, headers
from im2cube.a2.target.layouts import Layout, TensorDesc, c0_of
from im2cube.a2.target.sizes import BLOCK
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import Array, DType
from im2cube.common.integers import round_up
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.gather import GatherChannels
from im2cube.graph.steps import Graph, Step

_SOURCES = constant("GATHER_SOURCES")  # the most that one launch reads
_SMALLEST_TILE = 2048


def gather(
    stages: StageList,
    sources: Sequence[Stored],
    indices: Array,
    outer: int,
    desc: TensorDesc,
    fill: float = 0,
) -> Stored:
    """out[:, j] is [:, indices[j]] of the sources laid end to end, or `fill` where that is -1.

    Every tensor's bytes are seen as [outer][positions][inner], and `desc` sets the inner size.
    """
    result = stages.scratch(desc)
    inner = desc.nbytes // outer // len(indices)
    pitches = [source.desc.nbytes // outer for source in sources]
    starts = np.cumsum([0, *pitches]) // inner
    owners = np.where(indices < 0, -1, np.searchsorted(starts, indices, side="right") - 1)
    continues = (np.diff(owners) == 0) & ((np.diff(indices) == 1) | (indices[1:] < 0))
    edges = [0, *np.flatnonzero(~continues) + 1, len(indices)]
    tile = round_up(max(stream_tile(stages, desc.nbytes, 2) - BLOCK, _SMALLEST_TILE), BLOCK)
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
        stages.launch_tiles(
            "gather",
            len(table),
            sources=sources[group * _SOURCES : (group + 1) * _SOURCES],
            output=result,
            outputPitch=pitch,
            pieces=stages.constant(np.array(table, np.dtype(headers().struct("PieceTiling")))),
            pieceCount=len(table),
            fill=_four_bytes(fill, desc.dtype),
            tileBytes=tile,
        )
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
                stages, [source], indices, outer, desc.resized(axis, len(indices)), fill
            )
    return source


def _four_bytes(value: float, dtype: DType) -> int:
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        return int(np.full(4, value).astype(dtype).view(np.uint32)[0])


def has_fixed_size_type(_: GatherChannels, step: Step, graph: Graph) -> bool:
    return not graph.tensors[step.outputs[0]].dtype.hasobject


def lower(op: GatherChannels, step: Step, builder: Builder) -> Lowered:
    descs = [builder.desc_of(name) for name in step.inputs]
    is_exact = len({desc.dtype for desc in descs}) == 1
    dtype = descs[0].dtype if is_exact else step.types.output
    layout, wanted = Layout.PLAIN, op.indices
    if builder.cheapest_layout(*step.inputs) is Layout.BLOCKED:
        channels = [desc.nchw[1] for desc in descs]
        planes = tuple(_planes(each, channels, c0_of(dtype)) for each in wanted)
        if all(each.size for each in planes):
            layout, wanted = Layout.BLOCKED, planes
    sources = [builder.read(name, layout, dtype) for name in step.inputs]
    for name, indices in zip(step.outputs, wanted, strict=True):
        desc = TensorDesc(layout, dtype, builder.graph.tensors[name].nchw)
        builder.bind(name, gather(builder, sources, indices, desc.nchw[0], desc))
    tiling = "whole planes" if layout is Layout.BLOCKED else "by channel"
    return Lowered(builder.graph.onnx_name(step), tiling, exact=is_exact)


def _planes(indices: Array, channels: list[int], c0: int) -> Array:
    """Channel indices as plane indices of blocked tensors. Empty unless they take whole planes."""
    starts = np.cumsum([0, *(round_up(count, c0) for count in channels)])
    places = np.concatenate(
        [start + np.arange(n) for start, n in zip(starts, channels, strict=False)]
    )
    gathered = np.where(indices < 0, -1, places[indices])
    planes: Array = gathered[::c0] // c0
    position = np.arange(len(indices))
    whole = np.maximum(planes[position // c0] * c0 + position % c0, -1)
    return planes if np.array_equal(gathered, whole) else planes[:0]


LOWERINGS = (Lowering(GatherChannels, lower, has_fixed_size_type),)
