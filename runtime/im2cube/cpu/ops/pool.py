import math

from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.pool import Pool
from im2cube.graph.steps import Step


def _pool(op: Pool, step: Step, tensors: Tensors) -> Lowered:
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    batch, channels, height, width = target.nchw
    slide = arguments.slide(op.window, source, target)
    reduction = arguments.reduction(op)
    layer = builder.layer("Pool", **tensors.images(step), slide=slide, reduction=reduction)
    cost = width * math.prod(op.window.kernel)
    builder.spread(layer, batch * height, builder.padded(channels), cost=cost)
    return Lowered(f"{op.kind.title()}Pool")


LOWERINGS = (Lowering(Pool, _pool, floats),)
