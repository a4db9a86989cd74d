"""Slice and Gather, on the channels or on the rows and columns."""

import numpy as np

from im2cube.errors import ModelError
from im2cube.graph import indexing
from im2cube.graph.context import NodeContext
from im2cube.graph.onnx_op import Imported, OnnxOp
from im2cube.graph.ops.resize import sample
from im2cube.graph.rounding import EXACT


def _slice(context: NodeContext) -> Imported:
    ranges = indexing.slice_ranges(context)
    changed = [taken != range(size) for taken, size in zip(ranges, context.shape(), strict=True)]
    return sample(
        context, tuple(map(len, ranges)), changed, lambda axis: indexing.to_indices(ranges[axis])
    )


def _gather(context: NodeContext) -> Imported:
    shape, axis = context.shape(), context.axis(context.attribute("axis", 0))
    result = (*shape[:axis], *context.shape(1), *shape[axis + 1 :])
    if len(context.shape(1)) != 1 or not context.is_constant(1):
        return Imported(None, [result])
    indices = context.value(1).astype(np.int64)
    if ((indices < -shape[axis]) | (indices >= shape[axis])).any():
        raise ModelError(f"an index is out of range for an axis of size {shape[axis]}")
    changed = [each == axis for each in range(len(shape))]
    return sample(context, result, changed, lambda _: indices % shape[axis])


ONNX_OPS = (
    OnnxOp("Gather", EXACT, _gather, takes_either_layout=True),
    OnnxOp("Slice", EXACT, _slice, is_parametric=True, takes_either_layout=True),
)
