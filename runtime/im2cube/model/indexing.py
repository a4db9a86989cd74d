"""Shapes, axes and index ranges from a node's attributes and inputs, for any opset."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from im2cube.common.arrays import Array, Shape, broadcast_shapes
from im2cube.errors import ModelError
from im2cube.model import NodeContext, Unhandled


def reshaped(context: NodeContext) -> Shape:
    shape, target = context.shape(), context.value(1).ravel().tolist()
    sizes = list(target)
    if not context.attribute("allowzero", 0):
        sizes[: len(shape)] = [new or old for new, old in zip(target, shape, strict=False)]
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = math.prod(shape) // rest
    if min(sizes, default=0) < 0 or math.prod(sizes) != math.prod(shape):
        raise ModelError(f"cannot reshape {list(shape)} to {target}")
    return tuple(sizes)


def flattened(context: NodeContext) -> Shape:
    shape, axis = context.shape(), context.attribute("axis", 1)
    axis = axis if axis == len(shape) else context.axis(axis)
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def squeezed(context: NodeContext) -> Shape:
    shape = context.shape()
    axes = [context.axis(axis) for axis in context.setting("axes", 1)]
    if any(shape[axis] != 1 for axis in axes):
        raise ModelError(f"cannot squeeze the axes {axes} of {list(shape)}")
    return tuple(n for axis, n in enumerate(shape) if (axis not in axes if axes else n != 1))


def unsqueezed(context: NodeContext) -> Shape:
    shape, axes = list(context.shape()), context.setting("axes", 1)
    for axis in sorted(context.axis(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return tuple(shape)


RESHAPES = {"Flatten": flattened, "Reshape": reshaped, "Squeeze": squeezed, "Unsqueeze": unsqueezed}


def permutation(context: NodeContext) -> tuple[int, ...]:
    axes = list(range(len(context.shape())))
    if sorted(perm := context.attribute("perm", axes[::-1])) != axes:
        raise ModelError(f"perm must be an order of {axes}; got {perm}")
    return tuple(perm)


def slice_ranges(context: NodeContext) -> list[range]:
    """The indices that a Slice takes on each axis."""
    shape = context.shape()
    starts, ends = context.setting("starts", 1), context.setting("ends", 2)
    axes = context.setting("axes", 3) or range(len(starts))
    steps = context.setting("steps", 4) or [1] * len(starts)
    ranges = [range(size) for size in shape]
    for start, end, axis, step in zip(starts, ends, map(context.axis, axes), steps, strict=True):
        # Going backwards from before the first element, ONNX takes it and Python does not.
        ranges[axis] = range(shape[axis])[max(start, -shape[axis]) : end : step]
    return ranges


def split_ranges(context: NodeContext) -> tuple[int, list[range]]:
    """The axis of a Split, and each output's indices on it."""
    axis, parts = context.axis(context.attribute("axis", 0)), len(context.node.outputs)
    size = context.shape()[axis]
    even = -(-size // parts)
    sizes = context.setting("split", 1) or [even] * (parts - 1) + [size - even * (parts - 1)]
    if len(sizes) != parts or sum(sizes) != size or min(sizes) < 0:
        raise ModelError(f"cannot split an axis of size {size} into {parts} outputs of {sizes}")
    return axis, [range(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


def pad_widths(context: NodeContext) -> list[tuple[int, int]]:
    """The widths that a Pad adds before and after each axis. A negative width crops."""
    shape, pads = context.shape(), context.setting("pads", 1)
    axes = context.setting("axes", 3) or range(len(shape))
    if len(pads) != 2 * len(axes):
        raise ModelError(f"pads must have {2 * len(axes)} values; got {pads}")
    widths = [(0, 0)] * len(shape)
    for axis, before, after in zip(map(context.axis, axes), pads, pads[len(axes) :], strict=False):
        if before + after < -shape[axis]:
            raise ModelError(f"the pads {pads} crop more than the input {list(shape)} has")
        widths[axis] = before, after
    return widths


def reduced_axes(context: NodeContext) -> tuple[int, ...]:
    axes = context.setting("axes", 1)
    if not axes and not context.attribute("noop_with_empty_axes", 0):
        return tuple(range(len(context.shape())))
    return tuple(sorted({context.axis(axis) for axis in axes}))


def softmax_axes(context: NodeContext) -> range:
    """The axes of a Softmax or its kin. Before opset 13, they are all from `axis` on."""
    if context.node.opset < 13:
        return range(context.axis(context.attribute("axis", 1)), len(context.shape()))
    axis = context.axis(context.attribute("axis", -1))
    return range(axis, axis + 1)


def along_axis(constant: Array, shape: Shape, axis: int) -> Array | None:
    """A constant's value at each index of `axis`, or None if it varies along another axis.

    The constant is first broadcast to `shape`.
    """
    sizes = (1,) * (len(shape) - constant.ndim) + constant.shape
    if len(sizes) != len(shape) or len(shape) < 2 or sizes[axis] not in (1, shape[axis]):
        return None
    if constant.size != sizes[axis]:
        return None
    return np.full(shape[axis], constant.ravel(), np.float32)


def broadcast_shape(context: NodeContext) -> Shape:
    """The result's shape, for an element-wise node."""
    tensors = [context.tensors[name] for name in context.node.inputs]
    if len(tensors) != 2 and context.node.op_type not in ("Max", "Mean", "Min", "Sum"):
        raise Unhandled(f"{len(tensors)} inputs")
    if len({tensor.dtype for tensor in tensors}) > 1:
        given = " and ".join(str(tensor.dtype) for tensor in tensors)
        raise ModelError(f"the inputs must have one type; got {given}")
    try:
        return broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        given = " and ".join(str(list(tensor.shape)) for tensor in tensors)
        raise ModelError(f"the shapes {given} do not broadcast") from None


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


def with_rank(shape: Sequence[int], rank: int) -> Shape:
    """The shape with leading axes of size 1, as broadcasting adds them."""
    return *[1] * (rank - len(shape)), *shape


def to_indices(indices: range) -> Array:
    return np.arange(indices.start, indices.stop, indices.step)
