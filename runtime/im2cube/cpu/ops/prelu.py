from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.ops.binary import elementwise
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.prelu import PRelu
from im2cube.graph.steps import Step


def _lower(op: PRelu, step: Step, tensors: Tensors) -> Lowered:
    (source,) = step.inputs
    slope = op.slope.reshape(-1, *[1] * (len(tensors[source].shape) - 2))
    slope = slope if tensors[source].shape else slope.reshape(())
    elementwise(tensors, (source, slope), step.outputs[0], "prelu", None)
    return Lowered("PRelu")


LOWERINGS = (Lowering(PRelu, _lower, floats),)
