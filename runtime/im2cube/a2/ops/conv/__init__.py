"""Conv: on the Cube through Load3D, depthwise on the Vector cores, or after an explicit im2col."""

from im2cube.a2.builder import Builder
from im2cube.a2.ops.conv import cube, depthwise, explicit
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.conv import Conv
from im2cube.graph.steps import Step


def lower(conv: Conv, step: Step, builder: Builder) -> Lowered:
    choice = builder.current.conv
    if choice is None:
        return explicit.lower(conv, step, builder)
    if choice.unit == "vector":
        return depthwise.lower(conv, step, builder, choice)
    return cube.lower(conv, step, builder, choice.split)


LOWERINGS = (Lowering(Conv, lower),)
