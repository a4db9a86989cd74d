from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.ops.conv import lower_conv
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.conv import Conv
from im2cube.graph.steps import Step
from im2cube.graph.windows import Window


def _lower(op: Affine, step: Step, tensors: Tensors) -> Lowered:
    scaling = Conv(op.scale.reshape(-1, 1, 1, 1), op.shift, Window(), len(op.scale), op.activation)
    lower_conv(scaling, step, tensors)
    return Lowered("Affine")


LOWERINGS = (Lowering(Affine, _lower, floats),)
