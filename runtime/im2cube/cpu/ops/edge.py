"""Edge, the magnitude of a horizontal gradient, on planes in ONNX's layout."""

import math

from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.edge import Edge
from im2cube.lowering import Lowered, Lowering


def _lower(op: Edge, step: Step, tensors: Tensors) -> Lowered:
    *planes, height, width = tensors[step.inputs[0]].shape
    layer = tensors.builder.layer("Edge", **tensors.arrays(step), height=height, width=width)
    tensors.builder.spread(layer, math.prod(planes) * height, cost=width)
    return Lowered(op.title)


LOWERINGS = (Lowering(Edge, _lower, floats),)
