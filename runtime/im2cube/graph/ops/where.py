"""Where with a constant condition, as in a masked attention."""

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, as_float32
from im2cube.graph import Imported, OnnxOp
from im2cube.graph.axes import (
    no_axes,
)
from im2cube.graph.ops.formula import import_formula
from im2cube.graph.rounding import EXACT
from im2cube.graph.terms import Constant, Term, apply
from im2cube.model import NodeContext, Unhandled


def _where(context: NodeContext) -> Imported:
    """It selects bits, so that not even a NaN comes through from the other side."""
    dtype = context.tensors[context.node.inputs[1]].dtype
    if not context.is_constant(0) or dtype.hasobject:
        raise Unhandled("a condition that is computed from data")
    shape = np.broadcast_shapes(*map(context.shape, range(3)))

    def masked(index: int, term: Term, taken: Array) -> Term:
        if context.is_constant(index):
            return Constant(as_float32(np.where(taken, context.value(index), 0)))
        return apply("and", term, Constant(np.asarray(-taken.astype(np.int32)).view(FLOAT32)))

    def build(_: Term, first: Term, second: Term) -> Term:
        condition = context.value(0)
        return apply("or", masked(1, first, condition), masked(2, second, ~condition))

    imported = import_formula(context, build, shape)
    return Imported(imported.op, [shape], imported.operands, dtype)


ONNX_OPS = (OnnxOp("Where", no_axes, EXACT, _where),)
