"""Slice, and Gather with constant indices."""

from collections.abc import Iterable

import numpy as np

from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.graph.axes import (
    attribute_axis,
    changed_axes,
)
from im2cube.graph.ops.gather import gathered
from im2cube.graph.rounding import EXACT
from im2cube.model import Emit, NodeContext, indexing


def _is_sliced(context: NodeContext) -> list[bool]:
    """For each axis, whether a Slice takes anything but all of it in order."""
    pairs = zip(indexing.slice_ranges(context), context.shape(), strict=True)
    return [taken != range(size) for taken, size in pairs]


def _slice(context: NodeContext) -> Imported:
    ranges = indexing.slice_ranges(context)
    changed = _is_sliced(context)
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


def _gather_axes(context: NodeContext, index: int) -> Iterable[int]:
    """The data's axis that is indexed. Each of the indices is used alone."""
    return () if index else attribute_axis(0)(context, 0)


def _gather_as_reshape(context: NodeContext, emit: Emit) -> None:
    """Emits a Reshape for a Gather of every element in order, as PyTorch exports some views."""
    if len(context.node.reads) != 2 or not context.is_constant(1):
        return
    indices = context.value(1)
    takes_all = indices.ndim and context.shape() == (indices.size,)
    if takes_all and (indices.ravel() == np.arange(indices.size)).all():
        emit("Reshape", context.node.inputs[0], np.array(indices.shape, np.int64))


ONNX_OPS = (
    OnnxOp(
        "Gather",
        _gather_axes,
        EXACT,
        _gather,
        _gather_by_list,
        takes_either_layout=True,
        as_reshape=_gather_as_reshape,
    ),
    OnnxOp(
        "Slice",
        changed_axes(_is_sliced),
        EXACT,
        _slice,
        is_parametric=True,
        takes_either_layout=True,
    ),
)
