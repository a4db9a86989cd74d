"""Joins a mean over the columns and a mean over the rows.

Before: each ReduceMean is still a step of its own. After: such a pair is one `GlobalAverage`.
"""

from im2cube.common.arrays import PRECISIONS
from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.model.indexing import reduced_axes


def join_means(rewriter: Rewriter, step: Step) -> None:
    second = rewriter.context(step, "ReduceMean")
    if not second or len(step.inputs) != 1 or not (source := rewriter.source(step.inputs[0])):
        return
    first = rewriter.context(source, "ReduceMean")
    if not first or source.inputs != first.node.inputs[:1]:
        return
    shape, result = first.shape(), rewriter.tensors[step.outputs[0]]
    if (
        len(shape) > 2
        and result.dtype in PRECISIONS.values()
        and result.nchw == (*shape[:2], 1, 1)
        and all(axis >= 2 for axis in reduced_axes(first) + reduced_axes(second))
    ):
        rewriter.merge([source, step], GlobalAverage(), source.inputs)
