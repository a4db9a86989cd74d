"""Operators with weights: convs, matrix products and BatchNormalization."""

import math

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.graph import windows
from im2cube.graph.context import NodeContext, Unhandled
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.rules import Rule, Translation


def _float32(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float32)


def _has_constant_weights(context: NodeContext) -> bool:
    return all(name in context.constants for name in context.node.reads[1:])


def conv(context: NodeContext) -> Translation:
    groups = windows.conv_groups(context)
    transposed = context.node.op_type == "ConvTranspose"
    slides = windows.transposed_slides(context) if transposed else windows.conv_slides(context)
    channels = context.shape(1)[1] * groups if transposed else context.shape(1)[0]
    shape = (context.shape()[0], channels, *(slide.count for slide in slides))
    if len(slides) > 2 or not _has_constant_weights(context):
        return Translation(None, [shape])
    window = windows.to_window(slides)
    weight = _float32(context.value(1)).reshape(context.shape(1)[:2] + window.kernel)
    bias = _float32(context.value(2)) if context.has(2) else np.zeros(channels, np.float32)
    op = ConvTranspose if transposed else Conv
    return Translation(op(weight, bias, window, groups), [shape])


def _check_depths(context: NodeContext, left: int, right: int) -> None:
    if left != right:
        raise ModelError(
            f"cannot multiply {list(context.shape(0))} by {list(context.shape(1))}: "
            f"the input has {left} features, but the weight expects {right}"
        )


def gemm(context: NodeContext) -> Translation:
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
    if flip_a or not rows or math.prod(bias_shape[:-1]) != 1 or not _has_constant_weights(context):
        return Translation(None, [shape])
    weight = _float32(context.value(1) if flip_b else context.value(1).T)
    if (alpha := context.attribute("alpha", 1.0)) != 1:
        weight = weight * alpha
    bias = np.zeros(columns, np.float32)
    if context.has(2) and (beta := context.attribute("beta", 1.0)):
        bias += _float32(context.value(2)).ravel() * beta
    return Translation(MatMul(weight, bias), [shape])


def matmul(context: NodeContext) -> Translation:
    if len(context.shape(0)) < 2 or len(context.shape(1)) != 2:
        raise Unhandled
    depth, columns = context.shape(1)
    _check_depths(context, context.shape()[-1], depth)
    op = None
    if context.is_constant(1):
        op = MatMul(_float32(context.value(1).T), np.zeros(columns, np.float32))
    return Translation(op, [(*context.shape()[:-1], columns)])


def batch_normalization(context: NodeContext) -> Translation:
    shape = context.shape()
    if context.attribute("training_mode", 0) or context.has_extra_outputs:
        raise Unhandled
    if len(shape) < 2 or not context.attribute("spatial", 1) or not _has_constant_weights(context):
        return Translation(None, [shape])
    for index in range(1, 5):
        if context.shape(index) != shape[1:2]:
            raise ModelError(
                f"the input has {shape[1]} channels, but {context.node.inputs[index]!r} "
                f"has shape {list(context.shape(index))}"
            )
    gain, bias, mean, variance = (context.value(index).astype(np.float64) for index in range(1, 5))
    scale = gain / np.sqrt(variance + context.attribute("epsilon", 1e-5))
    return Translation(Affine(_float32(scale), _float32(bias - mean * scale)), [shape])


RULES: dict[str, Rule] = {
    "BatchNormalization": batch_normalization,
    "Conv": conv,
    "ConvTranspose": conv,
    "Gemm": gemm,
    "MatMul": matmul,
}
