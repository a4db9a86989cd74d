"""Global average pooling."""

from im2cube.a2.builder import Builder
from im2cube.a2.stages import TYPE_CODES
from im2cube.a2.target.layouts import Layout
from im2cube.a2.tiling.streaming import even_tile, largest_tile, stream_tile
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.steps import Step

_MAX_REPEATS = 255
_REPEAT_FLOATS = 64


def lower(_: GlobalAverage, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.output
    source = builder.read(step.inputs[0], Layout.BLOCKED, dtype)
    result = builder.write(step.outputs[0], Layout.BLOCKED, dtype)
    form = source.form
    planes = form.nchw[0] * form.c1
    cores = min(planes, builder.chip.vector_cores)
    # A plane's partial sums and its result take less room than one more repeat of input would.
    room = largest_tile(builder, dtype.itemsize, 4)
    most = min(room - _REPEAT_FLOATS, _MAX_REPEATS * _REPEAT_FLOATS)
    pixels = even_tile(form.pixels, most // form.c0)
    wanted = ceil_div(stream_tile(builder, form.size, dtype.itemsize, 4), pixels * form.c0)
    fitting = room // (pixels * form.c0 + _REPEAT_FLOATS)
    tile_planes = even_tile(ceil_div(planes, cores), min(wanted, fitting, _MAX_REPEATS))
    builder.launch(
        "global_average",
        cores,
        input=source,
        output=result,
        type=TYPE_CODES[dtype],
        planes=planes,
        pixels=form.pixels,
        tilePlanes=tile_planes,
        tilePixels=pixels,
        scale=1 / form.pixels,
        cores=cores,
        buffers=builder.options.buffers,
    )
    return Lowered(
        "GlobalAverage",
        f"{counted(tile_planes, 'plane')} × {counted(pixels, 'pixel')}, {counted(cores, 'core')}",
    )


LOWERINGS = (Lowering(GlobalAverage, lower),)
