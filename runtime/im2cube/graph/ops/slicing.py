"""Operators that read their input at fixed indices: Slice, Gather, Pad, Tile and Expand."""

from collections.abc import Iterable

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.graph.axes import BatchPlace, ShapeInput, attribute_axis, changed_axes, no_axes
from im2cube.graph.ops.gather import gathered
from im2cube.graph.rounding import EXACT
from im2cube.model import Emit, NodeContext, indexing
from im2cube.model.indexing import with_rank


def _is_sliced(context: NodeContext) -> list[bool]:
    """A flag for each axis: whether a Slice takes anything but all of it, in order."""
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
    """Emits a Gather with indices of any rank as a Gather with a list, and then a Reshape."""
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


def _pad(context: NodeContext) -> Imported:
    """Imports a Pad, in any mode and on any axis. A negative width crops."""
    sizes, widths = context.shape(), indexing.pad_widths(context)
    shape = tuple(size + sum(width) for size, width in zip(sizes, widths, strict=True))
    mode, (value,) = context.attribute("mode", "constant"), context.setting("value", 2) or [0]
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ModelError(f"mode must be constant, edge, reflect or wrap; got {mode!r}")

    def positions(axis: int) -> Array:
        before, after = widths[axis]
        if mode == "constant":
            indices = np.arange(-before, sizes[axis] + after)
            return np.where((indices >= 0) & (indices < sizes[axis]), indices, -1)
        kept = np.arange(max(-before, 0), sizes[axis] - max(-after, 0))
        return np.asarray(np.pad(kept, (max(before, 0), max(after, 0)), mode))

    return gathered(context, shape, [any(width) for width in widths], positions, value)


_PADDED_AXES = changed_axes(lambda context: map(any, indexing.pad_widths(context)))


def _repeated(context: NodeContext, shape: Shape) -> Imported:
    sizes = context.shape()
    changed = [new != old for new, old in zip(shape, sizes, strict=True)]
    return gathered(context, shape, changed, lambda axis: np.arange(shape[axis]) % sizes[axis])


def _tile(context: NodeContext) -> Imported:
    sizes, repeats = context.shape(), context.value(1).ravel().tolist()
    if len(repeats) != len(sizes) or min(repeats, default=0) < 0:
        raise ModelError(f"repeats must be {len(sizes)} numbers from 0; got {repeats}")
    return _repeated(context, tuple(n * times for n, times in zip(sizes, repeats, strict=True)))


def _expand(context: NodeContext) -> Imported:
    sizes, wanted = context.shape(), context.value(1).ravel().tolist()
    rank = max(len(sizes), len(wanted))
    pairs = list(zip(with_rank(sizes, rank), with_rank(wanted, rank), strict=True))
    if any(new < 0 or (new != old and 1 not in (old, new)) for old, new in pairs):
        raise ModelError(f"cannot expand {list(sizes)} to {wanted}")
    shape = tuple(new if old == 1 else old for old, new in pairs)
    return _repeated(context, shape) if rank == len(sizes) else Imported(None, [shape])


def _expand_to_higher_rank(context: NodeContext, emit: Emit) -> None:
    wanted = context.value(1)
    sizes = np.array(with_rank(context.shape(), wanted.size), np.int64)
    emit("Expand", emit("Reshape", context.node.inputs[0], sizes), wanted)


def _expanded_batch(context: NodeContext, place: BatchPlace, batch: int) -> int | None:
    """The entry of an Expand's shape that holds the batch. A 1 is broadcast, and so holds none."""
    wanted = context.value(1)
    at = place.axis + len(wanted) - len(context.shape())
    return at if at >= 0 and wanted[at] > 1 else None


_TILED_AXES = changed_axes(lambda context: context.value(1) != 1)


ONNX_OPS = (
    OnnxOp(
        "Expand",
        no_axes,
        EXACT,
        _expand,
        _expand_to_higher_rank,
        is_parametric=True,
        shape_input=ShapeInput(1, _expanded_batch),
    ),
    OnnxOp(
        "Gather",
        _gather_axes,
        EXACT,
        _gather,
        _gather_by_list,
        takes_either_layout=True,
        as_reshape=_gather_as_reshape,
    ),
    OnnxOp("Pad", _PADDED_AXES, EXACT, _pad, is_parametric=True, takes_either_layout=True),
    OnnxOp(
        "Slice",
        changed_axes(_is_sliced),
        EXACT,
        _slice,
        is_parametric=True,
        takes_either_layout=True,
    ),
    OnnxOp("Tile", _TILED_AXES, EXACT, _tile, is_parametric=True, takes_either_layout=True),
)
