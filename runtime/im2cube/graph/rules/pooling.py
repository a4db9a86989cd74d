"""Pools, and reductions over the plane."""

from im2cube.errors import ModelError
from im2cube.graph.context import NodeContext, Unhandled
from im2cube.graph.indexing import reduced_axes
from im2cube.graph.ops.pool import GlobalAverage, Pool
from im2cube.graph.rules import Rule, Translation
from im2cube.graph.steps import Operator
from im2cube.graph.windows import Slide, pool_slides, to_window


def _operator(context: NodeContext, slides: list[Slide]) -> Operator | None:
    plane = context.stored(context.shape())[2:]
    is_max = "Max" in context.node.op_type
    whole = all(
        (slide.kernel, slide.dilation, slide.before, slide.after) == (size, 1, 0, 0)
        for slide, size in zip(slides, plane, strict=True)
    )
    if whole and not is_max:
        return GlobalAverage()
    # A window that holds only padding has no agreed value.
    if len(slides) > 2 or any(max(slide.before, slide.after) >= slide.span for slide in slides):
        return None
    rows, columns = [1, *(slide.count for slide in slides)][-2:]
    include_pad = bool(context.attribute("count_include_pad", 0))
    return Pool("max" if is_max else "average", to_window(slides), (rows, columns), include_pad)


def pool(context: NodeContext) -> Translation:
    if context.has_extra_outputs:
        raise Unhandled
    if len(context.shape()) < 3:
        raise ModelError(f"the input must have a rank of 3 or more; got {list(context.shape())}")
    slides = pool_slides(context)
    shape = (*context.shape()[:2], *(slide.count for slide in slides))
    return Translation(_operator(context, slides), [shape])


def reduce(context: NodeContext) -> Translation:
    axes, keep = reduced_axes(context), context.attribute("keepdims", 1)
    sizes = enumerate(context.shape())
    shape = tuple(1 if axis in axes else size for axis, size in sizes if keep or axis not in axes)
    stored_axes, stored_shape = (
        sorted(map(context.stored_axis, axes)),
        context.stored(context.shape()),
    )
    plane = list(range(2, len(stored_shape)))
    # Without its last axis, an image's rows would become its columns.
    keeps_layout = (
        keep or stored_axes == plane or (stored_axes == [2] and not context.channels_last)
    )
    if not axes or stored_axes[0] < 2 or not keeps_layout:
        return Translation(None, [shape])
    slides = [
        Slide(stored_shape[axis]) if axis in stored_axes else Slide(count=stored_shape[axis])
        for axis in plane
    ]
    return Translation(_operator(context, slides), [shape])


RULES: dict[str, Rule] = {
    "AveragePool": pool,
    "GlobalAveragePool": pool,
    "GlobalMaxPool": pool,
    "MaxPool": pool,
    "ReduceMax": reduce,
    "ReduceMean": reduce,
}
