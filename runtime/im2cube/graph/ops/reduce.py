"""Reductions over any axes, and ArgMax and ArgMin."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.graph import Imported, OnnxOp, host_only
from im2cube.graph.axes import attribute_axis, data_axes
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.pool import MEAN, GlobalAverage
from im2cube.graph.rounding import EXACT, SUMS, Bound, ErrorBound, NodeRun, sum_depth
from im2cube.graph.terms import Axes, Input, Term, apply, constant
from im2cube.model import NodeContext
from im2cube.model.indexing import reduced_axes

_MAX_INDEX = 2**24  # indices are counted in fp32
_REDUCED_AXES = data_axes(reduced_axes)


def _reduced(context: NodeContext, axes: Sequence[int]) -> tuple[Shape, Axes | None]:
    """The output's shape, and the axes as stored unless dropping them would reorder the rest."""
    keep, sizes = context.attribute("keepdims", 1), enumerate(context.shape())
    shape = tuple(1 if axis in axes else size for axis, size in sizes if keep or axis not in axes)
    left = [context.stored_axis(axis) for axis in range(len(context.shape())) if axis not in axes]
    over = Axes(context.stored(context.shape()), [*map(context.stored_axis, axes)])
    return shape, over if keep or left == sorted(left) else None


def _reduction(build: Callable[[Axes, Term], Term], context: NodeContext) -> Imported:
    shape, over = _reduced(context, reduced_axes(context))
    if over is None:
        return Imported(None, [shape])
    if build is Axes.mean and over.axes and {*over.axes} == {*range(2, len(over.shape))}:
        return Imported(GlobalAverage(), [shape])
    return Imported(Formula(context.node.op_type, build(over, Input(0))), [shape])


def _arg_max(context: NodeContext) -> Imported:
    """Imports an ArgMax or an ArgMin as a formula that takes the best of some scores.

    Each position scores its preference among ties, less a vast amount if it is no maximum.
    """
    shape, over = _reduced(context, [context.axis(context.attribute("axis", 0))])
    if over is None or not 0 < over.count <= _MAX_INDEX:
        return Imported(None, [shape], dtype=np.dtype(np.int64), reason="too long an axis")
    x = Input(0) if context.node.op_type == "ArgMax" else -Input(0)
    misses = apply("misses", x, over.max(x))
    (axis,) = over.axes
    places = np.arange(over.count).reshape(-1, *[1] * (len(over.shape) - 1 - axis))
    if context.attribute("select_last_index", 0):
        result = over.max(constant(places) - misses)
    else:
        result = -over.max(constant(-places) - misses)
    return Imported(Formula(context.node.op_type, result), [shape], dtype=np.dtype(np.int64))


def _sum_error(run: NodeRun) -> Bound:
    """The error of a sum or a norm: no more than the same sum or norm of its operand's errors."""
    data, *axes = (operand.value for operand in run.operands)
    count = data.size // max(run.result.size, 1)
    errors = run.data.error + (sum_depth(count) + 4) * SUMS.unit * np.abs(data)
    # Squares that are too small for fp32 are lost.
    floor = (count * SUMS.tiny) ** 0.5 if run.node.op_type == "ReduceL2" else 0
    return run.evaluate(run.node, [errors, *axes])[0] + floor


def _squares_error(run: NodeRun) -> Bound:
    data, *axes = (operand.value for operand in run.operands)
    count = data.size // max(run.result.size, 1)
    most = run.evaluate(run.node, [np.abs(data) + run.data.error, *axes])[0]
    summing = (sum_depth(count) + 2) * SUMS.unit * most + count * SUMS.tiny
    return np.asarray(most - run.result + summing)


def _op(op_type: str, bound: ErrorBound, build: Callable[[Axes, Term], Term]) -> OnnxOp:
    importer = partial(_reduction, build)
    return OnnxOp(
        op_type,
        _REDUCED_AXES,
        bound,
        importer,
        is_parametric=True,
        takes_either_layout=True,
    )


_SUM = ErrorBound(_sum_error, covers_inputs=True)
_SQUARES = ErrorBound(_squares_error, covers_inputs=True)

ONNX_OPS = (
    OnnxOp("ArgMax", attribute_axis(0), EXACT, _arg_max, takes_either_layout=True),
    OnnxOp("ArgMin", attribute_axis(0), EXACT, _arg_max, takes_either_layout=True),
    _op("ReduceL1", _SUM, lambda over, x: over.sum(apply("abs", x))),
    _op("ReduceL2", _SUM, lambda over, x: apply("sqrt", over.sum(x * x))),
    _op("ReduceMax", EXACT, Axes.max),
    _op("ReduceMean", MEAN, Axes.mean),
    _op("ReduceMin", EXACT, lambda over, x: -over.max(-x)),
    _op("ReduceSum", _SUM, Axes.sum),
    _op("ReduceSumSquare", _SQUARES, lambda over, x: over.sum(x * x)),
    *host_only("ReduceLogSum ReduceLogSumExp ReduceProd", _REDUCED_AXES),
)
