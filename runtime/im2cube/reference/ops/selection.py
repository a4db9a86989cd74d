"""Operators that find, pick or place elements by indices that are data."""

import math
from typing import Any

import numpy as np

from im2cube.common.arrays import BFLOAT16, Array
from im2cube.errors import ModelError
from im2cube.model import NodeContext, Unhandled
from im2cube.model.limits import check_size
from im2cube.reference.ops import Function, exact

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_CHUNK = 128  # boxes that are compared with one another at once


def _non_zero(context: NodeContext) -> Array:
    x = context.value(0)
    return np.array(x.nonzero(), np.int64) if x.ndim else np.empty((0, int(bool(x))), np.int64)


def _gather_nd(context: NodeContext) -> Array:
    x, indices = context.value(0), context.value(1)
    batch, depth = context.attribute("batch_dims", 0), indices.shape[-1]
    if not batch and depth == 1:
        return x.take(indices[..., 0], 0)
    leading = np.indices(indices.shape[:-1], sparse=True)[:batch]
    return np.asarray(x[(*leading, *(indices[..., axis] for axis in range(depth)))])


def _places(context: NodeContext) -> tuple[Array, ...]:
    """Each index of the second input, with its own position on the other axes."""
    indices = context.value(1)
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[context.axis(context.attribute("axis", 0))] = indices
    return tuple(places)


def _scatter(context: NodeContext, places: tuple[Array, ...]) -> Array:
    y = context.value(0).copy()
    if not places:
        raise Unhandled
    if (reduction := context.attribute("reduction", "none")) == "none":
        y[places] = context.value(2)
    elif reduction in _COMBINE:
        _COMBINE[reduction].at(y, places, context.value(2))
    else:
        raise Unhandled
    return y


def _max_unpool(context: NodeContext) -> Array:
    """MaxUnpool, whose indices count through the whole output, batch and channels included."""
    x, kernel = context.value(0), context.attribute("kernel_shape")
    strides = np.array(context.attribute("strides", [1] * len(kernel)))
    pads = np.reshape(context.attribute("pads", [0] * 2 * len(kernel)), (2, -1)).sum(0)
    plane = (np.array(x.shape[2:]) - 1) * strides + kernel - pads
    y = np.zeros(context.setting("output_shape", 2) or (*x.shape[:2], *plane), x.dtype)
    y.put(context.value(1), x)
    return y


def _one_hot(context: NodeContext) -> Array:
    """OneHot. An index out of range switches nothing on."""
    indices, depth = context.value(0).astype(np.int64), int(context.value(1).item())
    check_size("the output", (*indices.shape, depth), context.value(2).dtype)
    hot = np.where(indices < 0, indices + depth, indices)[..., np.newaxis] == np.arange(depth)
    return np.asarray(np.moveaxis(context.value(2).take(hot), -1, context.attribute("axis", -1)))


def _unique(context: NodeContext) -> list[Array]:
    x, axis = context.value(0), context.node.attributes.get("axis")
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if context.attribute("sorted", 1) else np.argsort(firsts)
    places = np.argsort(order)[inverse.ravel()]
    return [values.take(order, axis), firsts[order], places, counts[order]]


def _top_k(context: NodeContext) -> list[Array]:
    """TopK. Of equal elements the first wins. NaN counts as the largest, so it is not hidden."""
    (k,), axis = context.setting("k", 1), context.axis(context.attribute("axis", -1))
    x = context.value(0).swapaxes(axis, -1)
    if not 0 <= k <= x.shape[-1]:
        raise ModelError(f"k must be from 0 to {x.shape[-1]}; got {k}")
    keys = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    if keys.dtype.kind not in "iu":
        keys = np.fmin(keys.astype(np.float32) if keys.dtype == BFLOAT16 else keys, np.inf)
    if context.attribute("largest", 1):
        keys = ~keys if keys.dtype.kind in "iu" else -keys
    # Only the elements up to each row's k-th are sorted.
    last = np.partition(keys, k - 1)[:, k - 1 : k] if k else keys
    found = np.flatnonzero(keys <= last)
    rows, columns = np.divmod(found, max(keys.shape[1], 1))
    order = np.lexsort((keys.take(found), rows))
    chosen = np.searchsorted(rows, np.arange(len(keys)))[:, np.newaxis] + np.arange(k)
    indices = columns[order[chosen]].reshape(*x.shape[:-1], k)
    return [each.swapaxes(axis, -1) for each in (np.take_along_axis(x, indices, -1), indices)]


def _non_max_suppression(context: NodeContext) -> Array:
    boxes, scores = context.value(0), context.value(1)
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ModelError(
            "boxes and scores must be [batch, boxes, 4] and [batch, classes, boxes]; "
            f"got {list(boxes.shape)} and {list(scores.shape)}"
        )
    (most,), (overlap,) = context.setting("", 2) or [0], context.setting("", 3) or [0.0]
    if not 0 <= overlap <= 1:
        raise ModelError(f"iou_threshold must be from 0 to 1; got {overlap}")
    passed = np.ones(scores.shape, bool)
    for threshold in context.setting("", 4):
        passed = scores > threshold
    selected = [np.empty((0, 3), np.int64)]
    for item, item_boxes in enumerate(boxes if most > 0 else ()):
        table = _box_table(item_boxes, context.attribute("center_point_box", 0))
        for label in np.flatnonzero(passed[item].any(1)):
            found = np.flatnonzero(passed[item, label])
            ranked = found[np.argsort(-scores[item, label, found], kind="stable")]
            kept = ranked[_survivors(table.take(ranked, 1), overlap, most)]
            selected.append(np.stack(np.broadcast_arrays(item, label, kept), 1))
    return np.concatenate(selected)


def _box_table(boxes: Array, centred: bool) -> Array:
    """A table with a column for each box: its lower and upper coordinates, and its area."""
    first, second = boxes.T[:2], boxes.T[2:]
    if centred:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.concatenate([low, high, (high - low).prod(0, keepdims=True)])


def _survivors(table: Array, overlap: float, most: int) -> Array:
    """The first `most` boxes that no earlier survivor overlaps by more than `overlap`."""
    # Exporters shift each class's boxes apart, and boxes that cannot touch need no comparing.
    by_start = np.argsort(table[0])
    gaps = np.flatnonzero(np.maximum.accumulate(table[2, by_start])[:-1] < table[0, by_start[1:]])
    cuts = gaps[np.unique(gaps // _CHUNK, return_index=True)[1]] + 1
    groups = map(np.sort, np.split(by_start, cuts))
    kept = [group[_greedy(table.take(group, 1), overlap, most)] for group in groups]
    return np.sort(np.concatenate(kept))[:most]


def _greedy(table: Array, overlap: float, most: int) -> list[int]:
    kept: list[int] = []
    for start in range(0, table.shape[1], _CHUNK):
        if len(kept) >= most:
            break
        chunk = np.arange(start, min(start + _CHUNK, table.shape[1]))
        if kept:
            chunk = chunk[~_overlaps(table.take(kept, 1), table.take(chunk, 1), overlap).any(0)]
        columns = table.take(chunk, 1)
        # Each box's row, as the bits of an integer, has the boxes that it suppresses.
        rows = np.packbits(_overlaps(columns, columns, overlap), axis=1, bitorder="little")
        data, width, suppressed = rows.tobytes(), rows.shape[1], 0
        for at, box in enumerate(chunk.tolist()):
            if not suppressed >> at & 1:
                kept.append(box)
                suppressed |= int.from_bytes(data[at * width : (at + 1) * width], "little")
    return kept


def _overlaps(rows: Array, columns: Array, overlap: float) -> Any:
    rows, columns = rows[:, :, np.newaxis], columns[:, np.newaxis]
    sides = np.minimum(rows[2:4], columns[2:4])
    sides -= np.maximum(rows[:2], columns[:2])
    common = sides[0] * sides[1]
    union = rows[4] + columns[4]
    union -= common
    return (np.divide(common, union, out=common) > overlap) & (sides[0] > 0) & (sides[1] > 0)


_EXACT: dict[str, Function] = {
    "GatherElements": lambda context: context.value(0)[_places(context)],
    "GatherND": _gather_nd,
    "MaxUnpool": _max_unpool,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "Scatter": lambda context: _scatter(context, _places(context)),
    "ScatterElements": lambda context: _scatter(context, _places(context)),
    "ScatterND": lambda context: _scatter(context, tuple(np.moveaxis(context.value(1), -1, 0))),
    "TopK": _top_k,
    "Unique": _unique,
}
REFERENCE_OPS = exact(_EXACT)
