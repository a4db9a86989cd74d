"""Fuses a residual add into the conv before it, and an activation into the step before it.

Before: scales and shifts are folded. After: each fused step lists its `parts`.
"""

from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.activation import Activation, WithEpilogue
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv


def _fuse_residual(rewriter: Rewriter, step: Step) -> None:
    if step.op != Binary("add") or any(name in rewriter.constants for name in step.inputs):
        return
    if rewriter.tensors[step.inputs[0]].shape != rewriter.tensors[step.inputs[1]].shape:
        return
    for name, residual in (step.inputs, step.inputs[::-1]):
        conv = rewriter.source(name)
        if conv and isinstance(conv.op, Conv) and not conv.parts:
            rewriter.merge([conv, step], conv.op, (*conv.inputs, residual), (conv, step))
            return


def _fuse_activation(rewriter: Rewriter, step: Step) -> None:
    if not isinstance(step.op, Activation) or not (source := rewriter.source(step.inputs[0])):
        return
    op = source.op
    if isinstance(op, WithEpilogue) and op.activation is None:
        parts = (*(source.parts or (source,)), step)
        rewriter.merge([source, step], op.with_activation(step.op), source.inputs, parts)


def fuse_epilogues(rewriter: Rewriter, step: Step) -> None:
    _fuse_residual(rewriter, step)
    _fuse_activation(rewriter, step)
