"""Concat, Split, Slice, Pad and their kin: an axis at a time, in the layout of the inputs."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.stages import Lanes, StageList, Stored
from im2cube.a2.target.abi import constant, headers
from im2cube.a2.target.layouts import Layout, TensorDesc, c0_of
from im2cube.a2.target.sizes import BLOCK
from im2cube.a2.tiling.streaming import even_tile, stream_tile
from im2cube.common.arrays import PRECISION_NAMES, Array, DType
from im2cube.common.integers import round_up
from im2cube.execution.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.graph.indexing import with_size
from im2cube.graph.ops.gather import Gather
from im2cube.graph.steps import Graph, Step
from im2cube.graph.tensors import Tensor

_SOURCES = constant("GATHER_SOURCES")  # the most that one launch reads
_SMALLEST_TILE = 2048
_MOST_RUNS = 65_536  # on one axis: each is a row of a table, and a copy of its own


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


def gather_pixels(stages: StageList, source: Stored, rows: Array, columns: Array) -> Stored:
    """Gathers rows and columns. Columns move in short runs, so they go when rows are fewest."""
    height = source.desc.nchw[2]
    for axis, indices in [(2, rows), (3, columns)][:: 1 if len(rows) < height else -1]:
        desc = source.desc
        if not np.array_equal(indices, np.arange(desc.nchw[axis])):
            outer = desc.nchw[0] * desc.c1 * (desc.nchw[2] if axis == 3 else 1)
            source = gather(stages, [source], indices, outer, desc.resized(axis, len(indices)))
    return source


def _four_bytes(value: float, dtype: DType) -> int:
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        return int(np.full(4, value).astype(dtype).view(np.uint32)[0])


def accepts(op: Gather, step: Step, graph: Graph) -> Verdict:
    dtype = graph.tensors[step.outputs[0]].dtype
    if dtype.itemsize > 4 and op.fills and op.fill != 0:
        return Refusal("a 64-bit value other than 0")
    runs = max(map(_count_runs, (*op.indices, *op.others.values())))
    return runs <= _MOST_RUNS or Refusal(f"more than {_MOST_RUNS:,} separate runs on an axis")


def _count_runs(indices: Array) -> int:
    return 1 + int(np.count_nonzero((np.diff(indices) != 1) & (indices[1:] >= 0)))


def lower(op: Gather, step: Step, builder: Builder) -> Lowered:
    tensors = builder.graph.tensors
    dtype, is_exact = _common_type(op, step, builder)
    layout, wanted = _layout(op, step, builder, dtype)
    inputs = [builder.read(name, layout, dtype) for name in step.inputs]
    for output, (name, by_axis) in enumerate(zip(step.outputs, wanted, strict=True)):
        sources, shape = inputs, tensors[step.inputs[0]].shape
        for axis, indices in by_axis.items():
            shape = with_size(shape, axis, tensors[name].shape[axis])
            desc = TensorDesc(layout, dtype, Tensor(shape, dtype).nchw)
            outer = math.prod((shape[0], desc.c1, *shape[2:])[:axis])
            sources = [gather(builder, sources, indices, outer, desc, op.fill)]
        builder.bind(name, sources[0])
        if known := _unused_lanes(op, output, inputs, builder):
            builder.lanes[sources[0]] = known
    tiling = "whole planes" if layout is Layout.BLOCKED else "by channel"
    return Lowered(builder.graph.onnx_name(step), tiling if op.axis == 1 else "", exact=is_exact)


def _layout(
    op: Gather, step: Step, builder: Builder, dtype: DType
) -> tuple[Layout, list[dict[int, Array]]]:
    """With each output's indices by axis. In the blocked layout, those of axis 1 are planes."""
    shapes = [builder.graph.tensors[name].shape for name in step.inputs]
    wanted = [op.by_axis(output) for output in range(len(step.outputs))]
    layout = builder.cheapest_layout(*step.inputs) if len(shapes[0]) > 1 else Layout.PLAIN
    # Columns picked one by one are worth a change of layout, after which a block moves at a time.
    is_image = len(shapes[0]) == 4 and shapes[0][1] > 1 and dtype in PRECISION_NAMES
    if is_image and _count_runs(wanted[0].get(3, np.arange(1))) * 2 >= max(shapes[0][3], BLOCK):
        layout = Layout.BLOCKED
    if layout is Layout.PLAIN or 1 not in wanted[0]:
        return layout, wanted
    channels = [shape[1] for shape in shapes]
    by_plane = [{**each, 1: _planes(each[1], channels, c0_of(dtype))} for each in wanted]
    return (layout, by_plane) if all(each[1].size for each in by_plane) else (Layout.PLAIN, wanted)


def _unused_lanes(op: Gather, output: int, inputs: list[Stored], builder: Builder) -> Lanes | None:
    """What those of an output hold, if that follows from the inputs'."""
    if (channels := op.by_axis(output).get(1)) is not None:
        ends = np.cumsum([each.desc.nchw[1] for each in inputs])
        inputs = [each for each, end in zip(inputs, ends, strict=True) if end == channels[-1] + 1]
    known = {builder.lanes.get(each) for each in inputs}
    return known.pop() if len(known) == 1 and (op.fill == 0 or known != {"zeros"}) else None


def _common_type(op: Gather, step: Step, builder: Builder) -> tuple[DType, bool]:
    """The type that the inputs are stored in, if they agree and it holds all that is added."""
    constants = builder.graph.constants
    dtypes = {builder.desc_of(name).dtype for name in step.inputs if name not in constants}
    added = [constants[name] for name in step.inputs if name in constants]
    added.append(np.array(op.fill).astype(builder.graph.tensors[step.inputs[0]].dtype))
    dtype, *others = dtypes
    with np.errstate(over="ignore"):
        holds = all(x.astype(dtype).astype(x.dtype).tobytes() == x.tobytes() for x in added)
    return (dtype, True) if holds and not others else (step.types.output, False)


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


LOWERINGS = (Lowering(Gather, lower, accepts),)
