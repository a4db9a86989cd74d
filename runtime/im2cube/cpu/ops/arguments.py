"""The fields of the structs that several kernels share."""

import math
from types import SimpleNamespace
from typing import Any

from im2cube.cpu.plan.tensors import flip
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation, limits_of
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.pool import Pool
from im2cube.model import Tensor
from im2cube.model.windows import Window


def activation(op: Activation | None) -> dict[str, Any]:
    op = op or Activation("identity")
    fields = {"scale": 1.0, "shift": 0.0, **vars(op)}  # a ScaledActivation has its own
    return (
        fields | {"kind": "clip", "alpha": 0.0, "beta": math.inf} if op.kind == "relu" else fields
    )


def quantization(
    tensor: Tensor, limits: tuple[float, float] = (-math.inf, math.inf)
) -> dict[str, Any]:
    """The Quantization struct of a tensor's image. It clips results to the real `limits`."""
    own, offset = tensor.quantization, flip(tensor.dtype)
    assert own
    low, high = (value + offset for value in own.quantize(limits, tensor.dtype).tolist())
    return {"scale": own.scale, "zero_point": own.zero_point + offset, "low": low, "high": high}


def combination(step: Step, graph: Graph, first: str | None = None) -> dict[str, Any]:
    """The Combination struct of a quantized Binary. `first` puts one input on the left."""
    assert isinstance(step.op, Binary)
    left, right = (graph.tensors[n] for n in sorted(step.inputs, key=lambda name: name != first))
    limits = limits_of(step.op.activation)
    assert limits
    return {
        "arithmetic": step.op.kind,
        "left": quantization(left),
        "right": quantization(right),
        "result": quantization(graph.tensors[step.outputs[0]], limits),
    }


def reduction(op: Pool) -> str:
    return "average_with_padding" if op.kind == "average" and op.count_include_pad else op.kind


def slide(window: Window, source: Tensor, target: Tensor) -> SimpleNamespace:
    fields = SimpleNamespace(**window_fields(window))
    fields.height, fields.width = source.nchw[2:]
    fields.out_height, fields.out_width = target.nchw[2:]
    return fields


def window_fields(window: Window) -> dict[str, int]:
    """The fields of a slide that do not depend on the images."""
    fields = SimpleNamespace()
    fields.kernel_height, fields.kernel_width = window.kernel
    fields.stride_y, fields.stride_x = window.strides
    fields.dilation_y, fields.dilation_x = window.dilations
    fields.top, fields.bottom, fields.left, fields.right = window.pads
    return vars(fields)
