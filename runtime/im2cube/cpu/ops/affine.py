from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.ops.conv import lower_conv
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Graph, Step
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered, Lowering, Verdict


def _accepts(op: Affine, step: Step, graph: Graph) -> Verdict:
    """One channel is a formula, which needs no padding."""
    return floats(op, step, graph) and len(op.scale) > 1


def _lower(op: Affine, step: Step, tensors: Tensors) -> Lowered:
    lower_conv(Conv.of_affine(op), step, tensors)
    return Lowered("Affine")


LOWERINGS = (Lowering(Affine, _lower, _accepts),)
