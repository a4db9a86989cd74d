"""Conv: on the Cube through Load3D, depthwise on the Vector cores, or after an explicit im2col."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from im2cube.a2.offers import A2Lowering, Assignment, Offer, OfferContext
from im2cube.a2.ops.conv.cube import offer_cube
from im2cube.a2.ops.conv.depthwise import offer_depthwise
from im2cube.a2.ops.conv.explicit import lower_explicit
from im2cube.a2.ops.conv.integers import accepts_residual
from im2cube.a2.ops.conv.problem import fits_load3d
from im2cube.a2.tiling.epilogue import accepts_activation
from im2cube.common.options import Options
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowering, Refusal, Verdict


def accepts_quantized(conv: Conv, step: Step, graph: Graph) -> Verdict:
    if not fits_load3d(conv.window):
        return Refusal("its window is too large for Load3D")
    return accepts_activation(conv, step, graph) and accepts_residual(conv, step, graph)


def allows_quantized(options: Options) -> Verdict:
    return options.im2col != "explicit" or Refusal("an explicit im2col has no int8 kernel")


def offer_convs(context: OfferContext) -> Iterator[Offer]:
    """Each conv alone: on the Vector cores if it is depthwise, and on the Cube."""
    handovers = _handovers(context)
    for index, step, _ in context.steps_of(Conv):
        vector = offer_depthwise(context, index, step) + handovers.get(index - 1, [])
        yield from vector
        if vector and context.options.depthwise == "vector":
            continue
        cube = list(offer_cube(context, index, step))
        if index in handovers:
            bare = offer_cube(context, index, step.parts[0])
            cube += (replace(offer, leaves_activation=True) for offer in bare)
        yield from cube or [Offer(index, (Assignment(step),))]  # an explicit im2col


def _handovers(context: OfferContext) -> dict[int, list[Offer]]:
    """By the index of a conv, the offers of the next step to apply the conv's fused activation."""
    steps, readers = context.graph.steps, context.graph.reader_counts()
    return {
        index: offers
        for index, (step, following) in enumerate(pairwise(steps))
        if isinstance(step.op, Conv)
        and len(step.parts) == 2
        and isinstance(step.parts[-1].op, Activation)
        and readers[step.outputs[0]] == 1
        and following.inputs == step.outputs
        and step.types.output == following.types.input  # so an fp32 activation stays fp32
        and (offers := offer_depthwise(context, index + 1, following, step.parts[-1]))
    }


OFFERS = (offer_convs,)
LOWERINGS = (
    Lowering(Conv, lower_explicit, accepts_activation),
    # The Cube has an offer for every step that this accepts, so none is left to an im2col.
    A2Lowering(Conv, lower_explicit, accepts_quantized, quantized=True, allows=allows_quantized),
)
