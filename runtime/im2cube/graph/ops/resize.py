"""Resize and Upsample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import Array
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import BatchPlace, ShapeInput, changed_axes
from im2cube.graph.ops.gather import gathered
from im2cube.graph.ranges import Range
from im2cube.graph.rounding import Bound, ErrorBound, NodeRun, peak
from im2cube.model import NodeContext, Unhandled, sampling
from im2cube.model.limits import check_size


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
        if any(changed[axis] for axis in stored[:2]) or len(shape) > 4:
            return Imported.on_host("linear on other axes than rows and columns", [shape])
        rows, columns = [np.zeros(1), *map(positions, stored[2:])][-2:]
    except Unhandled as unhandled:
        return Imported.on_host(unhandled.reason, [shape])
    return Imported(Resize(Taps.at(rows), Taps.at(columns)), [shape])


def _error(run: NodeRun) -> Bound:
    """The error of a Resize's two passes of low + (high − low)·weight.

    Their terms may be far larger than the result.
    """
    is_nearest = run.node.attributes.get("mode", "nearest") == "nearest"
    return 0.0 if is_nearest else 8 * run.working.unit * peak(run.data.value)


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
