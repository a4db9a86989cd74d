"""Operators that reshape, pick, pad or resample."""

from collections.abc import Callable, Sequence

import numpy as np

from im2cube.common.arrays import PRECISIONS, Array, Shape
from im2cube.errors import ModelError
from im2cube.graph import indexing, sampling
from im2cube.graph.context import NodeContext, Unhandled
from im2cube.graph.limits import check_size
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.gather import GatherChannels
from im2cube.graph.ops.pad import Pad
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.resize import Resize, Taps
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.protos import to_dtype
from im2cube.graph.rules import Rule, Translation
from im2cube.graph.steps import Operator


def reshape(context: NodeContext) -> Translation:
    return Translation(Reshape(), [indexing.RESHAPES[context.node.op_type](context)])


def identity(context: NodeContext) -> Translation:
    return Translation(Reshape(), [context.shape()])


def dropout(context: NodeContext) -> Translation:
    if context.has_extra_outputs or any(context.setting("training_mode", 2)):
        raise Unhandled
    return identity(context)


def cast(context: NodeContext) -> Translation:
    """Between floats it is arithmetic that changes nothing: a device has its own precision."""
    dtype = to_dtype(context.attribute("to"))
    if dtype == context.dtype:
        return identity(context)
    if dtype not in PRECISIONS.values():
        raise Unhandled
    return Translation(Activation("clip", -np.inf, np.inf), [context.shape()], dtype=dtype)


def transpose(context: NodeContext) -> Translation:
    perm = indexing.permutation(context)
    moved = [axis for axis in perm if context.shape()[axis] != 1]
    op = Reshape() if moved == sorted(moved) else Transpose(perm)
    return Translation(op, [tuple(context.shape()[axis] for axis in perm)])


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


def concat(context: NodeContext) -> Translation:
    axis = context.axis(context.attribute("axis"))
    tensors = [context.tensors[name] for name in context.node.inputs]
    if len({(len(t.shape), _resized(t.shape, axis, 0), t.dtype) for t in tensors}) > 1:
        given = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors)
        raise ModelError(f"the inputs may differ only on axis {axis}; got {given}")
    shape = _resized(context.shape(), axis, sum(tensor.shape[axis] for tensor in tensors))
    check_size("the output", shape, context.dtype)
    operands = [index for index, tensor in enumerate(tensors) if tensor.size]
    if len(operands) == 1:
        return Translation(Reshape(), [shape], operands)
    op = GatherChannels((np.arange(shape[axis]),)) if context.stored_axis(axis) == 1 else None
    return Translation(op, [shape], operands)


def split(context: NodeContext) -> Translation:
    axis, ranges = indexing.split_ranges(context)
    op = GatherChannels(tuple(map(_indices, ranges))) if context.stored_axis(axis) == 1 else None
    return Translation(op, [_resized(context.shape(), axis, len(part)) for part in ranges])


def _indices(indices: range) -> Array:
    return np.arange(indices.start, indices.stop, indices.step)


def _taps(positions: Array) -> Taps:
    low, high = np.floor(positions), np.ceil(positions)
    return Taps(low.astype(np.int64), high.astype(np.int64), (positions - low).astype(np.float32))


def _sample(
    context: NodeContext, shape: Shape, changed: Sequence[bool], positions: Callable[[int], Array]
) -> Translation:
    """An output that is the input read at `positions(axis)` along each changed axis."""
    check_size("the output", shape, context.dtype)
    stored = context.stored(range(len(shape)))
    moved = {place for place, axis in enumerate(stored) if changed[axis]}
    op: Operator | None = None
    if not moved:
        op = Reshape()
    elif moved == {1} and (picks := positions(stored[1])).dtype.kind == "i":
        op = GatherChannels((picks,))
    elif min(moved) >= 2 and len(shape) <= 4:
        plane = [
            positions(axis) if changed[axis] else np.arange(shape[axis]) for axis in stored[2:]
        ]
        rows, columns = [np.zeros(1), *plane][-2:]
        op = Resize(_taps(rows), _taps(columns))
    return Translation(op, [shape])


def slice_(context: NodeContext) -> Translation:
    ranges = indexing.slice_ranges(context)
    changed = [taken != range(size) for taken, size in zip(ranges, context.shape(), strict=True)]
    return _sample(context, tuple(map(len, ranges)), changed, lambda axis: _indices(ranges[axis]))


def gather(context: NodeContext) -> Translation:
    shape, axis = context.shape(), context.axis(context.attribute("axis", 0))
    result = (*shape[:axis], *context.shape(1), *shape[axis + 1 :])
    if len(context.shape(1)) != 1 or not context.is_constant(1):
        return Translation(None, [result])
    indices = context.value(1).astype(np.int64)
    if ((indices < -shape[axis]) | (indices >= shape[axis])).any():
        raise ModelError(f"an index is out of range for an axis of size {shape[axis]}")
    changed = [each == axis for each in range(len(shape))]
    return _sample(context, result, changed, lambda _: indices % shape[axis])


def pad(context: NodeContext) -> Translation:
    sizes, widths = context.shape(), indexing.pad_widths(context)
    shape = tuple(size + sum(width) for size, width in zip(sizes, widths, strict=True))
    mode, (value,) = context.attribute("mode", "constant"), context.setting("value", 2) or [0.0]
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ModelError(f"mode must be constant, edge, reflect or wrap; got {mode!r}")

    def positions(axis: int) -> Array:
        before, after = widths[axis]
        if mode == "constant":
            indices = np.arange(-before, sizes[axis] + after)
            return np.where((indices >= 0) & (indices < sizes[axis]), indices, -1)
        kept = np.arange(max(-before, 0), sizes[axis] - max(-after, 0))
        return np.asarray(np.pad(kept, (max(before, 0), max(after, 0)), mode))

    stored = context.stored(widths)
    grown = {axis for axis, width in enumerate(stored) if max(width) > 0}
    plane = [side for width in stored[2:] for side in width]
    if mode != "constant" or not grown or (grown == {1} and value == 0 and not any(plane)):
        return _sample(context, shape, [any(width) for width in widths], positions)
    if len(shape) not in (3, 4) or any(stored[0] + stored[1]) or min(plane) < 0:
        return Translation(None, [shape])
    top, bottom, left, right = [0, 0, *plane][-4:]
    return Translation(Pad((top, bottom, left, right), float(value)), [shape])


def resize(context: NodeContext) -> Translation:
    stretches = sampling.stretches(context)
    shape = tuple(stretch.count for stretch in stretches)
    changed = [not stretch.is_identity for stretch in stretches]
    try:
        return _sample(
            context, shape, changed, lambda axis: sampling.positions(context, stretches[axis])
        )
    except Unhandled:
        return Translation(None, [shape])


RULES: dict[str, Rule] = {
    **dict.fromkeys(indexing.RESHAPES, reshape),
    "Cast": cast,
    "Concat": concat,
    "Dropout": dropout,
    "Gather": gather,
    "Identity": identity,
    "Pad": pad,
    "Resize": resize,
    "Slice": slice_,
    "Split": split,
    "Transpose": transpose,
    "Upsample": resize,
}
