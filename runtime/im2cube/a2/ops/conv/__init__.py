"""Conv: on the Cube through Load3D, depthwise on the Vector cores, or after an explicit im2col."""

from im2cube.a2.builder import Builder
from im2cube.a2.ops.conv import cube, depthwise, explicit, integers
from im2cube.a2.ops.conv.problem import fits_load3d
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict


def accepts_quantized(conv: Conv, step: Step, graph: Graph) -> Verdict:
    if not fits_load3d(conv.window):
        return Refusal("its window is too large for Load3D")
    return integers.accepts_residual(conv, step, graph)


def lower(conv: Conv, step: Step, builder: Builder) -> Lowered:
    choice, conv = builder.current.assignment, integers.on_cube(conv, step, builder.graph)
    if choice is None:
        return explicit.lower(conv, step, builder)
    if choice.unit == "vector":
        return depthwise.lower(conv, step, builder, choice)
    return cube.lower(conv, step, builder, choice.split)


LOWERINGS = (Lowering(Conv, lower), Lowering(Conv, lower, accepts_quantized, quantized=True))
