"""An 8-bit conv and the activation after its quantizer, as one mixed conv."""

from collections.abc import Iterator
from dataclasses import replace

from im2cube.a2.offers import Offer, OfferContext
from im2cube.a2.ops.conv.cube import offer_cube
from im2cube.a2.ops.conv.integers import takes_activation
from im2cube.graph.editor import Editor, joined
from im2cube.graph.ops.conv import Conv


def offer_activated(context: OfferContext) -> Iterator[Offer]:
    """Each such pair. It is an offer, since the conv may be better off in a block."""
    if not context.options.fuse or not any(step.is_quantized for step in context.graph.steps):
        return
    editor = Editor(context.graph)
    for index, step, op in context.steps_of(Conv):
        after = next(editor.run_from(step), None)
        if after and takes_activation(step, after, context.graph):
            both = replace(joined((step, after), op), assigned_types=step.types)
            yield from (replace(offer, span=2) for offer in offer_cube(context, index, both))


OFFERS = (offer_activated,)
