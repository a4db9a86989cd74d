"""A scale and shift for each channel, which is a depthwise conv of one tap."""

from dataclasses import replace

from im2cube.a2.builder import Builder
from im2cube.a2.ops.conv import depthwise
from im2cube.a2.tiling.splits import Assignment
from im2cube.graph import Step
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered, Lowering


def lower(op: Affine, step: Step, builder: Builder) -> Lowered:
    conv = Conv.of_affine(op.rounded(step.types.weight))
    return replace(depthwise.lower(conv, step, builder, Assignment("vector")), operator="Affine")


LOWERINGS = (Lowering(Affine, lower),)
