from im2cube.cpu.ops.accepts import any_type
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.reshape import Reshape
from im2cube.lowering import Lowered, Lowering


def _lower(op: Reshape, step: Step, tensors: Tensors) -> Lowered:
    (source,), (target,) = step.inputs, step.outputs
    if tensors[source].nchw[:2] == tensors[target].nchw[:2]:  # then an image stays valid too
        tensors.add(target, tensors.written(source))
    else:
        tensors.add_view(target, tensors.strided(source))
    return Lowered("Reshape", exact=True)


LOWERINGS = (Lowering(Reshape, _lower, any_type),)
