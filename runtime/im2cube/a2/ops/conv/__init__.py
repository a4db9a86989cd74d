"""Conv: on the Cube through Load3D, depthwise on the Vector cores, or after an explicit im2col."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import convert
from im2cube.a2.offers import A2Lowering, Assignment, Offer, OfferContext
from im2cube.a2.ops.conv.banded import offer_banded
from im2cube.a2.ops.conv.cube import launch_conv, offer_cube, read_residual
from im2cube.a2.ops.conv.depthwise import offer_depthwise
from im2cube.a2.ops.conv.integers import accepts_integers
from im2cube.a2.ops.conv.interleaved import offer_interleaved
from im2cube.a2.ops.conv.problem import fits_load3d
from im2cube.a2.ops.conv.unrolled import offer_unrolled
from im2cube.a2.ops.im2col import launch_im2col
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.epilogue import accepts_activation
from im2cube.common.integers import round_up
from im2cube.common.options import Options
from im2cube.errors import ModelError
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.model.limits import MAX_ELEMENTS
from im2cube.model.windows import Window


def lower_explicit(conv: Conv, step: Step, builder: Builder) -> Lowered:
    """Lowers a conv that the Cube made no offer for, as Im2col and then a matrix product.

    This takes any window. The columns are the input of a pointwise conv.
    """
    types = step.types
    is_pointwise = conv.window == Window()  # then the input is its own column matrix
    layout = Layout.PLANAR if is_pointwise else Layout.PLAIN
    columns = builder.read(step.inputs[0], layout, types.input)
    residual = read_residual(step, builder)
    unfolding = ""
    if not is_pointwise:
        source, columns = columns, builder.scratch(_columns_desc(conv, step, builder))
        tiling, _ = launch_im2col(builder, conv.window, source.desc.nchw[2:], source, columns)
        builder.show(f"{step.outputs[0]}:columns", columns)
        unfolding = f"Im2col {tiling}; then "
    planar = convert(builder, columns, replace(columns.desc, layout=Layout.PLANAR))
    result = builder.write(step.outputs[0], Layout.PLANAR, types.output)
    weight = conv.weight.reshape(len(conv.weight), -1, 1, 1)
    product = replace(conv, weight=weight, window=Window())
    lowered = launch_conv(builder, product, types, planar, result, residual)
    return replace(lowered, operator=conv.title, tiling=unfolding + lowered.tiling)


def _columns_desc(conv: Conv, step: Step, builder: Builder) -> TensorDesc:
    batch, _, height, width = builder.graph.tensors[step.outputs[0]].nchw
    depth = conv.groups * math.prod(conv.weight.shape[1:])
    if (size := batch * round_up(depth, 16) * height * width) > MAX_ELEMENTS:
        raise ModelError(
            f"the column matrix of {step.nodes[0]!r} needs {size:,} elements, and the limit is "
            f"{MAX_ELEMENTS:,}; use a smaller batch"
        )
    return TensorDesc(Layout.PLAIN, step.types.input, (batch, depth, height, width))


def accepts_quantized(conv: Conv, step: Step, graph: Graph) -> Verdict:
    if not fits_load3d(conv.window):
        return Refusal("its window is too large for Load3D")
    return accepts_integers(conv, step, graph)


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
        ways = offer_cube, offer_unrolled, offer_interleaved, offer_banded
        cube = [offer for way in ways for offer in way(context, index, step)]
        if index in handovers or context.activation_for_squeeze(index):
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
