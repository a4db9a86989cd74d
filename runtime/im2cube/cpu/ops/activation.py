from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.ops.binary import elementwise
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.activation import Activation
from im2cube.graph.steps import Step


def _lower(op: Activation, step: Step, tensors: Tensors) -> Lowered:
    elementwise(tensors, step.inputs * 2, step.outputs[0], "first", op)
    return Lowered(op.kind.title().replace("_", ""))


LOWERINGS = (Lowering(Activation, _lower, floats),)
