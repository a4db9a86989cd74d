"""Reductions, matrix products, and the operators that normalise by a reduction."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from im2cube.common.arrays import Array
from im2cube.model import NodeContext, Unhandled, indexing
from im2cube.reference.ops import Function, arithmetic, exact
from im2cube.reference.ops.elementwise import fold

Axes = tuple[int, ...]


def _gemm(context: NodeContext) -> Any:
    left, beta = context.value(0), context.attribute("beta", 1.0)
    left = left.swapaxes(-1, -2) if context.attribute("transA", 0) and left.ndim > 1 else left
    right = context.value(1).T if context.attribute("transB", 0) else context.value(1)
    y = context.attribute("alpha", 1.0) * (left @ right)
    return y + beta * context.value(2) if context.has(2) and beta else y


def _wide(x: Array) -> Array:
    return x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x


def _sum(x: Array, axes: Axes) -> Any:
    return x.sum(axes, np.float64 if x.dtype.kind == "f" else None, keepdims=True)


def _mean(x: Array, axes: Axes) -> Any:
    return x.sum(axes, np.float64, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def _limits(x: Array) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


def _max(x: Array, axes: Axes) -> Any:
    return x.max(axes, keepdims=True, initial=_limits(x)[0])


def _norm(x: Array, axes: Axes, p: float) -> Any:
    return _sum(np.abs(_wide(x)) ** p, axes) ** (1 / p)


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    peak = np.nan_to_num(_max(x, axes), posinf=0, neginf=0)
    return peak + np.log(_sum(np.exp(x - peak), axes))


def _reduction(reduce: Callable[[Array, Axes], Any]) -> Function:
    def compute(context: NodeContext) -> Any:
        axes = indexing.reduced_axes(context)
        y = reduce(context.value(0), axes)
        return y if context.attribute("keepdims", 1) else np.squeeze(y, axes)

    return compute


def _arg(find: Callable[..., Any]) -> Function:
    def compute(context: NodeContext) -> Array:
        x, axis = context.value(0), context.axis(context.attribute("axis", 0))
        keep = bool(context.attribute("keepdims", 1))
        if context.attribute("select_last_index", 0):
            return np.array(x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=keep))
        return np.array(find(x, axis, keepdims=keep), np.int64)

    return compute


def _cumulative_sum(context: NodeContext) -> Array:
    axis = context.axis(context.value(1).item())
    order = slice(None, None, -1 if context.attribute("reverse", 0) else 1)
    x = np.moveaxis(_wide(context.value(0)), axis, 0)[order]
    if context.attribute("exclusive", 0):
        x = np.concatenate([np.zeros_like(x[:1]), x[:-1]])
    return np.moveaxis(x.cumsum(0)[order], 0, axis)


def _plane(context: NodeContext) -> Axes:
    return tuple(range(2, len(context.shape())))


def _per_channel(context: NodeContext, index: int) -> Array:
    value = context.value(index)
    return value.reshape(value.shape + (1,) * (len(context.shape()) - 1 - value.ndim))


def _batch_normalization(context: NodeContext) -> Any:
    if context.attribute("training_mode", 0):
        raise Unhandled
    gain, bias, mean, variance = (_per_channel(context, index) for index in range(1, 5))
    deviation = np.sqrt(variance + context.attribute("epsilon", 1e-5))
    return (context.value(0) - mean) / deviation * gain + bias


def _standardise(context: NodeContext, x: Array, axes: Axes) -> tuple[Array, Array, Array]:
    """The standard scores of x along the axes, its mean, and the reciprocal of its deviation."""
    mean = _mean(x, axes)
    centred = x - mean
    factor = 1 / np.sqrt(_mean(centred * centred, axes) + context.attribute("epsilon", 1e-5))
    return centred * factor, mean, factor


def _instance_normalization(context: NodeContext) -> Any:
    y = _standardise(context, context.value(0), _plane(context))[0]
    return y * _per_channel(context, 1) + _per_channel(context, 2)


def _group_normalization(context: NodeContext) -> Any:
    x, groups = context.value(0), context.attribute("num_groups")
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    y = _standardise(context, grouped, (2, 3))[0].reshape(x.shape)
    return y * _per_channel(context, 1) + _per_channel(context, 2)


def _last_axes(context: NodeContext) -> Axes:
    return tuple(range(context.axis(context.attribute("axis", -1)), len(context.shape())))


def _layer_normalization(context: NodeContext) -> list[Array]:
    y, mean, factor = _standardise(context, context.value(0), _last_axes(context))
    y = y * context.value(1) + (context.value(2) if context.has(2) else 0)
    return [y, mean.astype(np.float32), factor.astype(np.float32)]


def _rms_normalization(context: NodeContext) -> Any:
    x = context.value(0)
    squares = _mean(x * x, _last_axes(context))
    return x / np.sqrt(squares + context.attribute("epsilon", 1e-5)) * context.value(1)


def _lp_normalization(context: NodeContext) -> Any:
    x, axis = context.value(0), context.axis(context.attribute("axis", -1))
    norm = _norm(x, (axis,), context.attribute("p", 2))
    return np.where(norm == 0, 0, x / norm)


def _mean_variance_normalization(context: NodeContext) -> Any:
    x, axes = context.value(0), tuple(map(context.axis, context.attribute("axes", (0, 2, 3))))
    axes = axes or tuple(range(x.ndim))
    centred = x - _mean(x, axes)
    return centred / (np.sqrt(_mean(centred * centred, axes)) + context.attribute("epsilon", 1e-9))


def _local_response_normalization(context: NodeContext) -> Any:
    x, size = context.value(0), context.attribute("size")
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = np.pad(x * x, widths)
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    scale = context.attribute("bias", 1.0) + context.attribute("alpha", 1e-4) / size * total
    return x / scale ** context.attribute("beta", 0.75)


def _log_softmax(context: NodeContext) -> Any:
    x, axes = context.value(0), tuple(indexing.softmax_axes(context))
    shifted = x - _max(x, axes)
    # The largest term is 1, which would swallow the others if they were added to it.
    others = np.where(shifted == 0, 0, np.exp(shifted)).sum(axes, keepdims=True)
    return shifted - np.log1p(others + ((shifted == 0).sum(axes, keepdims=True) - 1))


def _softmax(context: NodeContext) -> Any:
    x, axes = context.value(0), tuple(indexing.softmax_axes(context))
    powers = np.exp(x - _max(x, axes))
    return powers / powers.sum(axes, keepdims=True)


def _hardmax(context: NodeContext) -> Any:
    x, axes = context.value(0), indexing.softmax_axes(context)
    if not x.size:
        return x
    rows = x.reshape(math.prod(x.shape[: axes.start]), -1, math.prod(x.shape[axes.stop :]))
    winners = np.arange(rows.shape[1])[:, np.newaxis] == rows.argmax(1, keepdims=True)
    return winners.reshape(x.shape)


_ARITHMETIC: dict[str, Function] = {
    "BatchNormalization": _batch_normalization,
    "CumSum": _cumulative_sum,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda context: _mean(context.value(0), _plane(context)),
    "GlobalLpPool": lambda context: _norm(
        context.value(0), _plane(context), context.attribute("p", 2)
    ),
    "GlobalMaxPool": lambda context: _max(context.value(0), _plane(context)),
    "GroupNormalization": _group_normalization,
    "Hardmax": _hardmax,
    "InstanceNormalization": _instance_normalization,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": _log_softmax,
    "LpNormalization": _lp_normalization,
    "LRN": _local_response_normalization,
    "MatMul": fold(np.matmul),
    "MeanVarianceNormalization": _mean_variance_normalization,
    "ReduceL1": _reduction(lambda x, axes: _sum(np.abs(x), axes)),
    "ReduceL2": _reduction(lambda x, axes: _norm(x, axes, 2)),
    "ReduceLogSum": _reduction(lambda x, axes: np.log(_sum(x, axes))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduction(_max),
    "ReduceMean": _reduction(_mean),
    "ReduceMin": _reduction(lambda x, axes: x.min(axes, keepdims=True, initial=_limits(x)[1])),
    "ReduceProd": _reduction(lambda x, axes: _wide(x).prod(axes, keepdims=True)),
    "ReduceSum": _reduction(_sum),
    "ReduceSumSquare": _reduction(lambda x, axes: _sum(np.square(_wide(x)), axes)),
    "RMSNormalization": _rms_normalization,
    "Softmax": _softmax,
}
_EXACT: dict[str, Function] = {"ArgMax": _arg(np.argmax), "ArgMin": _arg(np.argmin)}
REFERENCE_OPS = arithmetic(_ARITHMETIC) + exact(_EXACT)
