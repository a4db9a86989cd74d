"""Convs and pools, as sums over the window's taps: nothing here builds a column matrix."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from im2cube.common.arrays import Array
from im2cube.model import NodeContext, windows
from im2cube.model.windows import Slide
from im2cube.reference.ops import Function, arithmetic


def _in_space(slices: Sequence[slice]) -> tuple[slice, ...]:
    """An index that keeps the batch and the channels whole."""
    return (slice(None), slice(None), *slices)


def _taps(slides: Sequence[Slide], counts: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """The slices of the padded image that each tap multiplies, with taps in row-major order."""
    per_axis = [
        [
            slice(start, start + (count - 1) * slide.stride + 1, slide.stride)
            for start in range(0, slide.span, slide.dilation)
        ]
        for slide, count in zip(slides, counts, strict=True)
    ]
    return map(_in_space, itertools.product(*per_axis))


def _views(x: Array, slides: Sequence[Slide], fill: float, overhang: float) -> Iterator[Array]:
    """The view of the image that each tap sees.

    In the pads it sees `fill`. Past them, where only ceil_mode reaches, it sees `overhang`.
    """
    x = _extend(x, [(slide.before, slide.after) for slide in slides], fill)
    reaches = [(slide.count - 1) * slide.stride + slide.span for slide in slides]
    beyond = [(0, max(reach - size, 0)) for reach, size in zip(reaches, x.shape[2:], strict=True)]
    x = _extend(x, beyond, overhang)
    return (x[tap] for tap in _taps(slides, [slide.count for slide in slides]))


def _extend(x: Array, widths: Sequence[tuple[int, int]], fill: float) -> Array:
    if not any(map(any, widths)):
        return x
    return np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)


def _tap_weights(weight: Array, groups: int) -> Array:
    """The weights as [taps, groups, their first axis within a group, their second axis]."""
    rows, columns, *kernel = weight.shape
    grouped = weight.reshape(groups, rows // groups, columns, math.prod(kernel))
    return np.ascontiguousarray(np.moveaxis(grouped, -1, 0))


def _mix(weights: Array, pixels: Array) -> Array:
    """The product of weights [groups, O, C] with each pixel of [N, groups·C, ...]."""
    (groups, outputs, channels), (batch, _, *plane) = weights.shape, pixels.shape
    if channels == 1:
        mixed = weights.reshape(groups, outputs, *[1] * len(plane)) * pixels[:, :, np.newaxis]
    else:
        mixed = weights @ pixels.reshape(batch, groups, channels, math.prod(plane))
    return np.reshape(mixed, (batch, groups * outputs, *plane))


def _total(terms: Iterator[Array], combine: np.ufunc = np.add) -> Array:
    total = next(terms).copy()
    for term in terms:
        combine(total, term, out=total)
    return total


def _add_bias(context: NodeContext, y: Array) -> Array:
    return y + context.value(2).reshape(-1, *[1] * (y.ndim - 2)) if context.has(2) else y


def conv(context: NodeContext) -> Array:
    weights = _tap_weights(context.value(1), windows.conv_groups(context))
    views = _views(context.value(0), windows.conv_slides(context), 0, 0)
    return _add_bias(context, _total(map(_mix, weights, views)))


def conv_transpose(context: NodeContext) -> Array:
    x, groups = context.value(0), windows.conv_groups(context)
    weights = _tap_weights(context.value(1), groups).swapaxes(2, 3)
    slides = windows.transposed_slides(context)
    plane = [slide.before + slide.count + slide.after for slide in slides]
    full = np.zeros((len(x), groups * weights.shape[2], *plane), x.dtype)
    for tap_weights, tap in zip(weights, _taps(slides, x.shape[2:]), strict=True):
        full[tap] += _mix(tap_weights, x)
    crop = [slice(slide.before, slide.before + slide.count) for slide in slides]
    return _add_bias(context, full[_in_space(crop)])


def max_pool(context: NodeContext) -> list[Array]:
    x, slides = context.value(0), windows.pool_slides(context)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    y = _total(_views(x, slides, lowest, lowest), np.maximum)
    if not context.has_extra_outputs:
        return [y]
    # Indices count through the whole input, and the first of equal elements wins.
    places = np.arange(x.size).reshape(x.shape)
    if context.attribute("storage_order", 0):
        backwards = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        places = backwards.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    indices = np.full(y.shape, -1, np.int64)
    for tap, place in zip(
        _views(x, slides, lowest, lowest), _views(places, slides, -1, -1), strict=True
    ):
        indices = np.where((indices < 0) & ((tap == y) | (tap != tap)), place, indices)
    return [y, indices]


def lp_pool(context: NodeContext) -> Array:
    p = context.attribute("p", 2)
    powers = np.abs(context.value(0).astype(np.float64)) ** p
    return np.asarray(_total(_views(powers, windows.pool_slides(context), 0, 0)) ** (1 / p))


def average_pool(context: NodeContext) -> Array:
    x, slides = context.value(0), windows.pool_slides(context)
    ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
    counts = _total(_views(ones, slides, context.attribute("count_include_pad", 0), 0))
    return np.asarray(_total(_views(x, slides, 0, 0)) / counts)


_ARITHMETIC: dict[str, Function] = {
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "LpPool": lp_pool,
    "MaxPool": max_pool,
}
REFERENCE_OPS = arithmetic(_ARITHMETIC)
