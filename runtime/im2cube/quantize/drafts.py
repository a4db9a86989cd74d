"""The quantized model for any choice of 8-bit layers, from one calibration."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from im2cube.common.arrays import FLOAT32, INT8, Shape
from im2cube.graph.load import load_model
from im2cube.graph.ops.weighted import Weighted
from im2cube.inputs import with_shapes
from im2cube.model import Model, Quantization, Tensor
from im2cube.quantize.equalization import Equalization
from im2cube.quantize.layers import Network, WeightedLayer
from im2cube.quantize.rounding import IntegerWeights, Patches, quantize_weights
from im2cube.quantize.writer import QdqWriter
from im2cube.validate.twins import LayersAlone


@dataclass(frozen=True)
class Draft:
    """A quantized model that may become the result."""

    layers: Sequence[WeightedLayer]  # those in 8 bits
    proto: onnx.ModelProto
    model: Model  # at the shapes that it is calibrated at
    writer: QdqWriter
    ranges: Mapping[str, Quantization]
    equalization: Equalization

    def layers_alone(self, names: Iterable[str]) -> tuple[LayersAlone, dict[str, str]]:
        """What computes these tensors of the float model one by one, and its name for each."""
        stored = {n: self.writer.integers.get(n) or self.writer.name_of(n) for n in names}
        tensors = {
            ours: Tensor((), INT8 if n in self.ranges else FLOAT32, quantization=self.ranges.get(n))
            for n, ours in stored.items()
        }
        twins = {ours: self.equalization[name] for name, ours in stored.items()}
        return LayersAlone(self.model, twins, tensors), stored


@dataclass(frozen=True)
class Drafter:
    """Makes drafts of one float model. It rounds each layer's weights once for each use."""

    proto: onnx.ModelProto
    model: Model
    shapes: Mapping[str, Shape]
    network: Network
    equalization: Equalization
    ranges: Mapping[str, Quantization]
    patches: Mapping[WeightedLayer, Patches]
    _rounded: dict[object, IntegerWeights] = field(default_factory=dict)

    def draft(self, kept: Collection[WeightedLayer | str] = ()) -> Draft:
        """The model with these layers and tensors in float, and all else in 8 bits."""
        int8 = [layer for layer in self.network.candidates if layer not in kept]
        spared = [each for each in kept if isinstance(each, str)]
        # Between a float depthwise conv and a float residual, a projection is faster in float too.
        filtered = {x.result for x in kept if not isinstance(x, str) and x.groups > 1}
        rounded = {"", *self.network.tensors_for(int8, spared)}
        int8 = [x for x in int8 if x.residual in rounded or x.source not in filtered]
        ranges = {name: self.ranges[name] for name in self.network.tensors_for(int8, spared)}
        equalization, chosen = self.equalization.of_use_to(ranges), set(int8)
        weights: dict[WeightedLayer, IntegerWeights | Weighted] = {}
        for layer in self.network.layers:
            if layer in chosen:
                weights[layer] = self._integers(layer, ranges, equalization)
            elif (op := equalization.applied_to(layer)) is not layer.op:
                weights[layer] = op
        writer = QdqWriter(self.model, ranges, equalization)
        writer.add_all(self.network, weights)
        proto = writer.proto(self.proto)
        model = with_shapes(load_model(proto), self.shapes, None)
        return Draft(int8, proto, model, writer, ranges, equalization)

    def _integers(
        self, layer: WeightedLayer, ranges: Mapping[str, Quantization], equalization: Equalization
    ) -> IntegerWeights:
        input_scale = ranges[layer.source].scale
        if layer.only_clips and layer.rounded in ranges:
            output_scale = ranges[layer.rounded].scale
        else:  # The sums become floats, and any power of two keeps their multiplier short.
            output_scale = 2.0 ** round(math.log2(input_scale) - 16)
        key = layer, output_scale, layer.sums in equalization.twins
        if key not in self._rounded:
            op, patches = equalization.applied_to(layer), self.patches[layer]
            self._rounded[key] = quantize_weights(layer, op, patches, input_scale, output_scale)
        return self._rounded[key]
