"""Resize and Upsample, and whatever else reads an image at chosen rows and columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.graph import sampling
from im2cube.graph.context import NodeContext, Unhandled
from im2cube.graph.limits import check_size
from im2cube.graph.onnx_op import Imported, OnnxOp
from im2cube.graph.ops.gather import GatherChannels
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.rounding import Bound, ErrorBound, Evaluation, peak
from im2cube.graph.steps import Operator


@dataclass(frozen=True, eq=False)
class Taps:
    """One axis of a Resize: out[i] = x[low[i]]·(1 − weight[i]) + x[high[i]]·weight[i]."""

    low: Array
    high: Array
    weight: Array


@dataclass(frozen=True, eq=False)
class Resize(Operator):
    """Nearest (all weights 0) or linear; also spatial Slice and edge or reflect Pad."""

    rows: Taps
    columns: Taps

    is_batchwise = True


def _taps(positions: Array) -> Taps:
    low, high = np.floor(positions), np.ceil(positions)
    return Taps(low.astype(np.int64), high.astype(np.int64), (positions - low).astype(np.float32))


def sample(
    context: NodeContext, shape: Shape, changed: Sequence[bool], positions: Callable[[int], Array]
) -> Imported:
    """An output that is the input read at `positions(axis)` along each changed axis."""
    check_size("the output", shape, context.dtype)
    stored = context.stored(range(len(shape)))
    moved = {place for place, axis in enumerate(stored) if changed[axis]}
    op: Operator | None = None
    if not moved:
        op = Reshape()
    elif moved == {1} and (indices := positions(stored[1])).dtype.kind == "i":
        op = GatherChannels((indices,))
    elif min(moved) >= 2 and len(shape) <= 4:
        plane = [
            positions(axis) if changed[axis] else np.arange(shape[axis]) for axis in stored[2:]
        ]
        rows, columns = [np.zeros(1), *plane][-2:]
        op = Resize(_taps(rows), _taps(columns))
    return Imported(op, [shape])


def _resize(context: NodeContext) -> Imported:
    stretches = sampling.stretches(context)
    shape = tuple(stretch.count for stretch in stretches)
    changed = [not stretch.is_identity for stretch in stretches]
    try:
        return sample(
            context, shape, changed, lambda axis: sampling.positions(context, stretches[axis])
        )
    except Unhandled:
        return Imported(None, [shape])


def _error(run: Evaluation) -> Bound:
    """Two passes of low + (high − low)·weight, whose terms may be far larger than the result."""
    is_nearest = run.node.attributes.get("mode", "nearest") == "nearest"
    return 0.0 if is_nearest else 8 * run.working.unit * peak(run.data.value)


_UPSAMPLE = OnnxOp(
    "Upsample", ErrorBound(_error), _resize, is_parametric=True, takes_either_layout=True
)
ONNX_OPS = (_UPSAMPLE, replace(_UPSAMPLE, op_type="Resize", shape_input=3))
