"""Weighted taps by table: GridSample, DeformConv's columns, and a filtered Resize."""

import math
from dataclasses import replace
from itertools import pairwise

from im2cube.common.arrays import FLOAT32, as_float32, dense_strides
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.ops.formula.launcher import CpuLauncher
from im2cube.cpu.plan.builder import cut
from im2cube.cpu.plan.program import CpuBuffer, Image, Piece, Range, RowAccess, Rowwise
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.resize import FilteredResize
from im2cube.graph.ops.sample import Arrangement, Sample
from im2cube.lowering import Lowered, Lowering
from im2cube.lowering.formulas import launch_passes
from im2cube.lowering.sampling import table_passes, table_shape


def _lower_sample(op: Sample, step: Step, tensors: Tensors) -> Lowered:
    builder, shape = tensors.builder, table_shape(op, tensors[step.outputs[0]].shape)
    pairs = zip(step.inputs[1:], op.arrangements, strict=True)
    rows = [row for name, arrangement in pairs for row in _rows(tensors, name, arrangement)]
    places, weights = (CpuBuffer(math.prod(shape) * FLOAT32.itemsize) for _ in range(2))
    for work in table_passes(op, shape, rows, (places, weights), builder.constant):
        launch_passes(CpuLauncher(builder), work)
    source, target = tensors.image(step.inputs[0]), tensors.new_image(step.outputs[0])
    (_, channels, *plane), table = tensors[step.inputs[0]].shape, op.taps * shape[-1]
    # The last group takes the padding too, so that one group alone has whole vectors.
    bounds = [*range(0, channels, channels // op.groups), target.channels]
    layers = [
        builder.layer(
            "Sample",
            source=source.buffer,
            target=target.buffer,
            pitch=source.pitch,
            out_pitch=target.pitch,
            size=math.prod(plane),
            count=shape[-1],
            pixels=1,
            places=_from(places, group * table),
            weights=_from(weights, group * table),
            taps=op.taps,
            table_pitch=op.groups * table,
        )
        for group in range(op.groups)
    ]

    def pieces(rows: Range, _: bool = False) -> list[Piece]:
        return [(layer, rows, part) for layer, part in zip(layers, pairwise(bounds), strict=True)]

    tasks = builder.task_count(target.pixels * channels * op.taps)
    rowwise = Rowwise(target.pixels, pieces, RowAccess.pixels(target), ())
    builder.add_stage(map(pieces, cut(target.pixels, tasks)), rowwise)
    return Lowered(op.title)


def _rows(tensors: Tensors, name: str, arrangement: Arrangement) -> list[CpuBuffer]:
    """An input's rows, once it is arranged."""
    whole, shape = CpuBuffer(tensors[name].size * FLOAT32.itemsize), arrangement.shape
    view = tensors.transposed(name, shape, arrangement.perm, FLOAT32)
    tensors.builder.copy(
        view.sizes, (view.buffer, view.strides), (whole, dense_strides(view.sizes))
    )
    size = tensors[name].size
    return [_from(whole, first) for first in range(0, size, size // arrangement.rows)]


def _from(whole: CpuBuffer, first: int) -> CpuBuffer:
    """A buffer's floats from this one on."""
    offset = first * FLOAT32.itemsize
    return CpuBuffer(whole.size - offset, parent=whole, offset=offset)


def _lower_resize(op: FilteredResize, step: Step, tensors: Tensors) -> Lowered:
    """Lowers a Resize, an axis at a time."""
    builder, images = tensors.builder, tensors.images(step)
    source, last = images["source"], images["target"]
    batch, channels, *plane = tensors[step.inputs[0]].shape
    channels = builder.padded(channels) if channels > 1 else 1
    for axis, taps in op.filters.items():
        size, plane[axis - 2] = plane[axis - 2], taps.count
        rows, inside = batch * math.prod(plane[: axis - 1]), math.prod(plane[axis - 1 :])
        between = Image(CpuBuffer(rows * inside * channels * FLOAT32.itemsize), channels)
        target = last if axis == [*op.filters][-1] else between
        # Pixels that lie side by side count as one, with the channels of them all.
        joined = inside if source.pitch == target.pitch == channels else 1
        layer = builder.layer(
            "Sample",
            source=source.buffer,
            target=target.buffer,
            pitch=joined * source.pitch,
            out_pitch=joined * target.pitch,
            size=size,
            count=taps.count,
            pixels=inside // joined,
            places=builder.constant(as_float32(taps.places)),
            weights=builder.constant(taps.weights),
            taps=len(taps.places),
            table_pitch=0,
        )
        write = RowAccess.pixels(replace(target, channels=channels), inside)
        cost = len(taps.places) * inside // joined
        builder.spread_rows(layer, rows, joined * channels, write, cost=cost)
        source = target
    return Lowered(op.title)


LOWERINGS = (
    Lowering(Sample, _lower_sample, floats),
    Lowering(FilteredResize, _lower_resize, floats),
)
