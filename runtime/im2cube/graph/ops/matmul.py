"""Gemm and MatMul, with a constant matrix as the second input."""

import math
from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import Array, as_float32
from im2cube.errors import ModelError
from im2cube.graph.context import NodeContext, Unhandled
from im2cube.graph.onnx_op import Imported, OnnxOp
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.weighted import SUM_OF_PRODUCTS, Weighted


@dataclass(frozen=True, eq=False)
class MatMul(Weighted):
    """[..., K] to [..., O] with constant weights: Gemm and MatMul."""

    weight: Array  # [O, K]
    bias: Array  # [O]
    activation: Activation | None = None

    channel_axis = -1


def _check_depths(context: NodeContext, left: int, right: int) -> None:
    if left != right:
        raise ModelError(
            f"cannot multiply {list(context.shape(0))} by {list(context.shape(1))}: "
            f"the input has {left} features, but the weight expects {right}"
        )


def _gemm(context: NodeContext) -> Imported:
    left, right = context.shape(0), context.shape(1)
    if not left or len(right) != 2:
        raise ModelError(f"cannot multiply {list(left)} by {list(right)}: expected matrices")
    flip_a, flip_b = (
        context.attribute("transA", 0) and len(left) > 1,
        context.attribute("transB", 0),
    )
    *rows, depth = (*left[:-2], left[-1], left[-2]) if flip_a else left
    weight_depth, columns = right[::-1] if flip_b else right
    _check_depths(context, depth, weight_depth)
    shape, bias_shape = (*rows, columns), context.shape(2) if context.has(2) else ()
    if np.broadcast_shapes(bias_shape, shape) != shape:
        raise ModelError(f"the bias {list(bias_shape)} does not broadcast to {list(shape)}")
    if flip_a or not rows or math.prod(bias_shape[:-1]) != 1 or not context.has_constant_weights:
        return Imported(None, [shape])
    weight = as_float32(context.value(1) if flip_b else context.value(1).T)
    if (alpha := context.attribute("alpha", 1.0)) != 1:
        weight = weight * alpha
    bias = np.zeros(columns, np.float32)
    if context.has(2) and (beta := context.attribute("beta", 1.0)):
        bias += as_float32(context.value(2)).ravel() * beta
    return Imported(MatMul(weight, bias), [shape])


def _matmul(context: NodeContext) -> Imported:
    if len(context.shape(0)) < 2 or len(context.shape(1)) != 2:
        raise Unhandled
    depth, columns = context.shape(1)
    _check_depths(context, context.shape()[-1], depth)
    op = None
    if context.is_constant(1):
        op = MatMul(as_float32(context.value(1).T), np.zeros(columns, np.float32))
    return Imported(op, [(*context.shape()[:-1], columns)])


ONNX_OPS = (
    OnnxOp("Gemm", SUM_OF_PRODUCTS, _gemm, is_parametric=True),
    OnnxOp("MatMul", SUM_OF_PRODUCTS, _matmul, is_parametric=True),
)
