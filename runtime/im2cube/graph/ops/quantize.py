"""QuantizeLinear and DequantizeLinear."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import INT32, DType
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import all_axes, attribute_axis, data_axes
from im2cube.graph.ranges import Range
from im2cube.graph.rounding import EXACT, SUMS, ErrorBound
from im2cube.model import Model, Node, NodeContext, Quantization
from im2cube.model.arguments import check_width, result_type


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
    elif integers == INT32 or context.dtype == INT32:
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


_PRODUCT = ErrorBound(lambda run: 2 * SUMS.unit * np.abs(run.result))

ONNX_OPS = tuple(
    OnnxOp(
        op_type,
        data_axes(_scaled_axes),
        bound,
        _import,
        is_parametric=True,
        takes_either_layout=True,
        check_types=_check_types,
    )
    for op_type, bound in (("DequantizeLinear", _PRODUCT), ("QuantizeLinear", EXACT))
)
