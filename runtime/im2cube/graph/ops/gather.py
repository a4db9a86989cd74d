"""Operators that join or cut tensors. On the channel axis, they gather channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.graph import indexing
from im2cube.graph.context import NodeContext
from im2cube.graph.indexing import with_size
from im2cube.graph.limits import check_size
from im2cube.graph.onnx_op import Imported, OnnxOp
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.rounding import EXACT
from im2cube.graph.steps import Operator


@dataclass(frozen=True, eq=False)
class GatherChannels(Operator):
    """Concat, Split, Slice, Pad and shuffle on channels.

    Channel j of output i is channel `indices[i][j]` of the inputs laid end to end; -1 gives zeros.
    """

    indices: tuple[Array, ...]

    moves_data = True
    is_batchwise = True

    def with_outputs(self, wanted: Sequence[int]) -> Self:
        return replace(self, indices=tuple(self.indices[index] for index in wanted))


def _concat(context: NodeContext) -> Imported:
    axis = context.axis(context.attribute("axis"))
    tensors = [context.tensors[name] for name in context.node.inputs]
    if len({(len(t.shape), with_size(t.shape, axis, 0), t.dtype) for t in tensors}) > 1:
        given = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors)
        raise ModelError(f"the inputs may differ only on axis {axis}; got {given}")
    shape = with_size(context.shape(), axis, sum(tensor.shape[axis] for tensor in tensors))
    check_size("the output", shape, context.dtype)
    operands = [index for index, tensor in enumerate(tensors) if tensor.size]
    if len(operands) == 1:
        return Imported(Reshape(), [shape], operands)
    op = GatherChannels((np.arange(shape[axis]),)) if context.stored_axis(axis) == 1 else None
    return Imported(op, [shape], operands)


def _split(context: NodeContext) -> Imported:
    axis, ranges = indexing.split_ranges(context)
    op = (
        GatherChannels(tuple(map(indexing.to_indices, ranges)))
        if context.stored_axis(axis) == 1
        else None
    )
    return Imported(op, [with_size(context.shape(), axis, len(part)) for part in ranges])


ONNX_OPS = (
    OnnxOp("Concat", EXACT, _concat, takes_either_layout=True),
    OnnxOp("Expand", EXACT, is_parametric=True, shape_input=1),
    OnnxOp("Split", EXACT, _split, is_parametric=True, takes_either_layout=True),
    OnnxOp("Tile", EXACT, is_parametric=True),
)
