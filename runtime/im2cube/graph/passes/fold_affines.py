"""Folds BatchNormalization, and arithmetic with constants, into the weights before them.

Before: no step has an epilogue, since a scale cannot pass through an activation.
After: such arithmetic is left only where it cannot fold.
"""

import numpy as np

from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.affine import Affine, Linear
from im2cube.graph.ops.binary import Binary
from im2cube.model.indexing import along_axis


def as_affine(rewriter: Rewriter, step: Step, axis: int) -> Affine | None:
    """Arithmetic with a constant as a scale and a shift along `axis` of the other input."""
    if not isinstance(step.op, Binary):
        return None
    leads = step.inputs[0] in rewriter.constants
    data, constant = step.inputs[::-1] if leads else step.inputs
    if constant not in rewriter.constants:
        return None
    values = along_axis(rewriter.constants[constant], rewriter.tensors[data].shape, axis)
    if values is None:
        return None
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    match step.op.kind:
        case "add":
            return Affine(ones, values)
        case "sub":
            return Affine(-ones, values) if leads else Affine(ones, -values)
        case "mul":
            return Affine(values, zeros)
    return None if leads or not values.all() else Affine(1 / values, zeros)


def fold_affines(rewriter: Rewriter, step: Step) -> None:
    data = [name for name in step.inputs if name not in rewriter.constants]
    if len(data) != 1 or not (source := rewriter.source(data[0])):
        return
    if not isinstance(source.op, Linear):
        return
    axis = source.op.channel_axis % len(rewriter.tensors[data[0]].shape)
    affine = (
        step.op if isinstance(step.op, Affine) and axis == 1 else as_affine(rewriter, step, axis)
    )
    # An infinite scale would turn sums of mixed signs into NaN.
    if affine and np.isfinite(affine.scale).all():
        rewriter.merge([source, step], source.op.scaled(affine.scale, affine.shift), source.inputs)
