"""Folds a Pad into the padding of the conv or pool after it, where the result is the same.

Before: no conv has a residual input. After: the window's pads include the Pad's.
"""

import math
from dataclasses import replace

from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.pad import Pad
from im2cube.graph.ops.pool import Pool
from im2cube.graph.passes.rewriter import Rewriter
from im2cube.graph.steps import Step


def fold_pads(rewriter: Rewriter, step: Step) -> None:
    op = step.op
    if not isinstance(op, Conv | Pool):
        return
    source = rewriter.source(step.inputs[0])
    if not source or not isinstance(pad := source.op, Pad):
        return
    top, bottom, left, right = map(sum, zip(op.window.pads, pad.pads, strict=True))
    window = replace(op.window, pads=(top, bottom, left, right))
    if isinstance(op, Conv):
        if pad.value == 0:
            rewriter.merge([source, step], replace(op, window=window), source.inputs)
    elif max(top, bottom) < window.span[0] and max(left, right) < window.span[1]:
        if op.kind == "max":
            folds = pad.value == -math.inf
        else:
            folds = pad.value == 0 and (op.count_include_pad or not any(op.window.pads))
        if folds:
            pool = replace(op, window=window, count_include_pad=op.kind == "average")
            rewriter.merge([source, step], pool, source.inputs)
