"""Softmax and LogSoftmax."""

import math

import numpy as np

from im2cube.common.arrays import Array
from im2cube.graph import Imported, OnnxOp, Role, host_only
from im2cube.graph.axes import data_axes
from im2cube.graph.ops.formula import Formula
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun, peak, sum_depth
from im2cube.graph.terms import Axes, Input, apply, magnified
from im2cube.model import Node, NodeContext
from im2cube.model.indexing import softmax_axes


def _softmax(context: NodeContext) -> Imported:
    """Imports a Softmax. Its result stays in fp32, since fp16 would flush small ones to 0."""
    over, x = Axes(context.shape(), softmax_axes(context)), Input(0)
    powers = apply("exp", x - over.max(x))
    op = Formula("Softmax", powers * (1 / over.sum(powers)), writes_fp32=True)
    return Imported(op, [context.shape()])


def _log_softmax(context: NodeContext) -> Imported:
    """Imports a LogSoftmax.

    The sum leaves out the maximum's own 1, which would swallow the digits of a result near 0.
    """
    over, x = Axes(context.shape(), softmax_axes(context)), Input(0)
    shifted = x - over.max(x)
    at_maximum = apply("max", magnified(shifted) + 1, 0)
    others = over.sum(apply("exp", shifted) - at_maximum) + (over.sum(at_maximum) - 1)
    total = others + 1
    log_total = apply("log", total) + (others - (total - 1)) / total
    return Imported(Formula("LogSoftmax", shifted - log_total, writes_fp32=True), [context.shape()])


def _error(run: NodeRun) -> Bound:
    data = run.data
    shift = float(np.max(data.error)) + run.working.unit * peak(data.value)
    own = 8 * run.working.unit + _longest_row(run.node, run.result) * SUMS.unit
    return run.result * (float(np.expm1(2 * shift)) + own)


def _log_error(run: NodeRun) -> Bound:
    """The error of a LogSoftmax: the sum's relative error is an absolute one of its logarithm."""
    length = _longest_row(run.node, run.result)
    own = 8 * np.abs(run.result) + sum_depth(length) + 4 * math.log(length) + 8
    return np.asarray(2 * float(np.max(run.data.error)) + own * SUMS.unit)


def _longest_row(node: Node, result: Array) -> int:
    # Before opset 13, Softmax joins all axes from `axis` on.
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    return int(result.shape[axis] if node.opset >= 13 else math.prod(result.shape[axis:]))


_AXES = data_axes(softmax_axes)

ONNX_OPS = (
    OnnxOp("LogSoftmax", _AXES, ErrorBound(_log_error, covers_inputs=True), _log_softmax),
    OnnxOp("Softmax", _AXES, ErrorBound(_error, covers_inputs=True), _softmax, role=Role.BOUNDS),
    *host_only("Hardmax", _AXES, Role.JUMPS),
)
