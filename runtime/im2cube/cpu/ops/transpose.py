from im2cube.cpu.ops.accepts import any_type
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.transpose import Transpose
from im2cube.lowering import Lowered, Lowering


def _lower(op: Transpose, step: Step, tensors: Tensors) -> Lowered:
    (name,), (output,) = step.inputs, step.outputs
    tensors.add_view(output, tensors.transposed(name, tensors[name].shape, op.perm))
    return Lowered("Transpose", exact=True)


LOWERINGS = (Lowering(Transpose, _lower, any_type),)
