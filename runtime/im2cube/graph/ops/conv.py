import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from im2cube.common.arrays import Array
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.affine import Linear
from im2cube.graph.steps import Graph, Step
from im2cube.graph.windows import Window


class Weighted(Linear):
    """Sums of products with constant weights, which have output channels on their first axis."""

    weight: Array
    bias: Array

    @property
    def weight_count(self) -> int:
        return self.weight.size

    def macs(self, step: Step, graph: Graph) -> int:
        return graph.tensors[step.outputs[0]].size * math.prod(self.weight.shape[1:])

    def scaled(self, scale: Array, shift: Array) -> Self:
        weight = self.weight * self._along_weight(scale) if (scale != 1).any() else self.weight
        return replace(self, weight=weight, bias=self.bias * scale + shift)  # type: ignore[type-var]

    def _along_weight(self, scale: Array) -> Array:
        return scale.reshape(-1, *[1] * (self.weight.ndim - 1))


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """activation(conv(inputs[0]) + bias + inputs[1]); the second input is an optional residual."""

    weight: Array  # [O, C / groups, kH, kW]
    bias: Array  # [O]
    window: Window
    groups: int = 1
    activation: Activation | None = None

    @property
    def is_depthwise(self) -> bool:
        """Whether each of several output channels reads one input channel, its own."""
        return self.groups > 1 and self.weight.shape[:2] == (self.groups, 1)

    @property
    def is_pointwise(self) -> bool:
        return self.window.kernel == self.window.strides == (1, 1) and not any(self.window.pads)


@dataclass(frozen=True, eq=False)
class ConvTranspose(Weighted):
    """Window pads crop the full result; the output's shape says where it ends."""

    weight: Array  # [C, O / groups, kH, kW]
    bias: Array  # [O]
    window: Window
    groups: int = 1
    activation: Activation | None = None

    def macs(self, step: Step, graph: Graph) -> int:
        return graph.tensors[step.inputs[0]].size * math.prod(self.weight.shape[1:])

    def _along_weight(self, scale: Array) -> Array:
        scales = np.repeat(scale.reshape(self.groups, -1), len(self.weight) // self.groups, axis=0)
        return scales[..., np.newaxis, np.newaxis]
