"""Pad, in any mode and on any axis. A negative width crops."""

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.graph.axes import (
    changed_axes,
)
from im2cube.graph.ops.gather import gathered
from im2cube.graph.rounding import EXACT
from im2cube.model import NodeContext, indexing


def _pad(context: NodeContext) -> Imported:
    sizes, widths = context.shape(), indexing.pad_widths(context)
    shape = tuple(size + sum(width) for size, width in zip(sizes, widths, strict=True))
    mode, (value,) = context.attribute("mode", "constant"), context.setting("value", 2) or [0]
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ModelError(f"mode must be constant, edge, reflect or wrap; got {mode!r}")

    def positions(axis: int) -> Array:
        before, after = widths[axis]
        if mode == "constant":
            indices = np.arange(-before, sizes[axis] + after)
            return np.where((indices >= 0) & (indices < sizes[axis]), indices, -1)
        kept = np.arange(max(-before, 0), sizes[axis] - max(-after, 0))
        return np.asarray(np.pad(kept, (max(before, 0), max(after, 0)), mode))

    return gathered(context, shape, [any(width) for width in widths], positions, value)


_PADDED_AXES = changed_axes(lambda context: map(any, indexing.pad_widths(context)))

ONNX_OPS = (OnnxOp("Pad", _PADDED_AXES, EXACT, _pad, is_parametric=True, takes_either_layout=True),)
