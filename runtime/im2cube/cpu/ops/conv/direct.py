"""A conv with any groups, by the dense or the depthwise kernel."""

from dataclasses import replace

import numpy as np

from im2cube.cpu.ops.conv import dense, depthwise
from im2cube.cpu.ops.conv.problem import ConvProblem
from im2cube.cpu.ops.formula import add_images
from im2cube.cpu.ops.gather import gather_channels
from im2cube.cpu.plan.program import NO_IMAGE, Image


def add_stage(conv: ConvProblem, source: Image, target: Image) -> str:
    op = conv.op
    if op.groups > 1 and op.weight.shape[1] == 1:
        return depthwise.add_stage(conv, source, target)
    if op.groups > 1 and len(op.weight) // op.groups % conv.builder.lanes:
        return _unaligned_groups(conv, source, target)
    return dense.add_stage(conv, source, target)


def _unaligned_groups(conv: ConvProblem, source: Image, target: Image) -> str:
    """Each group writes whole vectors, and the gaps are closed afterwards."""
    op, builder, residual = conv.op, conv.builder, conv.residual
    if residual is not NO_IMAGE:
        conv = replace(conv, op=replace(op, activation=None), residual=NO_IMAGE)
    gapped = builder.image(conv.pixels, conv.outputs)
    tiling = dense.add_stage(conv, source, gapped)
    kept = np.arange(conv.outputs).reshape(op.groups, -1)[:, : len(op.weight) // op.groups]
    gather_channels(builder, gapped, target, kept.ravel(), conv.pixels)
    if residual is not NO_IMAGE:
        add_images(builder, target, residual, op.activation)
    return tiling
