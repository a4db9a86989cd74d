"""Conv on the Cube, through Load3D."""

from im2cube.a2.builder import Builder
from im2cube.a2.conv.launch import launch_conv
from im2cube.a2.passes.schedule import CubeConv
from im2cube.a2.target.layouts import Layout
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.steps import Step


def lower(conv: CubeConv, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.output
    source = builder.read(
        step.inputs[0], Layout.C04 if conv.four_channels else Layout.BLOCKED, dtype
    )
    residual = builder.read(step.inputs[1], Layout.BLOCKED, dtype) if step.inputs[1:] else None
    result = builder.write(step.outputs[0], Layout.BLOCKED, dtype)
    return launch_conv(builder, conv, source, result, residual, split=conv.split)


LOWERINGS = (Lowering(CubeConv, lower),)
