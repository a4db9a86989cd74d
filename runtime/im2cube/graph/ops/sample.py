"""Operators that read an image at positions that are data: GridSample and DeformConv; AffineGrid.

Both become a `Sample`, whose formulas turn the positions into a table of places and one of weights.
So a kernel only adds up weighted taps, and knows no mode, padding or rank.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from im2cube.common.arrays import Array, Shape, as_float32
from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp, Operator, Role
from im2cube.graph.axes import BatchPlace, ShapeInput, all_axes
from im2cube.graph.ops.weighted import terms_of
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun, peak
from im2cube.graph.terms import Activate, Constant, Input, Term, apply, constant
from im2cube.model import INNER_DOMAIN, Emit, NodeContext, Unhandled, windows
from im2cube.model.limits import check_size
from im2cube.model.sampling import FARTHEST

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}  # along each axis
_PADDINGS = ("zeros", "border", "reflection")
_MOST_PIXELS = 2**24  # places are counted in fp32
_MOST_TAPS = 64  # a tile of the tables holds them all
_CUBIC_A = -0.75
_CUBIC_GAIN = 1.375  # the largest sum of the sizes of one axis's weights


@dataclass(frozen=True)
class Arrangement:
    """How an input becomes rows of one value for each output pixel: a reshape and a transpose."""

    shape: Shape
    perm: tuple[int, ...]

    @property
    def rows(self) -> int:
        return self.shape[self.perm[0]]


@dataclass(frozen=True, eq=False)
class Sample(Operator):
    """In each plane, out[p] = Σ weights[t, p]·x[places[t, p]]. A negative or NaN place reads 0.

    The two terms have the shape [N·groups, taps, pixels], and are computed in fp32. `Input(i)` in
    them is row i of the step's further inputs, once those are arranged.
    """

    name: str  # for reports
    places: Term
    weights: Term
    taps: int
    arrangements: tuple[Arrangement, ...]
    groups: int = 1  # of channels, each with tables of its own

    reads_constants = True
    is_fp32_inside = True

    @property
    def title(self) -> str:
        return self.name


def _cubic(distance: Term) -> Term:
    """Keys' kernel, up to a distance of 2. Each of its two pieces is 0 at a distance of 1."""
    near, far = apply("min", distance, 1.0), apply("max", distance, 1.0)
    inner = (near * (_CUBIC_A + 2) - (_CUBIC_A + 3)) * near * near + 1
    return inner + (far - 1) * (far - 2) * (far - 2) * _CUBIC_A


def _clamp(x: Term, low: float, high: float) -> Term:
    return Activate("clip", low, high, operands=(x,))


def _zeros(place: Term, size: int) -> Term:
    """The place, or outside the image a number so far below 0 that the flat place is too."""
    return place - apply("abs", place - _clamp(place, 0, size - 1)) * 2.0**50


def _sample(
    context: NodeContext,
    name: str,
    positions: Sequence[Term],
    arrangements: tuple[Arrangement, ...],
    mode: str = "linear",
    pad: Callable[[Term, int], Term] = _zeros,
) -> Sample:
    """The sampler of the node's first input, from a position in pixels along each of its axes."""
    plane, count = context.shape()[2:], _TAPS[mode]
    if not 0 < math.prod(plane) <= _MOST_PIXELS or max(plane) >= FARTHEST:
        raise Unhandled(f"an image of no pixels, or of more than {_MOST_PIXELS:,}")
    if (taps := count ** len(plane)) > _MOST_TAPS:
        raise Unhandled(f"{len(plane)}-D")
    offsets = np.indices([count] * len(plane)).reshape(-1, taps, 1) + 1 - count // 2
    places, weights = [], []
    for given, offset, size in zip(positions, offsets, plane, strict=True):
        position = _clamp(given, -FARTHEST, FARTHEST)
        if mode == "nearest":
            place, weight = apply("rint", position), position * 0.0 + 1
        else:
            whole, tap = apply("floor", position), constant(offset)
            place, past = whole + tap, position - whole
            if mode == "linear":
                weight = apply("abs", past - 1 + tap)
            else:
                weight = _cubic(apply("abs", past - tap))
        places.append(pad(place, size))
        weights.append(weight)
    flat = places[0]
    for place, size in zip(places[1:], plane[1:], strict=True):
        flat = flat * size + place
    return Sample(name, flat, reduce(Term.__mul__, weights), taps, arrangements)


def _grid_sample(context: NodeContext) -> Imported:
    (batch, channels, *plane), grid = context.shape(), context.shape(1)
    if not plane or (len(grid), grid[0], grid[-1]) != (len(plane) + 2, batch, len(plane)):
        raise ModelError(f"the grid {list(grid)} does not suit the input {list(context.shape())}")
    mode = context.attribute("mode", "linear").removeprefix("bi")
    padding = context.attribute("padding_mode", "zeros")
    if mode not in _TAPS or padding not in _PADDINGS:
        raise ModelError(
            f"mode must be one of {', '.join(_TAPS)}, and padding_mode one of "
            f"{', '.join(_PADDINGS)}; got {mode!r} and {padding!r}"
        )
    aligned = bool(context.attribute("align_corners", 0))
    low = 0.0 if aligned else -0.5  # the position of −1

    def pad(place: Term, size: int) -> Term:
        if padding == "reflection" and (span := size - aligned):
            inside = place - low
            wrapped = inside - apply("floor", inside / (2 * span)) * (2 * span)
            place = -apply("abs", wrapped - span) + (low + span)
        return _zeros(place, size) if padding == "zeros" else _clamp(place, 0, size - 1)

    positions = [
        (Input(len(plane) - 1 - axis) + 1) * ((size - aligned) / 2) + low
        for axis, size in enumerate(plane)
    ]
    by_axis = Arrangement((math.prod(grid[:-1]), len(plane)), (1, 0))
    op = _sample(context, "GridSample", positions, (by_axis,), mode, pad)
    return Imported(op, [(batch, channels, *grid[1:-1])], (0, 1))


def _grid_error(run: NodeRun) -> Bound:
    """The error of a GridSample: that of its sum, and what rounding each position can change."""
    data, grid = run.data, run.operands[1].value
    rank = grid.shape[-1]
    gain = _CUBIC_GAIN**rank if "cubic" in run.node.attributes.get("mode", "") else 1
    error: Bound = gain * (peak(np.asarray(data.error)) + 32 * SUMS.unit * peak(data.value))
    slack = 4 * SUMS.unit * (np.abs(np.nan_to_num(grid)) + 1)
    for axis in np.eye(rank):
        ends = (run.evaluate(run.node, [data.value, grid + s * axis])[0] for s in (slack, -slack))
        error = error + np.fmax(*(np.abs(end - run.result) for end in ends))
    return error


def _deform_columns(context: NodeContext) -> Imported:
    """Imports the samples of a DeformConv, from an image, offsets and a mask.

    The result is [N, C, OH·taps, OW]: each output row has a row for each tap.
    """
    (batch, channels, *_), slides = context.shape(), windows.pool_slides(context)
    taps, plane = math.prod(slide.kernel for slide in slides), [slide.count for slide in slides]
    rows, width, rank = math.prod(plane[:-1]), plane[-1], len(slides)
    shape = (batch, channels, rows * taps, width)
    check_size("the samples", shape, context.dtype)
    if (groups := context.attribute("offset_group", 1)) < 1 or channels % groups:
        raise ModelError(f"offset_group must divide the {channels} channels; got {groups}")
    operands = [index for index in (1, 2) if context.has(index)]
    arrangements = []
    for index, values in zip(operands, (rank, 1), strict=False):
        if context.shape(index) != (wanted := (batch, groups * taps * values, *plane)):
            name, found = "offset" if index == 1 else "mask", list(context.shape(index))
            raise ModelError(f"the {name} must have the shape {list(wanted)}; got {found}")
        by_tap = (batch * groups, taps, values, rows, width)
        arrangements.append(Arrangement(by_tap, (2, 0, 3, 1, 4)))
    pixel = np.indices(plane).reshape(rank, rows, 1, width)
    tap = np.indices([slide.kernel for slide in slides]).reshape(rank, taps, 1)
    positions = [
        Input(at)
        + Constant(as_float32(pixel[at] * s.stride + tap[at] * s.dilation - s.before).ravel())
        for at, s in enumerate(slides)
    ]
    op = _sample(context, "Deform im2col", positions, tuple(arrangements))
    weights = op.weights * Input(rank) if context.has(2) else op.weights
    return Imported(replace(op, weights=weights, groups=groups), [shape], (0, *operands))


def _deform_conv(context: NodeContext, emit: Emit) -> None:
    """Emits a DeformConv as its samples, and a conv that takes each pixel's taps together."""
    batch, weight, slides = context.shape()[0], context.value(1), windows.conv_slides(context)
    inputs = [context.node.inputs[index] for index in (0, 2, 4) if context.has(index)]
    window = {**windows.attributes(slides), "offset_group": context.attribute("offset_group", 1)}
    columns = emit("DeformColumns", *inputs, domain=INNER_DOMAIN, **window)
    taps = weight.reshape(*weight.shape[:2], -1, 1)
    bias = [context.value(3)] if context.has(3) else []
    group = context.attribute("group", 1)
    y = emit("Conv", columns, taps, *bias, strides=[taps.shape[2], 1], group=group)
    if len(slides) != 2:
        emit("Reshape", y, (batch, len(weight), *(slide.count for slide in slides)))


def _deform_error(run: NodeRun) -> Bound:
    """The error of a DeformConv, whose samples, weights and positions are all rounded."""
    data, weight, offset, *rest = run.operands
    share = 3 * run.working.unit + (terms_of(run) + 16) * SUMS.unit
    sizes = [np.abs(data.value), np.abs(weight.value), offset.value]
    rest_sizes = [np.abs(each.value) for each in rest]
    spread = run.evaluate(run.node, [*sizes, *rest_sizes])[0]
    rank, has_mask = data.value.ndim - 2, any(run.node.inputs[4:])
    moved = 4 * rank * SUMS.unit * max(data.value.shape[2:]) * peak(data.value)
    each = (moved + peak(np.asarray(data.error))) * (peak(rest_sizes[-1]) if has_mask else 1)
    sums = sizes[1].reshape(len(weight.value), -1).sum(1).reshape(-1, *[1] * rank)
    return np.asarray(share * spread + (each + run.working.tiny) * sums)


def _deform_axes(context: NodeContext, index: int) -> range:
    """Every axis but the batch, which the weights and the bias lack."""
    return all_axes(context, index)[0 if index in (1, 3) else 1 :]


def _affine_grid(context: NodeContext, emit: Emit) -> None:
    """Emits an AffineGrid as a formula. A matrix product would round theta to the working type."""
    batch, _, *plane = context.value(1).tolist()
    rank, aligned = len(plane), context.attribute("align_corners", 0)
    if context.shape() != (batch, rank, rank + 1):
        raise ModelError(f"theta must be {[batch, rank, rank + 1]}; got {list(context.shape())}")

    def along(size: int) -> Array:
        return np.linspace(-1, 1, size) if aligned else (2 * np.arange(size) + 1) / size - 1

    axes = np.meshgrid(*map(along, plane), indexing="ij")[::-1]
    points = np.array([*axes, np.ones(plane)]).reshape(rank + 1, -1)
    theta = emit("Reshape", context.node.inputs[0], (batch, rank, rank + 1, 1))
    moved = emit("ReduceSum", emit("Mul", theta, points), (2,), keepdims=0)
    emit("Reshape", emit("Transpose", moved, perm=[0, 2, 1]), (batch, *plane, rank))


def _affine_error(run: NodeRun) -> Bound:
    theta = run.data
    sums = (theta.error + 4 * run.working.rounding(theta.value)).sum(-1)
    return np.asarray(sums.reshape(len(sums), *[1] * (run.result.ndim - 2), -1))


def _first_entry(context: NodeContext, place: BatchPlace, batch: int) -> int:
    return 0


def _past_the_batch(context: NodeContext, index: int) -> range:
    return all_axes(context, index)[1:]


ONNX_OPS = (
    OnnxOp(
        "AffineGrid",
        _deform_axes,
        ErrorBound(_affine_error, covers_inputs=True),
        decomposition=_affine_grid,
        is_parametric=True,
        shape_input=ShapeInput(1, _first_entry),
    ),
    OnnxOp(
        "DeformColumns",
        _past_the_batch,
        importer=_deform_columns,
        domain=INNER_DOMAIN,
        role=Role.SAMPLES,
    ),
    OnnxOp(
        "DeformConv",
        _deform_axes,
        ErrorBound(_deform_error, covers_inputs=True, terms=terms_of),
        decomposition=_deform_conv,
        is_parametric=True,
        data_inputs=(0, 2, 4),
    ),
    OnnxOp(
        "GridSample",
        _past_the_batch,
        ErrorBound(_grid_error, covers_inputs=True),
        _grid_sample,
        role=Role.SAMPLES,
    ),
)
