"""Conv, DepthwiseConv and ConvTranspose, and a 3-D conv. `volume.py` decomposes those of 3-D."""

import math
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import Array, as_float32
from im2cube.graph import Graph, Imported, OnnxOp, Step
from im2cube.graph.axes import image_axes
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.volume import conv_by_slices
from im2cube.graph.ops.weighted import SUM_OF_PRODUCTS, Weighted
from im2cube.model import DOMAIN, NodeContext, windows
from im2cube.model.windows import Slide, Window


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """A conv: activation(conv(inputs[0]) + bias + inputs[1]). That last residual is optional."""

    weight: Array  # [O, C / groups, kH, kW]
    bias: Array  # [O]
    window: Window
    groups: int = 1
    activation: Activation | None = None

    @property
    def title(self) -> str:
        grouped = "Depthwise" if self.weight.shape[1] == 1 else "GroupConv"
        return f"{'Conv' if self.groups == 1 else grouped} {self.window.title}"

    @property
    def brief_title(self) -> str:
        """The title as the CPU shows it: with only the larger stride, and no "GroupConv"."""
        window = Window(self.window.kernel, (max(self.window.strides),) * 2)
        return f"{'Depthwise' if self.is_depthwise else 'Conv'} {window.title}"

    @classmethod
    def of_affine(cls, op: Affine) -> Self:
        """The depthwise conv of one tap that does what an `Affine` does."""
        return cls(op.scale.reshape(-1, 1, 1, 1), op.shift, Window(), len(op.scale), op.activation)

    @property
    def is_depthwise(self) -> bool:
        """Whether each of several output channels reads one input channel, its own."""
        return self.groups > 1 and self.weight.shape[:2] == (self.groups, 1)

    @property
    def is_pointwise(self) -> bool:
        return self.window.kernel == self.window.strides == (1, 1) and not any(self.window.pads)

    def macs(self, step: Step, graph: Graph) -> int:
        source, result = graph.tensors[step.inputs[0]], graph.tensors[step.outputs[0]]
        inputs = source.without_gaps.shape[1] if self.groups == 1 else self.weight.shape[1]
        return result.without_gaps.size * inputs * math.prod(self.window.kernel)

    def reads_all(self, step: Step, graph: Graph) -> bool:
        source, result = (graph.tensors[n].nchw[2:] for n in (step.inputs[0], step.outputs[0]))
        return self.window.covers(source, result)

    def by_reader(self) -> Array:
        return self.weight.reshape(self.groups, len(self.weight) // self.groups, -1)

    def with_channels(self, step: Step, graph: Graph, taken: Array) -> Self | None:
        if not self.is_depthwise:
            return None
        return replace(self.taking(taken), groups=len(taken))


@dataclass(frozen=True, eq=False)
class ConvTranspose(Weighted):
    """A transposed conv. The window's pads crop the full result, up to the output's shape."""

    weight: Array  # [C, O / groups, kH, kW]
    bias: Array  # [O]
    window: Window
    groups: int = 1
    activation: Activation | None = None

    def macs(self, step: Step, graph: Graph) -> int:
        return graph.tensors[step.inputs[0]].size * math.prod(self.weight.shape[1:])

    def reads_all(self, step: Step, graph: Graph) -> bool:
        """Whether the pads crop no pixel's whole window."""
        source, result = (graph.tensors[n].nchw[2:] for n in (step.inputs[0], step.outputs[0]))
        return self.window.reaches(source, result)

    def by_reader(self) -> Array:
        return self.weight

    def along_weight(self, values: Array) -> Array:
        rows = np.repeat(values.reshape(self.groups, -1), len(self.weight) // self.groups, axis=0)
        return rows[..., np.newaxis, np.newaxis]

    def by_channel(self, weight: Array) -> Array:
        grouped = weight.reshape(self.groups, -1, *weight.shape[1:])
        return grouped.swapaxes(1, 2).reshape(len(self.bias), -1)


@dataclass(frozen=True, eq=False)
class VolumeConv(Weighted):
    """A 3-D conv. A device that does not take it gets its decomposition instead."""

    weight: Array  # [O, C / groups, kD, kH, kW]
    bias: Array  # [O]
    depth: Slide
    window: Window  # over a slice
    groups: int = 1
    activation: Activation | None = None

    @property
    def title(self) -> str:
        kind, plane = self.at_tap(0).brief_title.split()
        return f"{kind} {self.depth.kernel}×{plane}"

    def at_tap(self, tap: int) -> Conv:
        """The conv of the slice under one tap of the depth, with the bias and the activation."""
        return Conv(self.weight[:, :, tap], self.bias, self.window, self.groups, self.activation)

    def reads_all(self, step: Step, graph: Graph) -> bool:
        return False


def _volume_conv(context: NodeContext) -> VolumeConv | None:
    if len(context.shape()) != 5 or not context.has_constant_weights:
        return None
    (depth, *plane), weight = windows.conv_slides(context), as_float32(context.value(1))
    bias = as_float32(context.value(2)) if context.has(2) else np.zeros(len(weight), np.float32)
    return VolumeConv(weight, bias, depth, windows.to_window(plane), windows.conv_groups(context))


def _conv(context: NodeContext) -> Imported:
    groups = windows.conv_groups(context)
    transposed = context.node.op_type == "ConvTranspose"
    slides = windows.transposed_slides(context) if transposed else windows.conv_slides(context)
    channels = context.shape(1)[1] * groups if transposed else context.shape(1)[0]
    shape = (context.shape()[0], channels, *(slide.count for slide in slides))
    if len(slides) > 2 and context.has_constant_weights:
        return Imported.on_host(f"{len(slides)}-D", [shape])
    if not context.has_constant_weights:
        return Imported.on_host("weights that are computed from data", [shape])
    window = windows.to_window(slides)
    weight = as_float32(context.value(1)).reshape(context.shape(1)[:2] + window.kernel)
    bias = as_float32(context.value(2)) if context.has(2) else np.zeros(channels, np.float32)
    op = ConvTranspose if transposed else Conv
    return Imported(op(weight, bias, window, groups), [shape])


ONNX_OPS = (
    OnnxOp(
        "Conv",
        image_axes,
        SUM_OF_PRODUCTS,
        _conv,
        conv_by_slices,
        is_parametric=True,
        whole=_volume_conv,
    ),
    OnnxOp("ConvTranspose", image_axes, SUM_OF_PRODUCTS, _conv, conv_by_slices, is_parametric=True),
    OnnxOp("DepthwiseConv", image_axes, SUM_OF_PRODUCTS, _conv, domain=DOMAIN, is_parametric=True),
)
