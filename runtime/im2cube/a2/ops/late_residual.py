"""A float conv, its activation and then a residual Add, as one mixed conv: YOLO's bottleneck."""

from collections.abc import Iterator
from dataclasses import replace

from im2cube.a2.offers import Offer, OfferContext
from im2cube.a2.ops.conv.cube import AddsLast, offer_cube
from im2cube.graph import Step
from im2cube.graph.editor import Editor, nodes_of
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv


def offer_late_residuals(context: OfferContext) -> Iterator[Offer]:
    """Each such run. A residual before the activation is part of the conv's step already."""
    editor = Editor(context.graph)
    for index, step, op in context.steps_of(Conv):
        is_open = op.activation and op.groups == 1 and len(step.inputs) == 1
        if context.options.fuse and is_open and (both := with_next_add(editor, step)):
            offers = offer_cube(context, index, replace(both, op=AddsLast(**vars(op))))
            yield from (replace(offer, span=2) for offer in offers)


def with_next_add(editor: Editor, step: Step) -> Step | None:
    """A float step joined with the next, if that only adds another tensor of the same kind."""
    add = next(editor.run_from(step), None)
    if not add or not isinstance(add.op, Binary) or add.op != Binary("add"):
        return None
    shapes = {editor.tensors[name].shape for name in add.inputs}
    if len(shapes) > 1 or not editor.constants.keys().isdisjoint(add.inputs):
        return None
    if step.is_quantized or {add.types.input, add.types.output} != {step.types.output}:
        return None
    (residual,) = {*add.inputs} - {*step.outputs}
    inputs, nodes = (*step.inputs, residual), nodes_of((step, add))
    return replace(step, inputs=inputs, outputs=add.outputs, nodes=nodes, parts=())


OFFERS = (offer_late_residuals,)
