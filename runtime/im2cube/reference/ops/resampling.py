"""Operators that read an image between its pixels."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.model import NodeContext, sampling, windows
from im2cube.model.limits import check_size
from im2cube.reference.ops import Function, arithmetic

_SAMPLES_AT_ONCE = 2**18  # of RoiAlign, over all channels, so that they stay in the cache


def _tent(distance: Array) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Array, a: float = -0.75) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _resize(context: NodeContext) -> Array:
    x, stretches = context.value(0), sampling.stretches(context)
    check_size("the output", [stretch.count for stretch in stretches], x.dtype)
    outside: Any = np.False_
    for axis, stretch in enumerate(stretches):
        if stretch.is_identity:
            continue
        along = (-1, *[1] * (x.ndim - 1 - axis))
        coordinates = sampling.coordinates(context, stretch)
        if stretch.region:
            outside = outside | ((coordinates < 0) | (coordinates > stretch.size - 1)).reshape(
                along
            )
        if context.attribute("mode", "nearest") == "nearest":
            x = x.take(sampling.nearest(context, stretch, coordinates).astype(np.intp), axis)
        else:
            taps = zip(*_filter(context, stretch, coordinates), strict=True)
            real = x.dtype if x.dtype.kind == "f" else np.float64
            terms = (x.take(at, axis) * share.astype(real).reshape(along) for at, share in taps)
            x = sum(terms, next(terms))
    if outside.any():
        x = np.where(outside, context.attribute("extrapolation_value", 0.0), x)
    if x.dtype.kind == "f" and context.dtype.kind in "iu":
        x = np.clip(np.rint(x), np.iinfo(context.dtype).min, np.iinfo(context.dtype).max)
    return x


def _filter(
    context: NodeContext, stretch: sampling.Stretch, coordinates: Array
) -> tuple[Array, Array]:
    """The index and the weight of each tap, for each output element."""
    mode = context.attribute("mode").removeprefix("bi")
    if mode not in ("linear", "cubic"):
        raise ModelError(f"mode must be nearest, linear or cubic; got {mode!r}")
    squeeze = float(min(stretch.scale, Fraction(1))) if context.attribute("antialias", 0) else 1
    reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
    indices = np.floor(coordinates) + np.arange(1 - reach, 1 + reach)[:, np.newaxis]
    distance = np.abs(indices - coordinates) * squeeze
    a = context.attribute("cubic_coeff_a", -0.75)
    weights = _tent(distance) if mode == "linear" else _cubic(distance, a)
    if context.attribute("exclude_outside", 0):
        weights = np.where((indices >= 0) & (indices < stretch.size), weights, 0)
    # A tap of no weight reads the nearest pixel, so that it brings no Inf from further away.
    indices = np.where(weights == 0, np.rint(coordinates), indices).clip(0, stretch.size - 1)
    return indices.astype(np.intp), weights / weights.sum(0)


def _roi_align(context: NodeContext) -> Array:
    x, items = context.value(0), context.value(2)
    if ((items < 0) | (items >= len(x))).any():
        raise ModelError(f"batch_indices must be from 0 to {len(x) - 1}")
    corners = context.value(1).reshape(len(items), 2, 2)[..., ::-1]  # from (x, y) to (y, x)
    corners = corners * context.attribute("spatial_scale", 1.0)
    default = "half_pixel" if context.node.opset >= 16 else "output_half_pixel"
    if context.attribute("coordinate_transformation_mode", default) == "half_pixel":
        corners = corners - 0.5
        extents = corners[:, 1] - corners[:, 0]
    else:
        extents = np.maximum(corners[:, 1] - corners[:, 0], 1)
    bins = context.attribute("output_height", 1), context.attribute("output_width", 1)
    pitches = extents / np.array(bins, extents.dtype)
    ratio = context.attribute("sampling_ratio", 0)
    grids = np.full(pitches.shape, ratio) if ratio > 0 else np.ceil(pitches).astype(np.int64)
    y = np.zeros((len(items), *bins, x.shape[1]), x.dtype)
    pixels = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    is_max = context.attribute("mode", "avg") == "max"
    for grid in np.unique(grids[(grids > 0).all(1)], axis=0).tolist():
        check_size("a region's samples", (*bins, *grid, x.shape[1]), x.dtype)
        alike = np.flatnonzero((grids == grid).all(1))
        step = max(_SAMPLES_AT_ONCE // math.prod((*bins, *grid, x.shape[1])), 1)
        for rois in np.split(alike, range(step, len(alike), step)):
            rows, columns = (
                _roi_taps(corners[rois, 0, at], pitches[rois, at], bins[at], grid[at], size)
                for at, size in enumerate(x.shape[2:])
            )
            item = items[rois].reshape(-1, 1, 1)
            terms = [
                pixels[item, row[:, :, None], column[:, None]]
                * (row_share[:, :, None] * column_share[:, None])[..., None]
                for (row, row_share), (column, column_share) in itertools.product(rows, columns)
            ]
            # ONNX's maximum is over the four weighted neighbours, and not over their sums.
            samples = np.max(terms, 0) if is_max else sum(terms[1:], terms[0])
            samples = samples.reshape(len(rois), bins[0], grid[0], bins[1], grid[1], -1)
            y[rois] = samples.max((2, 4)) if is_max else samples.mean((2, 4))
    return y.transpose(0, 3, 1, 2)


def _roi_taps(
    starts: Array, pitches: Array, bins: int, grid: int, size: int
) -> list[tuple[Array, Array]]:
    """The indices and weights of the two pixels around each sample of each region, on one axis."""
    offsets = ((np.arange(bins * grid) + 0.5) / grid).astype(starts.dtype)
    positions = starts[:, np.newaxis] + offsets * pitches[:, np.newaxis]
    inside = (positions >= -1) & (positions <= size)
    positions = np.where(inside, positions, 0).clip(0, size - 1)
    low, share = positions.astype(np.intp), positions % 1
    return [(low, (1 - share) * inside), (np.minimum(low + 1, size - 1), share * inside)]


def _max_roi_pool(context: NodeContext) -> Array:
    x, rois, bins = context.value(0), context.value(1), context.attribute("pooled_shape")
    scaled = rois[:, 1:] * context.attribute("spatial_scale", 1.0)
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(int).tolist()

    def cuts(first: int, last: int, count: int) -> list[slice]:
        size = max(last - first + 1, 1)
        ends = ((at * size // count, -(-(at + 1) * size // count)) for at in range(count))
        return [slice(max(first + start, 0), max(first + stop, 0)) for start, stop in ends]

    y = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for index, (left, top, right, bottom) in enumerate(corners):
        for (i, rows), (j, columns) in itertools.product(
            enumerate(cuts(top, bottom, bins[0])), enumerate(cuts(left, right, bins[1]))
        ):
            if (window := x[int(rois[index, 0]), :, rows, columns]).size:
                y[index, :, i, j] = window.max((1, 2))
    return y


def _grid_sample(context: NodeContext) -> Array:
    x, grid = context.value(0), context.value(1)
    pixels = _with_zeros(np.moveaxis(x, 1, -1), x.ndim - 2)
    items = np.arange(len(x)).reshape(-1, *[1] * (grid.ndim - 2))
    axes = [_grid_taps(context, grid[..., -1 - at], size) for at, size in enumerate(x.shape[2:])]
    return np.moveaxis(_sample(pixels, (items,), axes), -1, 1)


def _grid_taps(context: NodeContext, grid: Array, size: int) -> list[tuple[Array, Array]]:
    mode = context.attribute("mode", "linear").removeprefix("bi")
    padding = context.attribute("padding_mode", "zeros")
    low, span = (0, size - 1) if context.attribute("align_corners", 0) else (-0.5, size)
    positions = ((grid + 1) / 2 * span + low).clip(-sampling.FARTHEST, sampling.FARTHEST)
    if mode == "nearest":
        taps = [(np.rint(positions), np.where(np.isnan(positions), positions, 1))]
    else:
        kernel, reach = {"linear": (_tent, 1), "cubic": (_cubic, 2)}[mode]
        places = (np.floor(positions) + offset for offset in range(1 - reach, 1 + reach))
        taps = [(place, kernel(np.abs(place - positions))) for place in places]
    if padding == "reflection":
        taps = [(low + span - np.abs((at - low) % (2 * span) - span), share) for at, share in taps]
    if padding != "zeros":
        taps = [(np.nan_to_num(at).clip(0, size - 1), share) for at, share in taps]
    return [(_index(at, size), share) for at, share in taps]


def _deform_conv(context: NodeContext) -> Any:
    """DeformConv, in which each tap reads the image at its own offset from a Conv's."""
    weight, slides = context.value(1), windows.conv_slides(context)
    batch, groups = len(context.value(0)), context.attribute("group", 1)
    masks = context.value(4) if context.has(4) else None
    y: Any = 0
    for tap, samples in _deformed_taps(context, slides, context.value(2), masks):
        taps = weight[(..., *tap)].reshape(groups, -1, weight.shape[1])
        y = y + taps @ samples.reshape(batch, groups, weight.shape[1], -1)
    y = y.reshape(batch, len(weight), -1) + (context.value(3)[:, None] if context.has(3) else 0)
    return y.reshape(batch, len(weight), *(slide.count for slide in slides))


def _deform_columns(context: NodeContext) -> Array:
    slides, masks = windows.pool_slides(context), context.value(2) if context.has(2) else None
    shape = (*context.shape()[:2], -1, slides[-1].count)
    taps = _deformed_taps(context, slides, context.value(1), masks)
    return np.stack([samples.reshape(shape) for _, samples in taps], axis=3).reshape(shape)


def _deformed_taps(
    context: NodeContext, slides: list[windows.Slide], offsets: Array, masks: Array | None
) -> Iterator[tuple[Any, Array]]:
    """Each tap of a window, and what it reads: [N, offset groups, their channels, pixels]."""
    x, groups = context.value(0), context.attribute("offset_group", 1)
    batch, plane, kernel = len(x), [s.count for s in slides], [s.kernel for s in slides]
    by_tap = (batch, groups, math.prod(kernel))
    offsets = offsets.reshape(*by_tap, len(slides), *plane)
    masks = np.ones(by_tap, int) if masks is None else masks.reshape(*by_tap, *plane)
    pixels = _with_zeros(
        np.moveaxis(x.reshape(batch, groups, -1, *x.shape[2:]), 2, -1), len(slides)
    )
    item, group, *places = np.indices((batch, groups, *plane), x.dtype, sparse=True)
    images = item.astype(np.intp), group.astype(np.intp)
    for number, tap in enumerate(np.ndindex(*kernel)):
        axes = []
        for at, slide in enumerate(slides):
            start = places[at] * slide.stride + tap[at] * slide.dilation - slide.before
            axes.append(_linear_taps(start + offsets[:, :, number, at], x.shape[2 + at]))
        samples = np.moveaxis(_sample(pixels, images, axes), -1, 2)
        samples = samples.reshape(batch, groups, -1, math.prod(plane))
        yield tap, samples * masks[:, :, number].reshape(batch, groups, 1, -1)


def _linear_taps(positions: Array, size: int) -> list[tuple[Array, Array]]:
    """The two pixels around each position, and their weights."""
    positions = positions.clip(-sampling.FARTHEST, sampling.FARTHEST)
    places = np.floor(positions), np.floor(positions) + 1
    return [(_index(at, size), _tent(np.abs(at - positions))) for at in places]


def _with_zeros(pixels: Array, rank: int) -> Array:
    """Images with their channels last, and one more pixel, of zeros, along each spatial axis."""
    return np.pad(pixels, [*[(0, 0)] * (pixels.ndim - 1 - rank), *[(0, 1)] * rank, (0, 0)])


def _index(places: Array, size: int) -> Any:
    """Places as indices. Outside the image, they are that of the zeros after it."""
    return np.where((places >= 0) & (places < size), places, size).astype(np.intp)


def _sample(
    pixels: Array, images: tuple[Array, ...], axes: list[list[tuple[Array, Array]]]
) -> Array:
    """The weighted sum of each combination of the axes' taps. `pixels` has its channels last."""
    y: Any = 0
    for taps in itertools.product(*axes):
        indices, shares = zip(*taps, strict=True)
        y = y + pixels[(*images, *indices)] * np.prod(shares, 0)[..., np.newaxis]
    return np.asarray(y)


_ARITHMETIC: dict[str, Function] = {
    "DeformColumns": _deform_columns,
    "DeformConv": _deform_conv,
    "GridSample": _grid_sample,
    "MaxRoiPool": _max_roi_pool,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Upsample": _resize,
}
REFERENCE_OPS = arithmetic(_ARITHMETIC)
