"""MaxPool and AveragePool of float images."""

import math
from types import SimpleNamespace

from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.plan.program import Image, RowAccess
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.pool import Pool
from im2cube.lowering import Lowered, Lowering

_MOST_TAPS = 16  # a larger maximum is taken along the rows, and then down the columns


def _pool(op: Pool, step: Step, tensors: Tensors) -> Lowered:
    builder, (batch, channels, _, _) = tensors.builder, tensors[step.inputs[0]].nchw
    slide = arguments.slide(op.window, tensors[step.inputs[0]], tensors[step.outputs[0]])
    source, target = tensors.images(step).values()

    def add_stage(slide: SimpleNamespace, source: Image, target: Image) -> None:
        images = {"source": source, "target": target}
        layer = builder.layer("Pool", **images, slide=slide, reduction=arguments.reduction(op))
        rows = RowAccess.pixels(target, slide.out_width), RowAccess.windows(source, slide)
        cost = slide.out_width * slide.kernel_height * slide.kernel_width
        builder.spread_rows(
            layer, batch * slide.out_height, builder.padded(channels), *rows, cost=cost
        )

    overlaps = min(op.window.kernel) > max(op.window.strides)
    if op.kind == "max" and overlaps and math.prod(op.window.kernel) > _MOST_TAPS and channels > 1:
        across = {"out_height": slide.height, "kernel_height": 1, "stride_y": 1, "top": 0}
        down = {"width": slide.out_width, "kernel_width": 1, "stride_x": 1, "left": 0}
        rows = builder.image(batch * slide.height * slide.out_width, channels)
        add_stage(SimpleNamespace(**vars(slide) | across), source, rows)
        add_stage(SimpleNamespace(**vars(slide) | down), rows, target)
    else:
        add_stage(slide, source, target)
    return Lowered(op.title)


LOWERINGS = (Lowering(Pool, _pool, floats),)
