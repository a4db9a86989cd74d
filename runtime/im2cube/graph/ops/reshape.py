"""Operators that change at most a tensor's shape."""

from dataclasses import dataclass

from im2cube.graph import Imported, OnnxOp, Operator
from im2cube.graph.rounding import EXACT
from im2cube.model import NodeContext, Unhandled, indexing


@dataclass(frozen=True)
class Reshape(Operator):
    """Keeps the elements, their order and their type."""

    moves_data = True
    is_batchwise = True


def _reshape(context: NodeContext) -> Imported:
    return Imported(Reshape(), [indexing.RESHAPES[context.node.op_type](context)])


def identity(context: NodeContext) -> Imported:
    return Imported(Reshape(), [context.shape()])


def _dropout(context: NodeContext) -> Imported:
    if context.has_extra_outputs or any(context.setting("training_mode", 2)):
        raise Unhandled("training")
    return identity(context)


ONNX_OPS = (
    OnnxOp("Dropout", EXACT, _dropout, is_parametric=True, takes_either_layout=True),
    OnnxOp("Flatten", EXACT, _reshape),
    OnnxOp("Identity", EXACT, identity, takes_either_layout=True),
    OnnxOp("Reshape", EXACT, _reshape, is_parametric=True, shape_input=1),
    OnnxOp("Squeeze", EXACT, _reshape, is_parametric=True),
    OnnxOp("Unsqueeze", EXACT, _reshape, is_parametric=True),
)
