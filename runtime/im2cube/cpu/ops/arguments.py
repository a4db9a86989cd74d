"""The fields of the structs that several kernels share."""

import math
from types import SimpleNamespace
from typing import Any

from im2cube.graph.ops.activation import Activation
from im2cube.graph.tensors import Tensor
from im2cube.graph.windows import Window


def activation(op: Activation | None) -> dict[str, Any]:
    if op is None:
        return {"kind": "identity", "alpha": 0.0, "beta": 0.0}
    if op.kind == "relu":
        return {"kind": "clip", "alpha": 0.0, "beta": math.inf}
    return {"kind": op.kind, "alpha": op.alpha, "beta": op.beta}


def slide(window: Window, source: Tensor, target: Tensor) -> SimpleNamespace:
    fields = SimpleNamespace()
    fields.height, fields.width = source.nchw[2:]
    fields.out_height, fields.out_width = target.nchw[2:]
    fields.kernel_height, fields.kernel_width = window.kernel
    fields.stride_y, fields.stride_x = window.strides
    fields.dilation_y, fields.dilation_x = window.dilations
    fields.top, fields.bottom, fields.left, fields.right = window.pads
    return fields
