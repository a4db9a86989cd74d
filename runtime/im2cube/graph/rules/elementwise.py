"""Activations, broadcasting arithmetic and Softmax."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.errors import ModelError
from im2cube.graph.context import NodeContext, Unhandled
from im2cube.graph.indexing import softmax_axes
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.prelu import PRelu
from im2cube.graph.ops.softmax import Softmax
from im2cube.graph.rules import Rule, Translation

_BINARY_KINDS: dict[str, Literal["add", "sub", "mul", "div"]] = {
    "Add": "add",
    "Div": "div",
    "Mul": "mul",
    "Sub": "sub",
    "Sum": "add",
}


def along_axis(constant: Array, shape: Shape, axis: int) -> Array | None:
    """One value for each index of `axis`, if broadcast to `shape` it varies along no other."""
    sizes = (1,) * (len(shape) - constant.ndim) + constant.shape
    if len(sizes) != len(shape) or len(shape) < 2 or sizes[axis] not in (1, shape[axis]):
        return None
    if constant.size != sizes[axis]:
        return None
    return np.broadcast_to(constant.ravel(), shape[axis]).astype(np.float32)


def _clip(context: NodeContext) -> Activation:
    (low,), (high,) = (
        context.setting("min", 1) or [-math.inf],
        context.setting("max", 2) or [math.inf],
    )
    return Activation("clip", float(min(low, high)), float(high))


_ACTIVATIONS: dict[str, Callable[[NodeContext], Activation | None]] = {
    "Clip": _clip,
    "Gelu": lambda context: Activation(
        "gelu_tanh" if context.attribute("approximate", "none") == "tanh" else "gelu"
    ),
    "HardSigmoid": lambda context: Activation(
        "hard_sigmoid",
        float(context.attribute("alpha", 0.2)),
        float(context.attribute("beta", 0.5)),
    ),
    "HardSwish": lambda _: Activation("hard_swish", 1 / 6, 0.5),
    "LeakyRelu": lambda context: Activation("leaky_relu", float(context.attribute("alpha", 0.01))),
    "Relu": lambda _: Activation("relu"),
    "Sigmoid": lambda _: Activation("sigmoid"),
    "Swish": lambda context: Activation("silu") if context.attribute("alpha", 1.0) == 1 else None,
}


def activation(context: NodeContext) -> Translation:
    return Translation(_ACTIVATIONS[context.node.op_type](context), [context.shape()])


def _broadcast(context: NodeContext) -> Shape:
    if len(context.node.inputs) != 2:
        raise Unhandled
    left, right = (context.tensors[name] for name in context.node.inputs)
    if left.dtype != right.dtype:
        raise ModelError(f"the inputs must have one type; got {left.dtype} and {right.dtype}")
    try:
        return np.broadcast_shapes(left.shape, right.shape)
    except ValueError:
        raise ModelError(
            f"the shapes {list(left.shape)} and {list(right.shape)} do not broadcast"
        ) from None


def binary(context: NodeContext) -> Translation:
    return Translation(Binary(_BINARY_KINDS[context.node.op_type]), [_broadcast(context)], (0, 1))


def bound(context: NodeContext) -> Translation:
    """Max or Min with a number, which is how some exporters spell ReLU6."""
    shape = _broadcast(context)
    for data, other in ((0, 1), (1, 0)):
        if (
            context.is_constant(other)
            and context.value(other).size == 1
            and context.shape(data) == shape
        ):
            limit = float(context.value(other).item())
            limits = (limit, math.inf) if context.node.op_type == "Max" else (-math.inf, limit)
            return Translation(Activation("clip", *limits), [shape], (data,))
    return Translation(None, [shape])


def prelu(context: NodeContext) -> Translation:
    shape = context.shape()
    if _broadcast(context) != shape:
        raise ModelError(f"the slope {list(context.shape(1))} does not broadcast to {list(shape)}")
    if context.value(1).size == 1:
        return Translation(Activation("leaky_relu", float(context.value(1).item())), [shape])
    slope = along_axis(context.value(1), shape, -1 if context.channels_last else 1)
    return Translation(None if slope is None else PRelu(slope), [shape])


def softmax(context: NodeContext) -> Translation:
    shape, axes = (
        context.stored(context.shape()),
        sorted(map(context.stored_axis, softmax_axes(context))),
    )
    first, end = axes[0], axes[-1] + 1
    op = Softmax(math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:]))
    return Translation(op if end - first == len(axes) else None, [context.shape()])


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ACTIVATIONS, activation),
    **dict.fromkeys(_BINARY_KINDS, binary),
    "Max": bound,
    "Min": bound,
    "PRelu": prelu,
    "Softmax": softmax,
}
