"""CumSum: across the pixels of an image, or in ONNX's layout."""

import math

from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.plan.program import Image
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.cumulative_sum import CumSum
from im2cube.lowering import Lowered, Lowering


def _lower(op: CumSum, step: Step, tensors: Tensors) -> Lowered:
    (name,), (output,) = step.inputs, step.outputs
    shape = tensors[name].shape
    length, inner = shape[op.axis], math.prod(shape[op.axis + 1 :])
    if op.axis >= 2 and tensors.is_image(name):
        source, target = tensors.image(name), tensors.new_image(output)
    else:
        rows = math.prod(shape[: op.axis + 1])
        source, target = (Image(each, inner, rows, inner) for each in tensors.arrays(step).values())
        inner = 1
    layer = tensors.builder.layer(
        "CumulativeSum",
        source=source,
        target=target,
        length=length,
        inner=inner,
        exclusive=op.exclusive,
        reverse=op.reverse,
    )
    tensors.builder.spread(layer, target.pixels // length, target.channels, cost=length)
    return Lowered(op.title)


LOWERINGS = (Lowering(CumSum, _lower, floats),)
