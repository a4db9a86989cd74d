"""Global average pooling."""

from collections.abc import Iterator
from functools import partial

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.stages import element_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Layout, TensorDesc, as_int8
from im2cube.a2.tiling.splits import Split, buffer_splits
from im2cube.a2.tiling.streaming import even_tile, largest_tile, stream_tile
from im2cube.common.arrays import INT8
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.graph import Step
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.lowering import Lowered, Lowering
from im2cube.model import Quantization

_MAX_REPEATS = constant("MAX_REPEATS")
_REPEAT_FLOATS = constant("REPEAT_FLOATS")
_PASSES = 4  # cycles for a repeat of floats, with its load


def offer_averages(context: OfferContext) -> Iterator[Offer]:
    for index, step, op in context.steps_of(GlobalAverage):
        source, _result = planar_descs(step, context.graph)
        for split in context.splits(source):
            if not split or split.by != "pixels":
                planes = _group_planes(source, split, context.chip)
                size = ceil_div(planes, 2) * source.pixels * source.c0
                cycles = context.small_step_cycles + _PASSES * size / _REPEAT_FLOATS
                own = Assignment(step, partial(lower, op, step, split=split))
                yield Offer(index, (own,), cycles, {step.inputs[0]: split}, split)


def _group_planes(source: TensorDesc, split: Split | None, chip: Chip) -> int:
    """The planes that each group of cores averages, counted over all images."""
    if split:
        return split.size * (source.c1 if split.by == "images" else 1)
    return ceil_div(source.nchw[0] * source.c1, chip.cube_cores)


def lower(_: GlobalAverage, step: Step, builder: Builder, split: Split | None = None) -> Lowered:
    dtype, output = (INT8, INT8) if step.is_quantized else (step.types.input, step.types.output)
    source = builder.read(step.inputs[0], Layout.PLANAR, dtype)
    if means := builder.means.get(source):
        builder.bind(step.outputs[0], means)
        return Lowered("GlobalAverage", "summed by the step before")
    result = builder.write(step.outputs[0], Layout.PLANAR, output)
    desc = source.desc
    planes = desc.nchw[0] * desc.c1
    group_planes = _group_planes(desc, split, builder.chip)
    cores = 2 * ceil_div(planes, group_planes)
    # A plane's partial sums and its result take less room than one more repeat of input would.
    needs = dtype.itemsize, 4 + 2 * step.is_quantized
    room = largest_tile(builder, *needs)
    most = min(room - _REPEAT_FLOATS, _MAX_REPEATS * _REPEAT_FLOATS)
    pixels = even_tile(desc.pixels, most // desc.c0)
    wanted = ceil_div(stream_tile(builder, desc.size, *needs), pixels * desc.c0)
    fitting = room // (pixels * desc.c0 + _REPEAT_FLOATS)
    tile_planes = even_tile(ceil_div(group_planes, 2), min(wanted, fitting, _MAX_REPEATS))
    old = new = Quantization(1, 0)
    if step.is_quantized:
        old, new = (as_int8(builder.graph.tensors[name]) for name in step.inputs + step.outputs)
    builder.launch(
        "global_average",
        cores,
        buffer_splits((source, split), (result, split)),
        input=source,
        output=result,
        type=element_type(source, result),
        planes=planes,
        pixels=desc.pixels,
        tilePlanes=tile_planes,
        tilePixels=pixels,
        scale=old.scale / new.scale / desc.pixels,
        offset=-old.zero_point * desc.pixels,
        zeroPoint=new.zero_point,
        groupPlanes=group_planes,
        buffers=builder.options.buffers,
    )
    return Lowered(
        "GlobalAverage",
        f"{counted(tile_planes, 'plane')} × {counted(pixels, 'pixel')}, {counted(cores, 'core')}",
    )


OFFERS = (offer_averages,)
LOWERINGS = (Lowering(GlobalAverage, lower),)
