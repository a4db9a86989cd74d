"""Global average pooling."""

from collections.abc import Iterator

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.stages import element_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.splits import Split, buffer_splits, by_planes
from im2cube.a2.tiling.streaming import even_tile, largest_tile, stream_tile
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.graph import Step
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.lowering import Lowered, Lowering

_MAX_REPEATS = constant("MAX_REPEATS")
_REPEAT_FLOATS = constant("REPEAT_FLOATS")


def _split(source: TensorDesc, chip: Chip) -> Split | None:
    return by_planes(source, chip) if source.nchw[0] == 1 else None


def offer_averages(context: OfferContext) -> Iterator[Offer]:
    for index, step, _ in context.steps_of(GlobalAverage):
        if not step.is_quantized:  # a quantized one is a formula
            source, _result = planar_descs(step, context.graph)
            reads = {step.inputs[0]: _split(source, context.chip)}
            yield Offer(index, (Assignment(step),), context.small_step_cycles, reads)


def lower(_: GlobalAverage, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.input
    source = builder.read(step.inputs[0], Layout.PLANAR, dtype)
    result = builder.write(step.outputs[0], Layout.PLANAR, step.types.output)
    desc = source.desc
    planes = desc.nchw[0] * desc.c1
    group_planes = ceil_div(planes, builder.chip.cube_cores)
    cores = 2 * ceil_div(planes, group_planes)
    split = _split(desc, builder.chip)
    # A plane's partial sums and its result take less room than one more repeat of input would.
    room = largest_tile(builder, dtype.itemsize, 4)
    most = min(room - _REPEAT_FLOATS, _MAX_REPEATS * _REPEAT_FLOATS)
    pixels = even_tile(desc.pixels, most // desc.c0)
    wanted = ceil_div(stream_tile(builder, desc.size, dtype.itemsize, 4), pixels * desc.c0)
    fitting = room // (pixels * desc.c0 + _REPEAT_FLOATS)
    tile_planes = even_tile(ceil_div(group_planes, 2), min(wanted, fitting, _MAX_REPEATS))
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
        scale=1 / desc.pixels,
        groupPlanes=group_planes,
        buffers=builder.options.buffers,
    )
    return Lowered(
        "GlobalAverage",
        f"{counted(tile_planes, 'plane')} × {counted(pixels, 'pixel')}, {counted(cores, 'core')}",
    )


OFFERS = (offer_averages,)
LOWERINGS = (Lowering(GlobalAverage, lower),)
