"""Slice, and Gather with constant indices."""

import numpy as np

from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.graph.ops.gather import gathered
from im2cube.graph.rounding import EXACT
from im2cube.model import Emit, NodeContext, indexing


def _slice(context: NodeContext) -> Imported:
    ranges = indexing.slice_ranges(context)
    changed = [taken != range(size) for taken, size in zip(ranges, context.shape(), strict=True)]
    return gathered(
        context, tuple(map(len, ranges)), changed, lambda axis: indexing.to_indices(ranges[axis])
    )


def _gather(context: NodeContext) -> Imported:
    shape, axis = context.shape(), context.axis(context.attribute("axis", 0))
    result = (*shape[:axis], *context.shape(1), *shape[axis + 1 :])
    if not context.is_constant(1):
        return Imported.on_host("indices that the graph computes or is fed", [result])
    indices = context.value(1).astype(np.int64)
    if ((indices < -shape[axis]) | (indices >= shape[axis])).any():
        raise ModelError(f"an index is out of range for an axis of size {shape[axis]}")
    if indices.ndim != 1:
        return Imported(None, [result])
    changed = [each == axis for each in range(len(shape))]
    return gathered(context, result, changed, lambda _: indices % shape[axis])


def _gather_by_list(context: NodeContext, emit: Emit) -> None:
    """Indices of any rank are a list, and then a Reshape."""
    axis, indices = context.attribute("axis", 0), context.value(1).ravel()
    taken = emit("Gather", context.node.inputs[0], indices, axis=axis)
    emit("Reshape", taken, np.array(context.tensors[context.node.outputs[0]].shape, np.int64))


ONNX_OPS = (
    OnnxOp("Gather", EXACT, _gather, _gather_by_list, takes_either_layout=True),
    OnnxOp("Slice", EXACT, _slice, is_parametric=True, takes_either_layout=True),
)
