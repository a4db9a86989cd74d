"""The operators of the domain im2cube."""

import numpy as np

from im2cube.common.arrays import Array
from im2cube.model import NodeContext
from im2cube.model.arguments import im2col_window
from im2cube.reference.ops import arithmetic, exact
from im2cube.reference.ops.sliding import conv


def edge(context: NodeContext) -> Array:
    x = context.value(0)
    columns = x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]
    y = np.zeros_like(x)
    y[..., 1:-1, 1:-1] = np.minimum(np.abs(columns[..., 2:] - columns[..., :-2]) / 3, 255)
    return y


def im2col(context: NodeContext) -> Array:
    """The column matrix, gathered index by index as the operator's definition says."""
    window, result = im2col_window(context.shape(), context.node.attributes)
    x = context.value(0) if len(context.shape()) == 4 else context.value(0)[..., np.newaxis]
    (batch, channels, height, width), (top, bottom, left, right) = x.shape, window.pads
    padded = np.zeros((batch, channels, top + height + bottom, left + width + right), x.dtype)
    padded[:, :, top : top + height, left : left + width] = x
    i, j, oh, ow = np.ix_(*map(np.arange, window.kernel + window.output_size(height, width)))
    rows = oh * window.strides[0] + i * window.dilations[0]
    columns = ow * window.strides[1] + j * window.dilations[1]
    return padded[:, :, rows, columns].reshape(result)


def roll(context: NodeContext) -> Array:
    shifts, dims = context.setting("shifts", 1), context.node.attributes.get("dims", [])
    return np.roll(context.value(0), shifts, None if dims == [] else dims)


REFERENCE_OPS = (
    *arithmetic({"DepthwiseConv": conv, "Edge": edge}),
    *exact({"Im2col": im2col, "Roll": roll}),
)
