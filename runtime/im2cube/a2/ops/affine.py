"""A scale and shift for each channel, which is a depthwise conv of one tap."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.ops.conv import depthwise
from im2cube.a2.ops.conv.depthwise import best_depthwise_tiles
from im2cube.a2.tiling.epilogue import accepts_activation
from im2cube.a2.tiling.splits import Split
from im2cube.graph import Graph, Step
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered, Lowering


def offer_affines(context: OfferContext) -> Iterator[Offer]:
    """Each float one under each split, so that no barrier need part it from its neighbours."""
    for index, step, op in context.steps_of(Affine):
        if step.is_quantized:
            continue
        _, problem = _as_conv(op, step, context.graph)
        for split in context.splits(planar_descs(step, context.graph)[1]):
            if found := best_depthwise_tiles(problem, context.chip, context.options.buffers, split):
                own = Assignment(
                    step, partial(lower, op, step, split=split), takes_image_pitch=True
                )
                yield Offer(index, (own,), found[1], {step.inputs[0]: split}, split)


def _as_conv(op: Affine, step: Step, graph: Graph) -> tuple[Conv, depthwise.DepthwiseProblem]:
    conv = Conv.of_affine(op.rounded(step.types.weight))
    return conv, depthwise.depthwise_problem(conv, None, *planar_descs(step, graph))


def lower(op: Affine, step: Step, builder: Builder, split: Split | None = None) -> Lowered:
    conv, problem = _as_conv(op, step, builder.graph)
    found = best_depthwise_tiles(problem, builder.chip, builder.options.buffers, split)
    assert found, "a window of one tap fits UB"
    lowered = depthwise.lower(conv, step, problem, found[0], split, builder)
    return replace(lowered, operator="Affine")


OFFERS = (offer_affines,)
LOWERINGS = (Lowering(Affine, lower, accepts_activation),)
