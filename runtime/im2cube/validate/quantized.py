"""The verdict on a step that writes 8-bit values: one step of its scale, and that seldom."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import FLOAT32, QUANTIZED_TYPES, Array, Values, is_float
from im2cube.graph import Graph, Step
from im2cube.graph.ops.quantize import Quantize
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.passes.fold_quantizers import TWIN
from im2cube.graph.rounding import Bounded
from im2cube.lowering.requantization import Requantization, short_multiplier
from im2cube.model import Emitter, Model, Node
from im2cube.validate.rounding import evaluate

# How near a tie a value must be for either neighbour to be as good: in steps, and as a share of
# its own size. They cover a rounded bias, a multiplier of 10 bits and arithmetic in fp16.
_NEAR_STEPS, _NEAR_SHARE = 1 / 8, 2.0**-10
# The most values that may be off by one though they are not near a tie: a share, or else a count.
_MOST_IN_TENSOR, _MOST_IN_CHANNEL = (0.02, 2), (0.25, 4)


@dataclass(frozen=True, kw_only=True)
class Rounded(Bounded):
    """The result of a QuantizeLinear, and which of its values were near a tie."""

    near_tie: Array
    zero_point: int  # 0 if there is one for each channel


@dataclass(frozen=True)
class InnerRounding:
    """How a device rounds a conv's result that only the rest of a fused step reads.

    A network magnifies any change of one step, so no useful bound holds through a second conv.
    The reference therefore rounds such a tensor as the device is meant to.
    """

    conv: Requantization
    limits: tuple[float, float]
    is_short: bool = False  # Fixpipe applies the multiplier


def layers_of(graph: Graph) -> list[Step]:
    """The steps, with a quantized conv and its residual Add apart."""
    return [each for s in graph.steps for each in (s.is_quantized and s.parts) or (s,)]


def inner_roundings(graph: Graph) -> dict[str, InnerRounding]:
    """How each quantized conv rounds, by the tensor that it writes."""
    return {
        step.outputs[0]: InnerRounding(Requantization.of(step, graph), step.op.limits)
        for step in layers_of(graph)
        if step.is_quantized and isinstance(step.op, Weighted) and not step.op.dequantizes
    }


def with_twins(model: Model, constants: Values, graph: Graph) -> tuple[Model, Values]:
    """The model and its constants, with a quantizer added wherever the plan moved one past a copy.

    That way each step is checked. No later value changes, since the file's own quantizer has the
    same scale.
    """
    own_names = {name for node in model.nodes for name in node.writes}
    written = (name for step in graph.steps for name in step.outputs if name not in own_names)
    twins = {name.rpartition(TWIN)[0]: name for name in written if TWIN in name}
    # The plan's float tensor, if it has one, is what a Quantize reads or what a Dequantize writes.
    early = {step.inputs[0] for step in graph.steps if isinstance(step.op, Quantize)}
    rounded = {name: f"{twin}:float" for name, twin in twins.items() if name in early}
    raw = {name: f"{twin}:float" for name, twin in twins.items() if name not in early}
    emitter = Emitter(model.registry)
    for node in model.nodes:
        inputs = tuple(rounded.get(name, name) for name in node.inputs)
        outputs = tuple(raw.get(name, name) for name in node.outputs)
        emitter.nodes.append(replace(node, inputs=inputs, outputs=outputs) if twins else node)
        for name in filter(twins.__contains__, node.writes):
            twin, tensor = twins[name], graph.tensors[twins[name]]
            assert tensor.quantization
            given = {
                f"{twin}:scale": np.array(tensor.quantization.scale, FLOAT32),
                f"{twin}:zero_point": np.array(tensor.quantization.zero_point, tensor.dtype),
            }
            source, result = raw.get(name, name), rounded.get(name, name)
            emitter.add("QuantizeLinear", [source, *given], twin, node.name, opset=node.opset)
            emitter.add("DequantizeLinear", [twin, *given], result, node.name, opset=node.opset)
            emitter.constants |= given
    return replace(model, nodes=tuple(emitter.nodes)), {**constants, **emitter.constants}


def real(values: Values, graph: Graph) -> dict[str, Array]:
    """The values, with each quantized tensor replaced by the numbers that it stands for."""
    kinds = {name: graph.tensors[name].quantization for name in values if name in graph.tensors}
    return {n: kind.dequantize(v) if (kind := kinds.get(n)) else v for n, v in values.items()}


def propagate_integers(
    node: Node, operands: Sequence[Bounded], inner: InnerRounding | None
) -> list[Bounded]:
    """The results of one node of a step that writes 8-bit values, which need no error bounds."""
    values = [operand.value for operand in operands]
    if node.op_type == "QuantizeLinear":
        # Inside a fused step, ties must fall as they do in ONNX's float32.
        with np.errstate(over="ignore"):
            x = values[0].astype(FLOAT32) if is_float(values[0].dtype) else values[0]
        return [_rounded(values, evaluate(node, [x, *values[1:]])[0], inner)]
    results = evaluate(node, values)
    if isinstance(data := operands[0], Rounded) and results[0].dtype in QUANTIZED_TYPES:
        near_tie = evaluate(node, [data.near_tie.astype(data.value.dtype), *values[1:]])[0] != 0
        return [Rounded(results[0], near_tie=near_tie, zero_point=data.zero_point)]
    return [Bounded(result) for result in results]


def too_many(off_by_one: Array, expected: Rounded, factor: float) -> tuple[float, Array]:
    """How many values are off by one for no reason, over how many may be; and which they are."""
    stray = off_by_one & ~expected.near_tie

    def load(count: Array, size: int, most: tuple[float, int]) -> Array:
        return np.asarray(count / (factor * max(most[0] * size, most[1]) or 0.5))

    whole = float(load(np.asarray(stray.sum()), stray.size, _MOST_IN_TENSOR))
    if stray.ndim < 3 or not stray.size:
        return whole, stray
    counts = stray.sum(axis=(0, *range(2, stray.ndim)), keepdims=True)
    channels = load(counts, stray.size // counts.size, _MOST_IN_CHANNEL)
    return max(whole, float(channels.max())), stray if whole > 1 else stray & (channels > 1)


def _rounded(operands: Sequence[Array], result: Array, inner: InnerRounding | None) -> Rounded:
    x, scale, *zero_points = operands
    if scale.size > 1:
        return Rounded(result, near_tie=np.zeros(result.shape, bool), zero_point=0)
    steps, zero_point = x / scale.item(), int(zero_points[0].item()) if zero_points else 0
    if inner and x.ndim > 1 and x.shape[1] == len(inner.conv.multiplier):
        exact = inner.conv.multiplier.reshape(-1, *[1] * (x.ndim - 2))
        applied = short_multiplier(exact) if inner.is_short else exact
        own = np.rint(np.rint(steps / exact).astype(FLOAT32) * applied) + zero_point
        # What a Clip has set is no sum. And the device's rounding may explain one step, no more.
        is_sum = ~np.isin(x, inner.limits) & (np.abs(own - result) <= 1)
        is_sum &= (inner.conv.low <= own) & (own <= inner.conv.high)
        result = np.where(is_sum, own, result).astype(result.dtype)
    near_tie = np.abs(steps % 1 - 0.5) <= _NEAR_STEPS + _NEAR_SHARE * np.abs(steps)
    return Rounded(result, near_tie=near_tie, zero_point=zero_point)
