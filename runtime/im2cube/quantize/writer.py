"""The quantized model, in ONNX's standard QDQ form.

A tensor keeps its name, which now stands for its dequantized value. Before the quantizer it is
NAME_float, and between the two NAME_quantized. One whose channels are scaled is NAME_equalized.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from im2cube.common.arrays import INT8, Array
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.ops.weighted import Weighted
from im2cube.model import Ancestry, Emitter, Model, Names, Node, Quantization, with_nested
from im2cube.model.protos import from_node
from im2cube.quantize.equalization import Equalization
from im2cube.quantize.layers import Network, WeightedLayer
from im2cube.quantize.rounding import IntegerWeights
from im2cube.validate.twins import as_metadata

OLDEST_OPSET = 13  # the first with a scale for each channel


class QdqWriter(Emitter):
    """Builds the quantized model, node by node."""

    def __init__(
        self, model: Model, quantizations: Mapping[str, Quantization], equalization: Equalization
    ) -> None:
        self._model, self._quantizations, self._equalization = model, quantizations, equalization
        nested = list(with_nested(model.nodes))
        self._node_names = Names({node.name for node in nested})
        tensors = (name for node in nested for name in node.reads + node.writes)
        names = Names({*tensors, *model.initializers, *(value.name for value in model.inputs)})
        super().__init__(model.registry, names, OLDEST_OPSET)
        self.constants |= model.initializers
        self._renamed = {name: names.new(f"{name}_equalized") for name in equalization.twins}
        self.integers: dict[str, str] = {}  # what each quantized tensor's quantizer writes

    def add_all(
        self, network: Network, layers: Mapping[WeightedLayer, IntegerWeights | Weighted]
    ) -> None:
        """Adds the model's nodes, with new weights for `layers`: integers, or equalized floats."""
        by_sums, clips = {layer.sums: layer for layer in layers}, network.clips()
        for name in (value.name for value in self._model.inputs):
            if name in self._quantizations:
                self._renamed[name] = self.names.new(f"{name}_dequantized")
                self._add_pair(name, name)
        for node in self._model.nodes:
            first = node.outputs[0] if node.outputs else ""
            is_multiplied = first in self._equalization.multiplied
            if first in clips and not is_multiplied and self._saturation_clips(first, clips[first]):
                self._add_pair(first, self.name_of(node.inputs[0]))
                continue
            outputs = [self._unrounded(name) for name in node.outputs]
            written = list(outputs)
            if is_multiplied:
                written[0] = self.names.new(f"{first}_unequal")
            if first in by_sums:
                self._add_layer(by_sums[first], layers[by_sums[first]], written[0])
            else:
                inputs = tuple(map(self.name_of, node.inputs))
                self._add_standard(replace(node, inputs=inputs, outputs=tuple(written)))
            if is_multiplied:
                rank = len(network.graph.tensors[first].shape)
                gains = self.constant(f"{first}_gains", 1 / self._equalization[first].factors(rank))
                self._add("Mul", [written[0], gains], outputs[0], stem=first)
            for name, unrounded in zip(node.outputs, outputs, strict=True):
                if name in self._quantizations:
                    self._add_pair(name, unrounded)

    def name_of(self, name: str) -> str:
        """What a tensor of the float model is called in the quantized one."""
        return self._renamed.get(name, name)

    def proto(self, like: onnx.ModelProto) -> onnx.ModelProto:
        """The model as ONNX, with the inputs and outputs of `like`, and no dead nodes."""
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
        rounded = self._equalization.twins.keys() & self._quantizations
        twins = {self._renamed[name]: self._equalization[name] for name in sorted(rounded)}
        helper.set_model_props(proto, {**self._model.metadata, **as_metadata(twins)})
        return proto

    def _saturation_clips(self, name: str, limits: tuple[float, float]) -> bool:
        quantization = self._quantizations.get(name)
        return quantization is not None and quantization.saturates_at(limits, INT8)

    def _unrounded(self, name: str) -> str:
        is_rounded = name in self._quantizations
        return self.names.new(f"{self.name_of(name)}_float") if is_rounded else self.name_of(name)

    def _add_pair(self, name: str, source: str) -> None:
        quantization, result = self._quantizations[name], self.name_of(name)
        stem = result if name in self._equalization.twins else name
        scale = self.constant(f"{stem}_scale", np.array(quantization.scale, np.float32))
        zero_point = self.constant(f"{stem}_zero_point", np.array(quantization.zero_point, INT8))
        self.integers[name] = integers = self.names.new(f"{stem}_quantized")
        self._add("QuantizeLinear", [source, scale, zero_point], integers, stem=name)
        self._add("DequantizeLinear", [integers, scale, zero_point], result, stem=name)

    def _add_layer(
        self, layer: WeightedLayer, weights: IntegerWeights | Weighted, output: str
    ) -> None:
        op, node, source = layer.op, layer.node, self.name_of(layer.source)
        is_conv = isinstance(op, Conv | ConvTranspose)
        weight, axis = weights.weight, int(isinstance(op, ConvTranspose))
        if layer.rank != 2 and not is_conv:
            weight, axis = weight.T, 1
        elif layer.rank == 3:
            weight = weight[:, :, 0]
        if isinstance(weights, IntegerWeights):
            unit = np.float32(self._quantizations[layer.source].scale) * weights.scale
            bias = self._add_weights(f"{node.name}_bias", weights.bias, unit, 0)
            scale = weights.scale[: weight.shape[axis]]
            matrix = self._add_weights(f"{node.name}_weight", weight, scale, axis)
        else:
            bias = self.constant(f"{node.name}_bias", weights.bias)
            matrix = self.constant(f"{node.name}_weight", weight)
        if is_conv:
            attributes = {**node.attributes, "group": layer.groups}
            self._add(type(op).__name__, [source, matrix, bias], output, node.name, **attributes)
        elif layer.rank == 2:
            self._add("Gemm", [source, matrix, bias], output, node.name, transB=1)
        else:
            products = self.names.new(f"{node.name}_products")
            self._add("MatMul", [source, matrix], products, node.name)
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
