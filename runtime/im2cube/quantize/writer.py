"""The quantized model, in ONNX's standard QDQ form.

A tensor keeps its name, which now stands for its dequantized value. Before the quantizer it is
NAME_float, and between the two NAME_quantized.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from im2cube.common.arrays import FLOAT32, INT8, Array, all_finite
from im2cube.errors import ModelError
from im2cube.graph.integer_weights import multiplier_of
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.lowering.requantization import short_multiplier
from im2cube.model import Ancestry, Emitter, Model, Names, Node, Quantization, with_nested
from im2cube.model.protos import from_node
from im2cube.quantize.layers import Selection, WeightedLayer

_LARGEST_WEIGHT = 127
_LARGEST_BIAS = 2**24  # float32 holds it exactly, so a runtime may dequantize it
_SMALLEST_MULTIPLIER = 2.0**-24
_TRIES = 64  # attempts to find a short multiplier; about every other one succeeds


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    weight: Array  # int8, in the operator's shape
    scale: Array  # float32 [O]
    bias: Array  # int32 [O]


def quantize_weights(
    layer: WeightedLayer, input_scale: float, output_scale: float, input_means: Array
) -> IntegerWeights:
    """A layer's weights in symmetric int8, with a scale for each output that the A2 applies
    exactly.

    The bias makes up for the mean error of each sum.
    """
    op = layer.op
    if not (all_finite(op.weight) and all_finite(op.bias)):
        raise ModelError(f"{layer.node} has weights that are NaN or Inf; keep it in float")
    least = np.maximum.reduce([
        np.abs(op.by_channel(op.weight)).max(axis=1).astype(np.float64) / _LARGEST_WEIGHT,
        np.abs(op.bias).astype(np.float64) / (input_scale * _LARGEST_BIAS),
        np.full(len(op.bias), _SMALLEST_MULTIPLIER * output_scale / input_scale),
    ])  # fmt: skip
    if isinstance(op, ConvTranspose):  # ONNX has a scale for each index of an axis, in all groups
        least = np.tile(least.reshape(op.groups, -1).max(axis=0), op.groups)
    scale = _with_short_multipliers(least, input_scale, output_scale)
    weight = np.rint(op.weight / op.along_weight(scale))
    bias = op.bias.astype(np.float64)
    if not isinstance(op, ConvTranspose):  # whose outputs each meet only some of the taps
        errors = weight * op.along_weight(scale.astype(np.float64)) - op.weight
        means = input_means.reshape(-1, 1, op.weight.shape[1])  # by group
        by_input = errors.reshape(len(means), -1, means.shape[2], op.weight[0, 0].size).sum(axis=3)
        bias -= (by_input * means).sum(axis=2).ravel()
    unit = np.float32(input_scale) * scale
    return IntegerWeights(weight.astype(np.int8), scale, np.rint(bias / unit).astype(np.int32))


def _with_short_multipliers(least: Array, input_scale: float, output_scale: float) -> Array:
    """Scales from `least` up whose multipliers Fixpipe holds, whether found in fp32 or in fp64."""
    ratio = input_scale / output_scale
    scale, is_open = least.astype(FLOAT32), np.ones(len(least), bool)
    for step in range(1, _TRIES):
        wanted = short_multiplier(least * ratio * (1 + step * 2.0**-11))
        tried = (wanted.astype(np.float64) / ratio).astype(FLOAT32)
        fits = is_open & (multiplier_of(input_scale, tried, output_scale) == wanted)
        fits &= (tried.astype(np.float64) * ratio).astype(FLOAT32) == wanted
        scale[fits], is_open = tried[fits], is_open & ~fits
        if not is_open.any():
            break
    return scale


OLDEST_OPSET = 13  # the first with a scale for each channel


class QdqWriter(Emitter):
    """Builds the quantized model, node by node."""

    def __init__(self, model: Model, quantizations: Mapping[str, Quantization]) -> None:
        self._model, self._quantizations = model, quantizations
        nested = list(with_nested(model.nodes))
        self._node_names = Names({node.name for node in nested})
        tensors = (name for node in nested for name in node.reads + node.writes)
        names = Names({*tensors, *model.initializers, *(value.name for value in model.inputs)})
        super().__init__(model.registry, names, OLDEST_OPSET)
        self.constants |= model.initializers
        self.dequantized: dict[str, str] = {}  # what readers of each quantized tensor now read
        self.unrounded: dict[str, str] = {}  # what each quantized tensor's quantizer reads

    def add_all(
        self, selection: Selection, weights: Mapping[WeightedLayer, IntegerWeights]
    ) -> None:
        layers = {layer.sums: layer for layer in selection.layers}
        for value in self._model.inputs:
            if value.name in self._quantizations:
                result = self.names.new(f"{value.name}_dequantized")
                self._add_pair(value.name, value.name, result)
        for node in self._model.nodes:
            first = node.outputs[0] if node.outputs else ""
            if first in selection.limits and self._saturation_clips(first, selection.limits[first]):
                self._add_pair(first, self._read(node.inputs[0]), first)
                continue
            outputs = [self._unrounded(name) for name in node.outputs]
            if first in layers:
                self._add_layer(layers[first], weights[layers[first]], outputs[0])
            else:
                inputs = tuple(map(self._read, node.inputs))
                self._add_standard(replace(node, inputs=inputs, outputs=tuple(outputs)))
            for name, unrounded in zip(node.outputs, outputs, strict=True):
                if name != unrounded:
                    self._add_pair(name, unrounded, name)

    def proto(self, like: onnx.ModelProto) -> onnx.ModelProto:
        """The model as ONNX, with the inputs, outputs and metadata of `like`, and no dead nodes."""
        nodes = Ancestry(self.nodes).nodes_for(output.name for output in like.graph.output)
        read = {name for node in nodes for name in node.reads}
        read.update(output.name for output in like.graph.output)
        given = {value.name for value in self._model.inputs}
        graph = helper.make_graph(
            [from_node(node) for node in nodes],
            like.graph.name or "quantized",
            [value for value in like.graph.input if value.name in given],
            like.graph.output,
            [
                numpy_helper.from_array(v, name)
                for name, v in self.constants.items()
                if name in read
            ],
        )
        oldest = helper.find_min_ir_version_for(like.opset_import, ignore_unknown=True)
        proto = helper.make_model(
            graph,
            opset_imports=like.opset_import,
            ir_version=max(like.ir_version, oldest),
            producer_name="im2cube",
            doc_string=like.doc_string,
        )
        proto.metadata_props.extend(like.metadata_props)
        return proto

    def _saturation_clips(self, name: str, limits: tuple[float, float]) -> bool:
        quantization = self._quantizations.get(name)
        return quantization is not None and quantization.saturates_at(limits, INT8)

    def _read(self, name: str) -> str:
        return self.dequantized.get(name, name)

    def _unrounded(self, name: str) -> str:
        return self.names.new(f"{name}_float") if name in self._quantizations else name

    def _add_pair(self, name: str, source: str, result: str) -> None:
        quantization = self._quantizations[name]
        scale = self.constant(f"{name}_scale", np.array(quantization.scale, np.float32))
        zero_point = self.constant(f"{name}_zero_point", np.array(quantization.zero_point, INT8))
        integers = self.names.new(f"{name}_quantized")
        self._add("QuantizeLinear", [source, scale, zero_point], integers, stem=name)
        self._add("DequantizeLinear", [integers, scale, zero_point], result, stem=name)
        self.unrounded[name], self.dequantized[name] = source, result

    def _add_layer(self, layer: WeightedLayer, weights: IntegerWeights, output: str) -> None:
        op, node, source = layer.op, layer.node, self._read(layer.source)
        unit = np.float32(self._quantizations[layer.source].scale) * weights.scale
        bias = self._add_weights(f"{node.name}_bias", weights.bias, unit, 0)
        name, weight, scale = f"{node.name}_weight", weights.weight, weights.scale
        if isinstance(op, Conv | ConvTranspose):
            axis = int(isinstance(op, ConvTranspose))
            weight = weight if layer.rank == 4 else weight[:, :, 0]
            inputs = [
                source,
                self._add_weights(name, weight, scale[: weight.shape[axis]], axis),
                bias,
            ]
            attributes = {**node.attributes, "group": op.groups}
            self._add(type(op).__name__, inputs, output, name=node.name, **attributes)
        elif layer.rank == 2:
            inputs = [source, self._add_weights(name, weight, scale, 0), bias]
            self._add("Gemm", inputs, output, name=node.name, transB=1)
        else:
            products = self.names.new(f"{node.name}_products")
            inputs = [source, self._add_weights(name, weight.T, scale, 1)]
            self._add("MatMul", inputs, products, name=node.name)
            self._add("Add", [products, bias], output, stem=node.name)

    def _add_weights(self, stem: str, integers: Array, scale: Array, axis: int) -> str:
        parts = {
            "quantized": integers,
            "scale": scale,
            "zero_point": np.zeros(len(scale), integers.dtype),
        }
        inputs = [self.constant(f"{stem}_{part}", value) for part, value in parts.items()]
        output = self.names.new(stem)
        self._add("DequantizeLinear", inputs, output, stem=stem, axis=axis)
        return output

    def _add_standard(self, node: Node) -> None:
        """Adds a node unchanged, except that a FusedConv's Clip gets its bounds as inputs."""
        if node.op_type == "Clip" and node.attributes:
            bounds = [
                self.constant(f"{node.name}_{end}", np.array(value, np.float32))
                if (value := node.attributes.get(end)) is not None
                else ""
                for end in ("min", "max")
            ]
            self._add("Clip", [node.inputs[0], *bounds], node.outputs[0], name=node.name)
        else:
            self.nodes.append(node)

    def _add(
        self,
        op_type: str,
        inputs: list[str],
        output: str,
        name: str = "",
        stem: str = "",
        **given: Any,
    ) -> None:
        name = name or self._node_names.new(f"{stem}_{op_type}")
        self.add(op_type, inputs, output, name, **given)
