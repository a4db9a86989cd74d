"""Finds channel shuffles, and joins gathers of channels that follow each other.

Before: a shuffle is a Reshape, a Transpose and a Reshape. After: it is one `GatherChannels`.
"""

import math

import numpy as np

from im2cube.graph.ops.gather import GatherChannels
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
        rewriter.merge([split, step, join], GatherChannels((indices,)), split.inputs)


def join_gathers(rewriter: Rewriter, step: Step) -> None:
    if not isinstance(step.op, GatherChannels) or len(step.inputs) != 1:
        return
    source = rewriter.source(step.inputs[0])
    if source and isinstance(source.op, GatherChannels):
        first = np.append(source.op.indices[0], -1)  # so that an index of -1 stays -1
        op = GatherChannels(tuple(first[indices] for indices in step.op.indices))
        rewriter.merge([source, step], op, source.inputs)
