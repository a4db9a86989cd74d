"""Functions of each element, with broadcasting."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from im2cube.common.arrays import Array
from im2cube.model import NodeContext, Unhandled
from im2cube.model.protos import to_dtype
from im2cube.reference.ops import Function, arithmetic, exact


def _map(function: Callable[..., Any], **defaults: float) -> Function:
    """An operator that calls `function` with its first input, then the attributes named here."""
    return lambda context: function(
        context.value(0), *(context.attribute(*each) for each in defaults.items())
    )


def fold(combine: Callable[[Array, Array], Any]) -> Function:
    return lambda context: functools.reduce(
        combine, map(context.value, range(len(context.node.inputs)))
    )


def _divide(left: Array, right: Array) -> Any:
    if left.dtype.kind == "f":
        return left / right
    return (left - np.fmod(left, right)) // right  # integers round towards zero


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "f" and (exponent < 0).any():
        base = base.astype(np.float64)
    return np.power(base, exponent)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Array) -> Any:
    return np.logaddexp(x, 0)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def _leaky(x: Array, slope: Array | float) -> Array:
    return np.where(x < 0, x * slope, x)


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


def _shrink(x: Array, bias: float, lambd: float) -> Array:
    return np.where(np.abs(x) <= lambd, 0, x - np.sign(x) * bias)


def _clip(context: NodeContext) -> Array:
    x = context.value(0)
    for low in context.setting("min", 1):
        x = np.maximum(x, low)
    for high in context.setting("max", 2):
        x = np.minimum(x, high)
    return x


def _gelu(context: NodeContext) -> Any:
    x = context.value(0)
    if context.attribute("approximate", "none") == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _cast(context: NodeContext) -> Array:
    x, is_like = context.value(0), context.node.op_type == "CastLike"
    dtype = context.value(1).dtype if is_like else to_dtype(context.attribute("to"))
    if x.dtype.isbuiltin != 1 or dtype.isbuiltin != 1 or x.dtype.hasobject or dtype.hasobject:
        raise Unhandled  # text, and the narrow types, which have rules of their own
    return x.astype(dtype, copy=False)


ARITHMETIC: dict[str, Function] = {
    "Abs": _map(np.abs),
    "Add": fold(np.add),
    "Ceil": _map(np.ceil),
    "Celu": _map(lambda x, alpha: np.where(x < 0, alpha * np.expm1(x / alpha), x), alpha=1.0),
    "Clip": _clip,
    "Div": fold(_divide),
    "Elu": _map(_elu, alpha=1.0),
    "Erf": _map(_erf),
    "Exp": _map(np.exp),
    "Floor": _map(np.floor),
    "Gelu": _gelu,
    "HardSigmoid": _map(_hard_sigmoid, alpha=0.2, beta=0.5),
    "HardSwish": _map(lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5)),
    "LeakyRelu": _map(_leaky, alpha=0.01),
    "Log": _map(np.log),
    "Max": fold(np.maximum),
    "Mean": lambda context: fold(np.add)(context) / len(context.node.inputs),
    "Min": fold(np.minimum),
    "Mish": _map(lambda x: x * np.tanh(_softplus(x))),
    "Mod": lambda context: fold(np.fmod if context.attribute("fmod", 0) else np.mod)(context),
    "Mul": fold(np.multiply),
    "Neg": _map(np.negative),
    "Pow": fold(_power),
    "PRelu": fold(_leaky),
    "Reciprocal": _map(np.reciprocal),
    "Relu": _map(lambda x: np.maximum(x, 0)),
    "Round": _map(np.rint),
    "Selu": _map(
        lambda x, alpha, gamma: gamma * _elu(x, alpha), alpha=1.67326319, gamma=1.05070102
    ),
    "Shrink": _map(_shrink, bias=0.0, lambd=0.5),
    "Sigmoid": _map(_sigmoid),
    "Softplus": _map(_softplus),
    "Softsign": _map(lambda x: x / (1 + np.abs(x))),
    "Sqrt": _map(np.sqrt),
    "Sub": fold(np.subtract),
    "Sum": fold(np.add),
    "Swish": _map(lambda x, alpha: x * _sigmoid(alpha * x), alpha=1.0),
    "Tanh": _map(np.tanh),
    "ThresholdedRelu": _map(lambda x, alpha: np.where(x > alpha, x, 0), alpha=1.0),
}
_EXACT: dict[str, Function] = {
    "And": fold(np.logical_and),
    "Cast": _cast,
    "CastLike": _cast,
    "Equal": fold(np.equal),
    "Greater": fold(np.greater),
    "GreaterOrEqual": fold(np.greater_equal),
    "Less": fold(np.less),
    "LessOrEqual": fold(np.less_equal),
    "Not": _map(np.logical_not),
    "Or": fold(np.logical_or),
    "Where": lambda context: np.where(context.value(0), context.value(1), context.value(2)),
    "Xor": fold(np.logical_xor),
}
REFERENCE_OPS = arithmetic(ARITHMETIC) + exact(_EXACT)
