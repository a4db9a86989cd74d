"""The most that rounding can change each element of a node's result.

The bounds are worst cases, so they hold for any order of summation and for any input. Each rule
gives what a node inherits from its inputs' errors, and what its own arithmetic adds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import ml_dtypes
import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from im2cube.common.arrays import FLOAT16, FLOAT32, Array, DType
from im2cube.graph.model import Node
from im2cube.reference import evaluate_node

Bound: TypeAlias = Array | float

WEIGHTED = ("Conv", "ConvTranspose", "DepthwiseConv", "Gemm", "MatMul")


@dataclass(frozen=True)
class Format:
    """How a step rounds: by at most `unit` times the value, plus `tiny`."""

    unit: float = 0.0
    tiny: float = 0.0
    largest: float = math.inf
    winograd: bool = False  # convs multiply every tap with every pixel of the window

    @classmethod
    def of(cls, dtype: DType | None) -> "Format":
        if dtype is None or not is_float(dtype):
            return cls()
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        # fp16's subnormals are in everyday use. Those of wider types may be flushed to zero.
        tiny = float(info.smallest_subnormal) / 2 if dtype == FLOAT16 else float(info.tiny)
        return cls(float(info.eps) / 2, tiny, float(info.max))

    def rounding(self, value: Array) -> Array:
        return self.unit * np.abs(value) + self.tiny


@dataclass(frozen=True)
class Bounded:
    """A float64 value, and how far from it a correct device can be."""

    value: Array
    error: Bound = 0.0
    # Of the last weighted node, into which a device may fold later scales and shifts:
    terms: int = 0  # the products in a sum, each of which rounds a shift that the sum starts from
    underflow: float = 0.0  # what subnormal weights can cost, which no scale shrinks

    @property
    def exact(self) -> bool:
        return isinstance(self.error, float) and self.error == 0


Operands: TypeAlias = Sequence[Bounded]
Rule: TypeAlias = Callable[[Node, Operands, Array, Format], Bound]


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_numeric(value: object) -> bool:
    """Host steps also pass strings and sequences."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"


def widen(array: Array) -> Array:
    return np.asarray(array, np.float64) if is_numeric(array) and is_float(array.dtype) else array


def evaluate(node: Node, values: Sequence[Array]) -> list[Array]:
    """The reference's float64 results. `values` holds one array for each of `node.reads`."""
    if len({*node.inputs}) < len(node.inputs):  # one tensor in two places may get two values
        node = replace(node, inputs=tuple(n and f"{n}:{at}" for at, n in enumerate(node.inputs)))
    given = iter(values)
    inputs = [next(given) if name else None for name in node.inputs + node.captures]
    return [widen(result) for result in evaluate_node(node, inputs)]


def propagate(node: Node, operands: Operands, working: Format) -> list[Bounded]:
    """A node's results, with bounds that allow for rounding each one to the working type."""
    results = evaluate(node, [operand.value for operand in operands])
    if not operands or not is_float(results[0].dtype):
        return [Bounded(result) for result in results]
    terms = max(operand.terms for operand in operands)
    underflow = max(operand.underflow for operand in operands)
    if node.op_type in WEIGHTED:
        terms = _terms(node, operands, results[0])
        underflow = working.tiny * terms * _peak(operands[0].value)
    floor = underflow if node.op_type in WEIGHTED + _SCALING else 0.0
    if node.op_type in _WHOLE_RULES:
        errors = [_WHOLE_RULES[node.op_type](node, operands, results[0], working)]
    else:
        own = _OWN_RULES.get(node.op_type, _unknown)
        errors = [
            inherited + own(node, operands, result, working)
            for inherited, result in zip(_inherited(node, operands, results), results, strict=True)
        ]
    return [
        Bounded(result, error + working.rounding(result) + floor, terms, underflow)
        for result, error in zip(results, errors, strict=True)
    ]


def _inherited(node: Node, operands: Operands, results: Sequence[Array]) -> list[Bound]:
    """Push each input to both ends of its range. Sound for element-wise and monotone nodes."""
    values = [operand.value for operand in operands]
    errors: list[Bound] = [0.0] * len(results)
    for index, operand in enumerate(operands):
        if operand.exact:
            continue
        low, high = (
            evaluate(node, [*values[:index], end, *values[index + 1 :]])
            for end in (operand.value - operand.error, operand.value + operand.error)
        )
        for at, result in enumerate(results):
            if is_float(result.dtype):
                change = np.fmax(np.abs(low[at] - result), np.abs(high[at] - result))
                errors[at] = errors[at] + change
    return errors


def _terms(node: Node, operands: Operands, result: Array) -> int:
    """The products that one output of a weighted node sums."""
    data, weight = operands[0].value, operands[1].value
    if node.op_type == "MatMul":
        return int(data.shape[-1])
    return weight.size // max(result.shape[1], 1)


def _peak(value: Array) -> float:
    return float(np.abs(value).max(initial=0))


def _weighted(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    """Weights and bias are rounded, and products are summed in fp32."""
    data, *weights = operands
    # No partial sum is larger than all terms of one sign: half of |result| + Σ|terms|.
    summing = (_terms(node, operands, result) + 2) * _SUMS.unit / 2
    share = working.unit + summing
    scales = {name: abs(node.attributes[name]) for name in {"alpha", "beta"} & {*node.attributes}}
    sizes = np.abs(weights[0].value)
    if working.winograd and sizes.ndim == 4:
        sizes = sizes + sizes.sum(axis=(2, 3), keepdims=True)
    magnitudes = [
        share * np.abs(data.value) + (1 + share) * data.error,
        sizes,
        *(share * np.abs(bias.value) for bias in weights[1:]),
    ]
    spread = evaluate(replace(node, attributes={**node.attributes, **scales}), magnitudes)[0]
    return spread + summing * np.abs(result)


def _softmax(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    data = operands[0]
    shift = float(np.max(data.error)) + working.unit * _peak(data.value)
    own = 8 * working.unit + _longest_row(node, result) * _SUMS.unit
    return result * (float(np.expm1(2 * shift)) + own)


def _longest_row(node: Node, result: Array) -> int:
    # Before opset 13, Softmax joins all axes from `axis` on.
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    return int(result.shape[axis] if node.opset >= 13 else math.prod(result.shape[axis:]))


def _edge(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    """Six terms, each a third of a pixel, and five sums."""
    data = operands[0]
    return 2 * (float(np.max(data.error)) + 4 * working.unit * _peak(data.value))


def _nothing(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    return 0.0


def _cast(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    """A device may skip a cast to a type narrower than its own."""
    return Format.of(tensor_dtype_to_np_dtype(node.attributes["to"])).rounding(result)


def _sum(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    """Each operand may be rounded first, and again and again where a sum starts from it."""
    share = working.unit + max(operand.terms for operand in operands) * _SUMS.unit
    return sum(share * np.abs(operand.value) + working.tiny for operand in operands)


def _product(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    """A constant factor or its reciprocal is rounded, and may be subnormal."""
    sizes = sum(np.abs(operand.value) for operand in operands)
    return 2 * working.unit * np.abs(result) + working.tiny * sizes


def _normalization(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    """x·scale + shift, whose terms may be far larger than their sum."""
    data, scale, bias, mean, variance = (operand.value for operand in operands)
    sizes = [2 * np.abs(data), np.abs(scale), np.abs(bias), -np.abs(mean), variance]
    share = working.unit + (operands[0].terms + 4) * _SUMS.unit
    return share * evaluate(node, sizes)[0] + working.tiny * np.abs(data)


def _mean(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    data, *axes = (operand.value for operand in operands)
    count = math.prod(node.attributes.get("kernel_shape", [data.size // max(result.size, 1)]))
    share = working.unit + (count + 2) * _SUMS.unit
    return share * evaluate(node, [np.abs(data), *axes])[0]


def _blend(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    """Two passes of low + (high − low)·weight, which a small result does not make small."""
    data = operands[0].value
    return (
        0.0
        if node.attributes.get("mode", "nearest") == "nearest"
        else 8 * working.unit * _peak(data)
    )


def _gate(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    """A curve between −1 and 1, good to a few roundings of 1 rather than of its value."""
    return 4 * working.unit


def _gated(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    return 4 * working.unit * np.abs(operands[0].value)


def _unknown(node: Node, operands: Operands, result: Array, working: Format) -> Bound:
    return 16 * working.unit * (np.abs(result) + _peak(result))


_SUMS = Format.of(FLOAT32)
_SCALING = ("BatchNormalization", "Mul", "Div")
_SELECTING = (
    *("Clip", "Concat", "Dropout", "Expand", "Flatten", "Gather", "GlobalMaxPool"),
    *("Identity", "Im2col", "Max", "MaxPool", "Min", "Pad", "Relu", "Reshape", "Roll", "Slice"),
    *("Split", "Squeeze", "Transpose", "Unsqueeze"),
)
# These nodes mix inputs with either sign, so their rules cover inherited error too.
_WHOLE_RULES: dict[str, Rule] = {
    **dict.fromkeys(WEIGHTED, _weighted),
    "Softmax": _softmax,
    "Edge": _edge,
}
_OWN_RULES: dict[str, Rule] = {
    **dict.fromkeys(_SELECTING, _nothing),
    **dict.fromkeys(("Add", "Sub", "Sum"), _sum),
    **dict.fromkeys(("Mul", "Div", "Pow", "LeakyRelu", "PRelu"), _product),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean"), _mean),
    **dict.fromkeys(("Resize", "Upsample"), _blend),
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Tanh", "Erf"), _gate),
    **dict.fromkeys(("HardSwish", "Swish", "Gelu"), _gated),
    "BatchNormalization": _normalization,
    "Cast": _cast,
}
