"""A Reshape launches nothing: its output is another view of its input's buffer."""

from collections.abc import Iterator
from dataclasses import replace

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.graph import Step
from im2cube.graph.ops.reshape import Reshape
from im2cube.lowering import Lowered, Lowering


def lower(_: Reshape, step: Step, builder: Builder) -> Lowered:
    written = builder.desc_of(step.inputs[0])
    nchw = builder.graph.tensors[step.outputs[0]].nchw
    layout = written.layout if nchw[:2] == written.nchw[:2] else Layout.PLAIN
    source = builder.read(step.inputs[0], layout, written.dtype)
    builder.bind(step.outputs[0], replace(source, desc=TensorDesc(layout, written.dtype, nchw)))
    return Lowered("Reshape", "a view", exact=True)


def offer_views(context: OfferContext) -> Iterator[Offer]:
    for index, step, _ in context.steps_of(Reshape):
        yield Offer(index, (Assignment(step),), launches=False)


OFFERS = (offer_views,)
LOWERINGS = (Lowering(Reshape, lower),)
