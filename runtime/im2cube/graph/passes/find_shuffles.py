"""Finds channel shuffles, and joins gathers on one axis that follow each other.

Before: a shuffle is a Reshape, a Transpose and a Reshape. After: it is one `Gather`.
"""

import math

import numpy as np

from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.passes.rewriter import Rewriter
from im2cube.graph.steps import Step


def find_shuffles(rewriter: Rewriter, step: Step) -> None:
    if not isinstance(step.op, Transpose):
        return
    split, join = rewriter.source(step.inputs[0]), rewriter.sole_reader(step.outputs[0])
    if not (split and join and split.op == join.op == Reshape()):
        return
    shape, grouped = rewriter.tensors[split.inputs[0]].shape, rewriter.tensors[step.inputs[0]].shape
    if (
        rewriter.tensors[join.outputs[0]].shape == shape
        and step.op.perm == (0, 2, 1, *range(3, len(grouped)))
        and shape[:2] == (grouped[0], math.prod(grouped[1:3]))
    ):
        indices = np.arange(shape[1]).reshape(grouped[1:3]).T.ravel()
        rewriter.merge([split, step, join], Gather(1, (indices,)), split.inputs)


def join_gathers(rewriter: Rewriter, step: Step) -> None:
    if not isinstance(second := step.op, Gather) or len(step.inputs) != 1:
        return
    source = rewriter.source(step.inputs[0])
    if not source or not isinstance(first := source.op, Gather):
        return
    fills = {op.fill for op in (first, second) if op.fills}
    if first.others or first.axis != second.axis or len(fills) > 1:
        return
    table = np.append(first.indices[0], -1)  # so that an index of -1 stays -1
    indices = tuple(table[each] for each in second.indices)
    op = Gather(first.axis, indices, second.others, fills.pop() if fills else 0)
    rewriter.merge([source, step], op, source.inputs)
