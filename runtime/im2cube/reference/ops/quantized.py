"""Quantizers, and sums of products of integers.

Those sums are taken in float64, which holds every one of them exactly and has a fast product.
"""

from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from im2cube.common.arrays import FLOAT32, INT32, UINT8, Array, DType
from im2cube.errors import ModelError
from im2cube.model import NodeContext
from im2cube.model.arguments import check_width, result_type
from im2cube.reference.ops import Function, exact
from im2cube.reference.ops.sliding import conv


def _along(value: Array, rank: int, axis: int) -> Array:
    """One value, or one for each index of an axis, in a shape that broadcasts."""
    if value.size == 1:
        return value.reshape(())
    return value.reshape(-1, *[1] * (rank - 1 - axis % rank)) if value.ndim == 1 else value


def _parameter(context: NodeContext, index: int) -> Array:
    """A scale or a zero point: for the whole tensor, along an axis, or for blocks along one."""
    value, shape = context.value(index) if context.has(index) else np.zeros(()), context.shape()
    if value.size == 1:
        return value.reshape(())
    axis = context.axis(context.attribute("axis", 1))
    if block := context.attribute("block_size", 0):
        return np.asarray(value.take(np.arange(shape[axis]) // block, axis))
    if value.ndim == 1 and len(value) != shape[axis]:
        raise ModelError(
            f"{context.node.inputs[index]!r} has {len(value)} values, but axis {axis} of the input"
            f" has {shape[axis]}"
        )
    return _along(value, len(shape), axis)


def saturate(values: Array, dtype: DType) -> Array:
    """Whole numbers clipped to an integer type. NaN becomes the type's lowest value."""
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return np.asarray(np.fmin(np.fmax(values, limits.min), limits.max), dtype)


def _quantize(context: NodeContext) -> Array:
    x, dtype = context.value(0), result_type(context)
    check_width(dtype)
    wide = np.float64 if x.dtype in (np.float64, INT32) else FLOAT32
    steps = np.rint(x.astype(wide, copy=False) / _parameter(context, 1).astype(wide))
    return saturate(steps + _parameter(context, 2).astype(wide), dtype)


def _dequantize(context: NodeContext) -> Array:
    x, dtype = context.value(0), result_type(context)
    check_width(x.dtype)
    wide = np.float64 if dtype == np.float64 else FLOAT32
    steps = x.astype(wide) - _parameter(context, 2).astype(wide)
    return np.asarray(steps * _parameter(context, 1).astype(wide), dtype)


def _dynamic_quantize(context: NodeContext) -> list[Any]:
    x = context.value(0).astype(FLOAT32)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / np.float32(255) or np.float32(1)
    zero_point = saturate(np.rint(-low / scale), UINT8)
    return [saturate(np.rint(x / scale) + zero_point, UINT8), scale, zero_point]


def _centred(context: NodeContext, index: int, axis: int) -> Array:
    """An operand of ConvInteger or MatMulInteger, less its zero point."""
    value = context.value(index).astype(np.float64)
    if not context.has(index + 2):
        return value
    return np.asarray(value - _along(context.value(index + 2), value.ndim, axis))


def _wrapped(sums: Array) -> Array:
    return np.asarray(sums).astype(np.int64).astype(INT32)


def _conv_integer(context: NodeContext) -> Array:
    names = context.node.inputs[:2]
    values = dict(zip(names, (_centred(context, 0, 1), _centred(context, 1, 0)), strict=True))
    node = replace(context.node, inputs=names)
    return _wrapped(conv(replace(context, node=node, constants=values)))


def _matmul_integer(context: NodeContext) -> Array:
    return _wrapped(_centred(context, 0, -2) @ _centred(context, 1, -1))


_EXACT: dict[str, Function] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
    "QuantizeLinear": _quantize,
}
REFERENCE_OPS = exact(_EXACT)
