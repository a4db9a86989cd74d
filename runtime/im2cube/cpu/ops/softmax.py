from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.softmax import Softmax
from im2cube.graph.steps import Step


def _lower(op: Softmax, step: Step, tensors: Tensors) -> Lowered:
    builder = tensors.builder
    layer = builder.layer("Softmax", **tensors.arrays(step), length=op.length, inner=op.inner)
    builder.spread(layer, op.outer, op.inner, cost=4 * op.length)
    return Lowered("Softmax")


LOWERINGS = (Lowering(Softmax, _lower, floats),)
