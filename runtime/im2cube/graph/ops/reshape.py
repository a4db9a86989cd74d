"""Operators that change at most a tensor's shape."""

from dataclasses import dataclass

from im2cube.graph import Imported, OnnxOp, Operator
from im2cube.graph.axes import BatchPlace, ShapeInput, no_axes, reshaped_place
from im2cube.graph.rounding import EXACT
from im2cube.model import NodeContext, Unhandled, indexing


@dataclass(frozen=True)
class Reshape(Operator):
    """A change of shape, which keeps the elements, their order and their type."""

    moves_data = True
    permutes = True
    is_batchwise = True


def _reshape(context: NodeContext) -> Imported:
    return Imported(Reshape(), [indexing.RESHAPES[context.node.op_type](context)])


def identity(context: NodeContext) -> Imported:
    return Imported(Reshape(), [context.shape()])


def _dropout(context: NodeContext) -> Imported:
    if context.has_extra_outputs or any(context.setting("training_mode", 2)):
        raise Unhandled("training")
    return identity(context)


def _reshaped_batch(context: NodeContext, place: BatchPlace, batch: int) -> int | None:
    """The entry of a Reshape's shape that holds the batch.

    A batch of 1 fits in many places. It goes first on an axis, where it can.
    """
    shape, before = indexing.reshaped(context), place.before(context.shape())
    places = (reshaped_place(shape, axis, before, batch) for axis in range(len(shape)))
    best = min(filter(None, places), key=lambda each: each.outer, default=None)
    return best.axis if best else None


ONNX_OPS = (
    OnnxOp("Dropout", no_axes, EXACT, _dropout, is_parametric=True, takes_either_layout=True),
    OnnxOp("Flatten", no_axes, EXACT, _reshape, reshapes=True),
    OnnxOp("Identity", no_axes, EXACT, identity, takes_either_layout=True),
    OnnxOp(
        "Reshape",
        no_axes,
        EXACT,
        _reshape,
        reshapes=True,
        is_parametric=True,
        shape_input=ShapeInput(1, _reshaped_batch),
    ),
    OnnxOp("Squeeze", no_axes, EXACT, _reshape, reshapes=True, is_parametric=True),
    OnnxOp("Unsqueeze", no_axes, EXACT, _reshape, reshapes=True, is_parametric=True),
)
