"""A scale and shift for each channel, which is a depthwise conv of one tap."""

from dataclasses import replace

from im2cube.a2.builder import Builder
from im2cube.a2.offers import planar_descs
from im2cube.a2.ops.conv import depthwise
from im2cube.a2.tiling.epilogue import accepts_activation
from im2cube.graph import Step
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered, Lowering


def lower(op: Affine, step: Step, builder: Builder) -> Lowered:
    conv = Conv.of_affine(op.rounded(step.types.weight))
    problem = depthwise.depthwise_problem(conv, None, *planar_descs(step, builder.graph))
    found = depthwise.best_depthwise_tiles(problem, builder.chip, builder.options.buffers, None)
    assert found, "a window of one tap fits UB"
    return replace(depthwise.lower(conv, step, problem, found[0], None, builder), operator="Affine")


LOWERINGS = (Lowering(Affine, lower, accepts_activation),)
