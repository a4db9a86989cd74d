"""Pad. Only a constant border is a step of its own: the other forms resample the input."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.graph import indexing
from im2cube.graph.context import NodeContext
from im2cube.graph.onnx_op import Imported, OnnxOp
from im2cube.graph.ops.resize import sample
from im2cube.graph.rounding import EXACT
from im2cube.graph.steps import Operator


@dataclass(frozen=True)
class Pad(Operator):
    """A constant border: (top, bottom, left, right), none negative."""

    pads: tuple[int, int, int, int]
    value: float = 0.0

    is_batchwise = True


def _pad(context: NodeContext) -> Imported:
    sizes, widths = context.shape(), indexing.pad_widths(context)
    shape = tuple(size + sum(width) for size, width in zip(sizes, widths, strict=True))
    mode, (value,) = context.attribute("mode", "constant"), context.setting("value", 2) or [0.0]
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ModelError(f"mode must be constant, edge, reflect or wrap; got {mode!r}")

    def positions(axis: int) -> Array:
        before, after = widths[axis]
        if mode == "constant":
            indices = np.arange(-before, sizes[axis] + after)
            return np.where((indices >= 0) & (indices < sizes[axis]), indices, -1)
        kept = np.arange(max(-before, 0), sizes[axis] - max(-after, 0))
        return np.asarray(np.pad(kept, (max(before, 0), max(after, 0)), mode))

    stored = context.stored(widths)
    grown = {axis for axis, width in enumerate(stored) if max(width) > 0}
    plane = [side for width in stored[2:] for side in width]
    if mode != "constant" or not grown or (grown == {1} and value == 0 and not any(plane)):
        return sample(context, shape, [any(width) for width in widths], positions)
    if len(shape) not in (3, 4) or any(stored[0] + stored[1]) or min(plane) < 0:
        return Imported(None, [shape])
    top, bottom, left, right = [0, 0, *plane][-4:]
    return Imported(Pad((top, bottom, left, right), float(value)), [shape])


ONNX_OPS = (OnnxOp("Pad", EXACT, _pad, is_parametric=True, takes_either_layout=True),)
