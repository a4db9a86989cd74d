"""Finds Reshapes, Transposes and Gathers that only rearrange channels, as ShuffleNet's do.

Before: those are steps of their own. After: each such group is one `Gather` on the channels.
"""

import math

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.transpose import Transpose

_MOST_STEPS = 32


def find_shuffles(rewriter: Rewriter, step: Step) -> None:
    """Follows where each plane of the image goes, until every path has made an image again."""
    first = rewriter.source(step.inputs[0]) if isinstance(step.op, Transpose) else None
    if (
        not first
        or first.op != Reshape()
        or len(image := rewriter.tensors[first.inputs[0]].shape) < 2
    ):
        return
    batch, channels, *plane = image
    starts = np.arange(batch)[:, np.newaxis] * channels
    steps, results, pending = [first], {}, [(step, np.arange(batch * channels))]
    while pending:
        step, planes = pending.pop()
        moved = _moved(step, planes, rewriter.tensors[step.inputs[0]].shape, math.prod(plane))
        if moved is None or len(steps) == _MOST_STEPS:
            return
        steps.append(step)
        for name, each in zip(step.outputs, moved, strict=True):
            shape = rewriter.tensors[name].shape
            if len(shape) == len(image) and shape == (batch, shape[1], *plane):
                indices = each.reshape(batch, -1) - starts
                if (indices == indices[0]).all() and (indices < channels).all():
                    results[name] = indices[0]
                    continue
            if name in rewriter.requested:
                return
            pending += [(reader, each) for reader in rewriter.readers(name)]
    rewriter.merge(steps, Gather(1, tuple(results.values())), first.inputs, outputs=tuple(results))


def _moved(step: Step, planes: Array, shape: Shape, pixels: int) -> list[Array] | None:
    """The planes of each output, given those of the input. None if it moves anything else."""
    op = step.op
    if isinstance(op, Reshape):
        return [planes]
    leading = [axes for axes in range(len(shape) + 1) if math.prod(shape[axes:]) == pixels]
    if not leading or len(step.inputs) > 1:
        return None
    axes = leading[-1]
    planes = planes.reshape(shape[:axes])
    if isinstance(op, Transpose) and op.perm[axes:] == tuple(range(axes, len(shape))):
        return [planes.transpose(op.perm[:axes])]
    if isinstance(op, Gather) and op.axis < axes and not op.others and not op.fills:
        return [planes.take(indices, op.axis) for indices in op.indices]
    return None
