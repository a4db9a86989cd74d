"""Element-wise functions, reductions, matrix products and interpolation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from im2cube.common.arrays import Array
from im2cube.graph import indexing, sampling
from im2cube.graph.context import NodeContext, Unhandled

Function = Callable[[NodeContext], Any]


def _fold(combine: Callable[[Array, Array], Any]) -> Function:
    return lambda context: functools.reduce(
        combine, map(context.value, range(len(context.node.inputs)))
    )


def _divide(left: Array, right: Array) -> Any:
    if left.dtype.kind == "f":
        return left / right
    return (left - np.fmod(left, right)) // right  # integers round towards zero


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def _leaky(x: Array, slope: Array | float) -> Array:
    return np.where(x < 0, x * slope, x)


def clip(context: NodeContext) -> Array:
    x = context.value(0)
    for low in context.setting("min", 1):
        x = np.maximum(x, low)
    for high in context.setting("max", 2):
        x = np.minimum(x, high)
    return x


def gelu(context: NodeContext) -> Any:
    x = context.value(0)
    if context.attribute("approximate", "none") == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def gemm(context: NodeContext) -> Any:
    left, beta = context.value(0), context.attribute("beta", 1.0)
    left = left.swapaxes(-1, -2) if context.attribute("transA", 0) and left.ndim > 1 else left
    right = context.value(1).T if context.attribute("transB", 0) else context.value(1)
    y = context.attribute("alpha", 1.0) * (left @ right)
    return y + beta * context.value(2) if context.has(2) and beta else y


def batch_normalization(context: NodeContext) -> Any:
    if context.attribute("training_mode", 0):
        raise Unhandled
    x = context.value(0)
    gain, bias, mean, variance = (
        value.reshape(value.shape + (1,) * (x.ndim - 1 - value.ndim))
        for value in map(context.value, range(1, 5))
    )
    return (x - mean) / np.sqrt(variance + context.attribute("epsilon", 1e-5)) * gain + bias


def local_response_normalization(context: NodeContext) -> Any:
    x, size = context.value(0), context.attribute("size")
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = np.pad(x * x, widths)
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    scale = context.attribute("bias", 1.0) + context.attribute("alpha", 1e-4) / size * total
    return x / scale ** context.attribute("beta", 0.75)


def log_softmax(context: NodeContext) -> Any:
    x, axes = context.value(0), tuple(indexing.softmax_axes(context))
    shifted = x - x.max(axes, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))


def softmax(context: NodeContext) -> Any:
    x, axes = context.value(0), tuple(indexing.softmax_axes(context))
    powers = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axes, keepdims=True)


def hardmax(context: NodeContext) -> Any:
    x, axes = context.value(0), indexing.softmax_axes(context)
    rows = x.reshape(math.prod(x.shape[: axes.start]), -1, math.prod(x.shape[axes.stop :]))
    winners = np.arange(rows.shape[1])[:, np.newaxis] == rows.argmax(1, keepdims=True)
    return winners.reshape(x.shape)


def reduce_mean(context: NodeContext) -> Any:
    keep = bool(context.attribute("keepdims", 1))
    return context.value(0).mean(indexing.reduced_axes(context), np.float64, keepdims=keep)


def _plane(context: NodeContext) -> tuple[int, ...]:
    return tuple(range(2, len(context.shape())))


def resize(context: NodeContext) -> Array:
    x, nearest = context.value(0), sampling.interpolation(context) == "nearest"
    for axis, stretch in enumerate(sampling.stretches(context)):
        if stretch.is_identity:
            continue
        positions = sampling.positions(context, stretch)
        below = x.take(np.floor(positions).astype(np.intp), axis)
        if nearest:
            x = below
        else:
            above = x.take(np.ceil(positions).astype(np.intp), axis)
            share = (positions % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
            x = below * (1 - share) + above * share
    return x


FUNCTIONS: dict[str, Function] = {
    "Add": _fold(np.add),
    "BatchNormalization": batch_normalization,
    "Clip": clip,
    "Div": _fold(_divide),
    "Erf": lambda context: _erf(context.value(0)),
    "Exp": lambda context: np.exp(context.value(0)),
    "Gelu": gelu,
    "Gemm": gemm,
    "GlobalAveragePool": lambda context: context.value(0).mean(
        _plane(context), np.float64, keepdims=True
    ),
    "GlobalMaxPool": lambda context: context.value(0).max(_plane(context), keepdims=True),
    "HardSigmoid": lambda context: _hard_sigmoid(
        context.value(0), context.attribute("alpha", 0.2), context.attribute("beta", 0.5)
    ),
    "HardSwish": lambda context: context.value(0) * _hard_sigmoid(context.value(0), 1 / 6, 0.5),
    "Hardmax": hardmax,
    "LRN": local_response_normalization,
    "LeakyRelu": lambda context: _leaky(context.value(0), context.attribute("alpha", 0.01)),
    "LogSoftmax": log_softmax,
    "MatMul": _fold(np.matmul),
    "Max": _fold(np.maximum),
    "Min": _fold(np.minimum),
    "Mul": _fold(np.multiply),
    "PRelu": _fold(_leaky),
    "ReduceMean": reduce_mean,
    "Relu": lambda context: np.maximum(context.value(0), 0),
    "Resize": resize,
    "Sigmoid": lambda context: _sigmoid(context.value(0)),
    "Softmax": softmax,
    "Sub": _fold(np.subtract),
    "Sum": _fold(np.add),
    "Swish": lambda context: (
        context.value(0) * _sigmoid(context.attribute("alpha", 1.0) * context.value(0))
    ),
    "Upsample": resize,
}
