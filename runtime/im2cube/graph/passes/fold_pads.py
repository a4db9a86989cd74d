"""Folds a Pad into the padding of the conv or pool after it, where the result is the same.

Before: no conv has a residual input. After: the window's pads include the Pad's.
"""

import math
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.pool import Pool
from im2cube.model.windows import Window


def fold_pads(rewriter: Rewriter, step: Step) -> None:
    op = step.op
    if not isinstance(op, Conv | Pool):
        return
    source = rewriter.source(step.inputs[0])
    if not source or not isinstance(pad := source.op, Gather) or len(source.inputs) > 1:
        return
    if not (window := padded_window(op.window, pad, rewriter.tensors[source.inputs[0]].shape)):
        return
    top, bottom, left, right = window.pads
    if isinstance(op, Conv):
        if pad.fill == 0:
            rewriter.merge([source, step], replace(op, window=window), source.inputs)
    elif max(top, bottom) < window.span[0] and max(left, right) < window.span[1]:
        if op.kind == "max":
            folds = pad.fill == -math.inf
        else:
            folds = pad.fill == 0 and (op.count_include_pad or not any(op.window.pads))
        if folds:
            pool = replace(op, window=window, count_include_pad=op.kind == "average")
            rewriter.merge([source, step], pool, source.inputs)


def padded_window(window: Window, gather: Gather, shape: Shape) -> Window | None:
    """The window with the gather's border, if all that does is to put its fill around the plane."""
    widths = [0, 0, 0, 0]
    for axis, indices in gather.by_axis().items():
        before, size = int(np.argmax(indices >= 0)), shape[axis]
        after = len(indices) - before - size
        if axis < 2 or after < 0:
            return None
        if (indices != np.pad(np.arange(size), (before, after), constant_values=-1)).any():
            return None
        side = 2 if axis == len(shape) - 1 else 0
        widths[side : side + 2] = before, after
    top, bottom, left, right = map(sum, zip(window.pads, widths, strict=True))
    return replace(window, pads=(top, bottom, left, right))
