"""Parts of operators, as kernels take them."""

import math

from im2cube.cpu import layers
from im2cube.graph.ops.activation import Activation
from im2cube.graph.tensors import Tensor
from im2cube.graph.windows import Window


def activation(op: Activation | None) -> layers.Activation:
    if op is None:
        return layers.Activation()
    if op.kind == "relu":
        return layers.Activation(layers.Function.clip, 0.0, math.inf)
    return layers.Activation(layers.Function[op.kind], float(op.alpha), float(op.beta))


def slide(window: Window, source: Tensor, target: Tensor) -> layers.Slide:
    return layers.Slide(
        *source.nchw[2:],
        *target.nchw[2:],
        *window.kernel,
        *window.strides,
        *window.dilations,
        *window.pads,
    )
