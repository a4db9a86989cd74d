"""Operators that copy elements, exact to the bit, and those that make shapes."""

import math
from typing import Any

import numpy as np

from im2cube.common.arrays import Array
from im2cube.model import NodeContext, Unhandled, indexing
from im2cube.model.limits import check_size
from im2cube.reference.ops import Function, exact


def reshape(context: NodeContext) -> Array:
    return context.value(0).reshape(indexing.RESHAPES[context.node.op_type](context))


def dropout(context: NodeContext) -> list[Array]:
    if any(context.setting("training_mode", 2)):
        raise Unhandled
    x = context.value(0)
    return [x, np.ones(x.shape, bool if context.node.opset >= 10 else x.dtype)]


def concat(context: NodeContext) -> Array:
    parts = [context.value(index) for index in range(len(context.node.inputs))]
    return np.concatenate(parts, context.attribute("axis"))


def _as_slice(indices: range) -> slice:
    if not indices:
        return slice(0)
    return slice(indices.start, indices.stop if indices.stop >= 0 else None, indices.step)


def slice_(context: NodeContext) -> Array:
    return context.value(0)[tuple(map(_as_slice, indexing.slice_ranges(context)))]


def split(context: NodeContext) -> list[Array]:
    axis, ranges = indexing.split_ranges(context)
    return np.split(context.value(0), [part.stop for part in ranges[:-1]], axis)


def pad(context: NodeContext) -> Any:
    x = context.value(0)
    widths = indexing.pad_widths(context)
    mode = context.attribute("mode", "constant")
    if not widths:
        return x
    crop = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)
    if mode != "constant":
        return np.pad(x[crop], np.maximum(widths, 0), mode)
    (value,) = context.setting("value", 2) or [0]
    return np.pad(x, np.maximum(widths, 0), constant_values=np.array(value, x.dtype))[crop]


def center_crop_pad(context: NodeContext) -> Any:
    """CenterCropPad. Of an odd difference, the larger half is cropped or padded at the end."""
    x = context.value(0)
    axes, sizes = context.attribute("axes", range(x.ndim)), list(x.shape)
    for axis, size in zip(axes, context.value(1).tolist(), strict=True):
        sizes[context.axis(axis)] = size
    check_size("the output", sizes, x.dtype)
    y = np.zeros(sizes, x.dtype)
    common = np.minimum(sizes, x.shape)

    def centre(whole: Array) -> tuple[slice, ...]:
        starts = (whole.shape - common) // 2
        return tuple(map(slice, starts, starts + common))

    y[centre(y)] = x[centre(x)]
    return y


def shape(context: NodeContext) -> Array:
    sizes = context.shape()
    return np.array(
        sizes[context.attribute("start", 0) : context.attribute("end", len(sizes))], np.int64
    )


def constant_of_shape(context: NodeContext) -> Array:
    value = context.attribute("value", np.zeros(1, np.float32))
    check_size("the output", context.value(0).tolist(), value.dtype)
    return np.full(context.value(0).tolist(), value.reshape(()), value.dtype)


def expand(context: NodeContext) -> Array:
    x = context.value(0)
    sizes = np.broadcast_shapes(x.shape, context.value(1).ravel().tolist())
    check_size("the output", sizes, x.dtype)
    return np.broadcast_to(x, sizes)


def range_(context: NodeContext) -> Array:
    start, limit, delta = (context.value(index).item() for index in range(3))
    count = max(math.ceil((limit - start) / delta), 0)
    check_size("the output", [count], context.dtype)
    return np.asarray(start + np.arange(count) * delta, context.dtype)


_EXACT: dict[str, Function] = {
    **dict.fromkeys(indexing.RESHAPES, reshape),
    "CenterCropPad": center_crop_pad,
    "Concat": concat,
    "ConstantOfShape": constant_of_shape,
    "Dropout": dropout,
    "Expand": expand,
    "Gather": lambda context: context.value(0).take(context.value(1), context.attribute("axis", 0)),
    "Identity": lambda context: context.value(0),
    "Pad": pad,
    "Range": range_,
    "Shape": shape,
    "Size": lambda context: np.array(context.value(0).size, np.int64),
    "Slice": slice_,
    "Split": split,
    "Transpose": lambda context: context.value(0).transpose(indexing.permutation(context)),
}
REFERENCE_OPS = exact(_EXACT)
