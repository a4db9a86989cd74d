"""Concat, Split, Slice, Pad and their kin: an axis at a time, in the layout of the inputs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, repeat

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.moves.pieces import (
    MOST_ENLARGED,
    contiguous,
    enlarge,
    gather,
    gather_rectangles,
    has_few_rectangles,
)
from im2cube.a2.moves.shuffle import can_shuffle, shuffle
from im2cube.a2.offers import Assignment, Offer, OfferContext
from im2cube.a2.ops.formula.launcher import requantize
from im2cube.a2.stages import Lanes, Stored
from im2cube.a2.target.layouts import Layout, TensorDesc, as_int8, c0_of, shift
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.common.arrays import INT8, PRECISION_NAMES, Array, DType
from im2cube.common.integers import round_up
from im2cube.graph import Graph, Step
from im2cube.graph.ops.gather import Gather, find_runs
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.model import Tensor
from im2cube.model.indexing import with_size

_MOST_RUNS = 65_536  # on one axis: each is a row of a table, and a copy of its own


def accepts(op: Gather, step: Step, graph: Graph) -> Verdict:
    if step.is_quantized and len({as_int8(graph.tensors[name]) for name in step.outputs}) > 1:
        return Refusal("outputs with different scales")
    dtype = graph.tensors[step.outputs[0]].dtype
    if dtype.itemsize > 4 and op.fills and op.fill != 0:
        return Refusal("a 64-bit value other than 0")
    runs = max(map(_count_runs, (*op.indices, *op.others.values())))
    return runs <= _MOST_RUNS or Refusal(f"more than {_MOST_RUNS:,} separate runs on an axis")


def _count_runs(indices: Array) -> int:
    return 1 + int(np.count_nonzero((np.diff(indices) != 1) & (indices[1:] >= 0)))


def offer_gathers(context: OfferContext) -> Iterator[Offer]:
    """A gather of channels, or one that enlarges, can use some planes of a wider tensor."""
    for index, step, op in context.steps_of(Gather):
        takes_pitch = op.is_on_channels or _enlarges(op, step, context.graph)
        offer = Offer(index, (Assignment(step, takes_image_pitch=takes_pitch),))
        is_view = context.options.fuse and _may_be_in_place(op, step, context.graph)
        yield replace(offer, launches=False, keeps=("images", "pixels")) if is_view else offer


def _may_be_in_place(op: Gather, step: Step, graph: Graph) -> bool:
    """Whether a gather joins or splits whole planes, which then seldom have to move."""
    if not op.is_on_channels or step.is_quantized or op.fills:
        return False
    sizes, c0 = [graph.tensors[name].shape[1] for name in step.inputs], c0_of(step.types.output)
    runs = (run for indices in op.indices for run in find_runs(indices, sizes))
    return all(run.start % c0 == run.to % c0 == 0 for run in runs)


def _enlarges(op: Gather, step: Step, graph: Graph) -> bool:
    """Whether a gather only repeats each pixel of an image, as a nearest Resize may."""
    if len(step.inputs + step.outputs) > 2 or not {*op.by_axis()} <= {2, 3}:
        return False
    old, new = (graph.tensors[name].shape for name in step.inputs + step.outputs)
    if len(old) != 4 or new[3] > MOST_ENLARGED * old[3]:
        return False
    return all(
        np.array_equal(indices, np.arange(old[axis]).repeat(new[axis] // old[axis]))
        for axis, indices in op.by_axis().items()
    )


def _joins_planes(op: Gather, step: Step, builder: Builder) -> bool:
    """Whether a gather is a float Concat of channels, of which some are planar."""
    sizes = {name: builder.desc_of(name).nchw[1] for name in step.inputs}
    return (
        builder.options.fuse
        and op.is_on_channels
        and not step.is_quantized
        and len(sizes) == len(step.inputs) > len(step.outputs) == 1
        and np.array_equal(op.indices[0], np.arange(sum(sizes.values())))
        and any(builder.desc_of(name).layout is Layout.PLANAR for name in step.inputs)
    )


def lower(op: Gather, step: Step, builder: Builder) -> Lowered:
    dtype, is_exact = _common_type(op, step, builder)
    layout, wanted = _layout(op, step, builder, dtype)
    operator = op.title_of(step, builder.graph)
    leaves_planes = (
        layout is Layout.PLAIN and builder.cheapest_layout(*step.inputs) is Layout.PLANAR
    )
    is_wanted_plain = {*step.outputs} <= {*builder.graph.outputs}
    if leaves_planes and not is_wanted_plain and can_shuffle(op, step, dtype):
        inputs = [builder.read(name, Layout.PLANAR, dtype) for name in step.inputs]
        results = [builder.write(name, Layout.PLANAR, dtype) for name in step.outputs]
        shuffle(builder, inputs, results, op.indices)
        return Lowered(operator, "by lane", exact=is_exact)
    if layout is Layout.PLAIN and _joins_planes(op, step, builder):
        result = builder.write(step.outputs[0], layout, dtype)
        firsts = accumulate((builder.desc_of(name).nchw[1] for name in step.inputs), initial=0)
        inputs = list(map(builder.read_into, step.inputs, repeat(result), firsts))
        gather(builder, inputs, op.indices[0], result.desc.nchw[0], result)
        return Lowered(operator, "by channel" if builder.stages else "in place", exact=is_exact)
    inputs = [_read(name, layout, dtype, step, builder) for name in step.inputs]
    for output, (name, by_axis) in enumerate(zip(step.outputs, wanted, strict=True)):
        result = _output(builder, step, inputs, name, by_axis, _fill(op, step, builder, dtype))
        if known := _unused_lanes(op, output, inputs, builder):
            builder.lanes[result] = known
    tiling = "whole planes" if layout is Layout.PLANAR else "by channel"
    tiling = "in place" if not builder.stages else tiling if op.axis == 1 else ""
    return Lowered(operator, tiling, exact=is_exact)


def _output(
    builder: Builder,
    step: Step,
    sources: list[Stored],
    name: str,
    by_axis: dict[int, Array],
    fill: float,
) -> Stored:
    tensors, layout, dtype = builder.graph.tensors, sources[0].desc.layout, sources[0].desc.dtype
    shape = tensors[step.inputs[0]].shape
    assert isinstance(step.op, Gather)
    if layout is Layout.PLANAR and _enlarges(step.op, step, builder.graph):
        enlarge(builder, sources[0], result := builder.write(name, layout, dtype))
        return result
    is_of_pixels = len(sources) == 1 and len(shape) == 4 and {*by_axis} == {2, 3}
    if is_of_pixels and has_few_rectangles(builder, sources[0], by_axis[2], by_axis[3]):
        result = builder.write(name, layout, dtype)
        gather_rectangles(builder, sources[0], by_axis[2], by_axis[3], result, fill)
        return result
    for axis, indices in by_axis.items():
        shape = with_size(shape, axis, tensors[name].shape[axis])
        desc = TensorDesc(layout, dtype, Tensor(shape, dtype).nchw)
        outer = math.prod((shape[0], desc.c1, *shape[2:])[:axis])
        if axis != [*by_axis][-1]:
            result = builder.scratch(desc)
        elif builder.options.fuse and (view := _view(sources, axis, indices, outer, desc)):
            result = builder.bind(name, view)
        else:
            result = builder.write(name, layout, dtype)
        sources = [gather(builder, sources, indices, outer, result, fill)]
    return result


def _read(name: str, layout: Layout, dtype: DType, step: Step, builder: Builder) -> Stored:
    """Reads an input. A quantized one is given the scale and the zero point of the result."""
    if not step.is_quantized:
        return builder.read(name, layout, dtype)
    tensor, new = builder.graph.tensors[name], as_int8(builder.graph.tensors[step.outputs[0]])
    desc = TensorDesc(layout, INT8, tensor.nchw)
    if name in builder.graph.constants:
        return builder.pack(new.quantize(builder.graph.constants[name], INT8), desc)
    source = builder.read(name, layout, INT8)
    if (old := as_int8(tensor)) == new:
        return source
    source = contiguous(builder, source) if source.whole_planes else source
    return requantize(builder, source, old, new, builder.scratch(desc))


def _fill(op: Gather, step: Step, builder: Builder, dtype: DType) -> float:
    """The value that a gather pads with, as the stored result holds it."""
    tensor = builder.graph.tensors[step.outputs[0]]
    if step.is_quantized:
        return int(as_int8(tensor).quantize(op.fill, INT8))
    return op.fill + shift(tensor.dtype, dtype) if dtype == INT8 else op.fill


def _view(
    sources: list[Stored], axis: int, indices: Array, outer: int, desc: TensorDesc
) -> Stored | None:
    """The result, if it already lies somewhere: as planes in a row, or as one aligned run."""
    inner = desc.nbytes // outer // len(indices)
    runs = find_runs(indices, [each.desc.nbytes // outer // inner for each in sources])
    places = {
        (sources[run.source].buffer, sources[run.source].offset + (run.start - run.to) * inner)
        for run in runs
    }
    if len(places) > 1 or (indices < 0).any():
        return None
    source, start = sources[runs[0].source], runs[0].start
    if source.buffer.constant is not None:
        return None
    if desc.layout is Layout.PLANAR:
        return source.planes(start, desc) if axis == 1 else None
    is_whole = outer == 1 and start * inner % DATABLOCK == 0
    return Stored(source.buffer, desc, source.offset + start * inner) if is_whole else None


def _layout(
    op: Gather, step: Step, builder: Builder, dtype: DType
) -> tuple[Layout, list[dict[int, Array]]]:
    """The layout to gather in, and each output's indices by axis.

    In the planar layout, the indices of axis 1 count planes.
    """
    shapes = [builder.graph.tensors[name].shape for name in step.inputs]
    wanted = [op.by_axis(output) for output in range(len(step.outputs))]
    layout = builder.cheapest_layout(*step.inputs) if len(shapes[0]) > 1 else Layout.PLAIN
    # Columns picked one by one are worth a change of layout: then whole datablocks move.
    is_image = len(shapes[0]) == 4 and shapes[0][1] > 1 and dtype in PRECISION_NAMES
    if is_image and _count_runs(wanted[0].get(3, np.arange(1))) * 2 >= max(shapes[0][3], DATABLOCK):
        layout = Layout.PLANAR
    if layout is Layout.PLAIN or 1 not in wanted[0]:
        return layout, wanted
    channels = [shape[1] for shape in shapes]
    by_plane = [{**each, 1: _planes(each[1], channels, c0_of(dtype))} for each in wanted]
    return (layout, by_plane) if all(each[1].size for each in by_plane) else (Layout.PLAIN, wanted)


def _unused_lanes(op: Gather, output: int, inputs: list[Stored], builder: Builder) -> Lanes | None:
    """What an output's unused lanes hold, if that follows from what the inputs' hold."""
    if (channels := op.by_axis(output).get(1)) is not None:
        ends = np.cumsum([each.desc.nchw[1] for each in inputs])
        inputs = [each for each, end in zip(inputs, ends, strict=True) if end == channels[-1] + 1]
    known = {builder.lanes.get(each) for each in inputs}
    return known.pop() if len(known) == 1 and (op.fill == 0 or known != {"zeros"}) else None


def _common_type(op: Gather, step: Step, builder: Builder) -> tuple[DType, bool]:
    """The type to gather in, and whether the copy is then exact.

    It is the type that the inputs are stored in, if they agree and it holds all that is added.
    """
    constants = builder.graph.constants
    dtypes = {builder.desc_of(name).dtype for name in step.inputs if name not in constants}
    added = [constants[name] for name in step.inputs if name in constants]
    added.append(np.array(op.fill).astype(builder.graph.tensors[step.inputs[0]].dtype))
    if step.is_quantized or INT8 in dtypes:
        return INT8, not step.is_quantized
    dtype, *others = dtypes
    with np.errstate(over="ignore"):
        holds = all(x.astype(dtype).astype(x.dtype).tobytes() == x.tobytes() for x in added)
    return (dtype, True) if holds and not others else (step.types.output, False)


def _planes(indices: Array, channels: list[int], c0: int) -> Array:
    """Channel indices as plane indices of planar tensors. Empty unless they take whole planes."""
    starts = np.cumsum([0, *(round_up(count, c0) for count in channels)])
    places = np.concatenate(
        [start + np.arange(n) for start, n in zip(starts, channels, strict=False)]
    )
    gathered = np.where(indices < 0, -1, places[indices])
    planes: Array = gathered[::c0] // c0
    position = np.arange(len(indices))
    whole = np.maximum(planes[position // c0] * c0 + position % c0, -1)
    return planes if np.array_equal(gathered, whole) else planes[:0]


OFFERS = (offer_gathers,)
LOWERINGS = (Lowering(Gather, lower, accepts), Lowering(Gather, lower, accepts, quantized=True))
