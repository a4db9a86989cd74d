"""QuantizeLinear and DequantizeLinear."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import INT32, QUANTIZED_TYPES, DType
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import all_axes, attribute_axis, data_axes
from im2cube.graph.ranges import Range
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun
from im2cube.graph.terms import Operand, Term, apply
from im2cube.model import Model, Node, NodeContext, Quantization
from im2cube.model.arguments import check_width, result_type

RESCALE = "Rescale"  # the name of a formula that only gives each channel's integers their scale


@dataclass(frozen=True)
class Quantize(Operator):
    """A quantizer to 8 bits: saturate(round(x / scale) + zero_point), with ties to even."""

    quantization: Quantization

    is_batchwise = True
    is_channelwise = True
    is_fp32_inside = True

    def saturates(self, index: int) -> bool:
        return 256 * self.quantization.scale < float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Dequantize(Operator):
    """A dequantizer from 8 bits to floats: (x − zero_point)·scale."""

    quantization: Quantization

    reads_integers = True
    is_batchwise = True
    is_channelwise = True
    is_fp32_inside = True

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return Range(-255 * self.quantization.scale, 255 * self.quantization.scale)


def rounded(steps: Term, low: Operand, high: Operand) -> Term:
    """The term for the nearest whole number of steps from `low` to `high`."""
    return apply("min", apply("max", apply("rint", steps), low), high)


def has_quantizers(model: Model) -> bool:
    """Whether the model quantizes activations. With 8-bit weights alone, it computes in float."""
    varying = {value.name for value in model.inputs}
    for node in model.nodes:
        if not varying.isdisjoint(node.reads):
            if "QuantizeLinear" in node.op_type or node.op_type == "DequantizeLinear":
                return True
            varying.update(node.writes)
    return False


def output_quantization(model: Model, name: str) -> Quantization | None:
    """An output's quantization, if a QuantizeLinear wrote it and it was only reshaped since."""
    for node in reversed(model.nodes):
        if name not in node.writes:
            continue
        if node.op_type == "QuantizeLinear":
            given = [model.initializers.get(each, np.empty(0)) for each in node.reads[1:]]
            if any(value.size != 1 for value in given):
                return None
            scale, zero_point, *_ = (*(value.item() for value in given), 0)
            return Quantization(scale, zero_point)
        if node.op_type not in ("Flatten", "Identity", "Reshape", "Squeeze"):
            return None
        name = node.inputs[0]
    return None


def _import(context: NodeContext) -> Imported:
    quantizes, shapes = context.node.op_type == "QuantizeLinear", [context.shape()]
    counts = [math.prod(context.shape(index)) for index in (1, 2) if index == 1 or context.has(2)]
    dtype = result_type(context)
    integers = dtype if quantizes else context.dtype
    check_width(integers)
    if not context.has_constant_weights:
        reason = "a scale that is computed from data"
    elif max(counts) > 1:
        reason = "a scale for each channel of an activation"
    elif integers not in QUANTIZED_TYPES:
        reason = str(integers)
    elif context.dtype == INT32:
        reason = "int32"
    elif not SUMS.smallest <= (scale := float(context.value(1).item())) < math.inf:
        reason = f"a scale of {scale:g}"
    else:
        quantization = Quantization(scale, int(context.value(2).item()) if context.has(2) else 0)
        return Imported((Quantize if quantizes else Dequantize)(quantization), shapes, dtype=dtype)
    return Imported(None, shapes, dtype=dtype, reason=reason)


def _check_types(node: Node, types: Mapping[str, DType]) -> None:
    """Refuses on opening what the importer would refuse only once shapes are known."""
    integers = node.inputs[2:] if node.op_type == "QuantizeLinear" else node.inputs[::2]
    for name in types.keys() & integers:
        check_width(types[name])


def _scaled_axes(context: NodeContext) -> Iterable[int]:
    """The axes along which the scale varies. In ONNX's blocked quantization, that is all."""
    if math.prod(context.shape(1)) == 1:
        return ()
    return attribute_axis(1)(context, 0) if len(context.shape(1)) == 1 else all_axes(context, 0)


def _quantize_error(run: NodeRun) -> Bound:
    """The steps by which a result may differ, if its input's error carries it across a tie."""
    x, *parameters = (operand.value for operand in run.operands)
    error = run.data.error + 2 * SUMS.unit * np.abs(np.nan_to_num(x))
    ends = (run.evaluate(run.node, [end, *parameters])[0] for end in (x - error, x + error))
    low, high = (np.abs(end.astype(np.float64) - run.result.astype(np.float64)) for end in ends)
    return np.asarray(np.maximum(low, high))


def _dequantize_error(run: NodeRun) -> Bound:
    steps = np.broadcast_to(run.data.error, run.result.shape).astype(INT32)
    centred = replace(run.node, inputs=run.node.inputs[:2])
    inherited = run.evaluate(centred, [steps, run.operands[1].value])[0]
    return np.asarray(np.abs(inherited) + 2 * SUMS.unit * np.abs(run.result))


ONNX_OPS = tuple(
    OnnxOp(
        op_type,
        data_axes(_scaled_axes),
        ErrorBound(error, covers_inputs=True),
        _import,
        is_parametric=True,
        takes_either_layout=True,
        check_types=_check_types,
    )
    for op_type, error in (
        ("DequantizeLinear", _dequantize_error),
        ("QuantizeLinear", _quantize_error),
    )
)
