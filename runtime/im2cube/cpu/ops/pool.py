import math

from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.rowwise import Access
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.pool import Pool
from im2cube.graph.steps import Step


def _pool(op: Pool, step: Step, tensors: Tensors) -> Lowered:
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    batch, channels, height, width = target.nchw
    slide = arguments.slide(op.window, source, target)
    reduction = arguments.reduction(op)
    images = tensors.images(step)
    layer = builder.layer("Pool", **images, slide=slide, reduction=reduction)
    rows = Access.pixels(images["target"], width), Access.windows(images["source"], slide)
    cost = width * math.prod(op.window.kernel)
    builder.spread_rows(layer, batch * height, builder.padded(channels), *rows, cost=cost)
    return Lowered(f"{op.kind.title()}Pool")


LOWERINGS = (Lowering(Pool, _pool, floats),)
