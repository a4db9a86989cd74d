"""Resize and Upsample."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, as_float32
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import BatchPlace, ShapeInput, changed_axes
from im2cube.graph.ops.gather import gathered
from im2cube.graph.ranges import Range
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun, peak
from im2cube.model import NodeContext, Unhandled, sampling
from im2cube.model.limits import check_size

_LONGEST_AXIS = 2**24  # of a filter, whose places a kernel may hold in fp32


@dataclass(frozen=True, eq=False)
class Taps:
    """One axis of a Resize: out[i] = x[low[i]]·(1 − weight[i]) + x[high[i]]·weight[i]."""

    low: Array
    high: Array
    weight: Array

    @classmethod
    def at(cls, positions: Array) -> "Taps":
        low, high = np.floor(positions), np.ceil(positions)
        weight = (positions - low).astype(np.float32)
        return cls(low.astype(np.int64), high.astype(np.int64), weight)

    def as_filter(self) -> "Filter":
        return Filter.of(np.array([self.low, self.high]), np.array([1 - self.weight, self.weight]))

    def is_identity(self, size: int) -> bool:
        return np.array_equal(self.low, np.arange(size)) and not self.weight.any()


@dataclass(frozen=True, eq=False)
class Resize(Operator):
    """A linear Resize of rows and columns. A nearest Resize is a `Gather`."""

    rows: Taps
    columns: Taps

    is_batchwise = True
    is_channelwise = True

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return inputs[0]

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        axes = zip(graph.tensors[step.inputs[0]].nchw[2:], (self.rows, self.columns), strict=True)
        return all(np.isin(range(size), (taps.low, taps.high)).all() for size, taps in axes)


@dataclass(frozen=True, eq=False)
class Filter:
    """One axis of a Resize: out[i] = Σ x[places[t, i]]·weights[t, i].

    Taps of no weight come last, with the place −1, so that they bring no Inf.
    """

    places: Array
    weights: Array

    @classmethod
    def of(cls, places: Array, weights: Array) -> "Filter":
        weights = as_float32(weights)
        order = np.argsort(weights == 0, axis=0, kind="stable")[: (weights != 0).sum(0).max()]
        places, weights = (np.take_along_axis(each, order, 0) for each in (places, weights))
        return cls(np.where(weights == 0, -1, places).astype(np.int64), weights)

    @property
    def count(self) -> int:
        return int(self.places.shape[1])


@dataclass(frozen=True, eq=False)
class FilteredResize(Operator):
    """A cubic, antialiased or 3-D Resize. It filters each spatial axis in turn, in fp32."""

    filters: Mapping[int, Filter]  # by axis

    is_batchwise = True
    is_channelwise = True

    @property
    def title(self) -> str:
        return "Resize"


def _filter(context: NodeContext, stretch: sampling.Stretch) -> Filter:
    is_cubic, centres = (
        sampling.interpolation(context) == "cubic",
        sampling.coordinates(context, stretch),
    )
    width = max(1 / float(stretch.scale), 1) if context.attribute("antialias", 0) else 1
    reach = math.ceil(width * (2 if is_cubic else 1))
    check_size("the filter", (2 * reach, stretch.count), FLOAT32)
    places = np.add.outer(np.arange(-reach, reach) + 1, np.floor(centres))
    apart = np.abs(places - centres) / width
    weights = np.maximum(1 - apart, 0)
    if is_cubic:  # Keys' kernel, in which each piece is 0 at both of its ends
        a, far = context.attribute("cubic_coeff_a", -0.75), apart.clip(1, 2)
        weights = weights * (1 + apart - (a + 2) * apart**2) + a * (far - 1) * (far - 2) ** 2
    inside = places.clip(0, stretch.size - 1)
    if context.attribute("exclude_outside", 0):
        weights = weights * (inside == places)
    return Filter.of(inside, weights / weights.sum(0))


def _filtered(context: NodeContext, stretches: tuple[sampling.Stretch, ...]) -> FilteredResize:
    """The operator for stretches of the stored axes.

    What shrinks goes first. Inner axes have short runs, so they go while the tensor is small.
    """
    axes = [axis for axis, stretch in enumerate(stretches) if not stretch.is_identity]
    if max(stretches[axis].size for axis in axes) > _LONGEST_AXIS:
        raise Unhandled(f"an axis of more than {_LONGEST_AXIS:,} pixels")
    axes.sort(key=lambda axis: (1, -axis) if stretches[axis].scale > 1 else (0, axis))
    return FilteredResize({axis: _filter(context, stretches[axis]) for axis in axes})


def _resize(context: NodeContext) -> Imported:
    stretches = sampling.stretches(context)
    shape = tuple(stretch.count for stretch in stretches)
    check_size("the output", shape, context.dtype)
    changed = [not stretch.is_identity for stretch in stretches]

    def positions(axis: int) -> Array:
        stretch = stretches[axis]
        return sampling.positions(context, stretch) if changed[axis] else np.arange(stretch.size)

    stored = context.stored(range(len(shape)))
    try:
        if not any(changed) or sampling.interpolation(context) == "nearest":
            return gathered(context, shape, changed, lambda axis: positions(axis).astype(np.int64))
        if any(changed[axis] for axis in stored[:2]):
            return Imported.on_host("interpolation of the batch or the channels", [shape])
        is_linear = sampling.interpolation(context) == "linear"
        if not is_linear or context.attribute("antialias", 0) or len(shape) > 4:
            return Imported(_filtered(context, context.stored(stretches)), [shape])
        rows, columns = [np.zeros(1), *map(positions, stored[2:])][-2:]
    except Unhandled as unhandled:
        return Imported.on_host(unhandled.reason, [shape])
    return Imported(Resize(Taps.at(rows), Taps.at(columns)), [shape])


def _error(run: NodeRun) -> Bound:
    """The error of a Resize's pass along each axis, whose terms may be far larger than the result.

    Some of a cubic one's weights are negative, so an input's error may grow by more than its share.
    """
    attributes, data = run.node.attributes, run.data
    if (mode := attributes.get("mode", "nearest")) == "nearest":
        return 0.0
    error = 8 * run.working.unit * peak(data.value)
    if attributes.get("antialias", 0):
        taps = 4 * np.divide(data.value.shape, np.maximum(run.result.shape, 1)).sum()
        error += taps * SUMS.unit * peak(data.value)
    if "cubic" not in mode:
        return error
    gain = (1.25 + abs(attributes.get("cubic_coeff_a", -0.75)) / 2) ** (data.value.ndim - 2)
    return float(gain * (error + peak(np.asarray(data.error))))


def _resized_batch(context: NodeContext, place: BatchPlace, batch: int) -> int | None:
    """The entry of a Resize's sizes that holds the batch. They may be for only some axes."""
    given = context.attribute("axes", range(len(context.value(3))))
    axes = [context.axis(axis) for axis in given]
    return axes.index(place.axis) if place.axis in axes else None


_STRETCHED_AXES = changed_axes(
    lambda context: [not stretch.is_identity for stretch in sampling.stretches(context)]
)
_UPSAMPLE = OnnxOp(
    "Upsample",
    _STRETCHED_AXES,
    ErrorBound(_error),
    _resize,
    is_parametric=True,
    takes_either_layout=True,
)
ONNX_OPS = (
    _UPSAMPLE,
    replace(_UPSAMPLE, op_type="Resize", shape_input=ShapeInput(3, _resized_batch)),
)
