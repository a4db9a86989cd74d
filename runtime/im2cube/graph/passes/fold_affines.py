"""BatchNormalization and arithmetic with constants fold into the weights before them."""

from dataclasses import replace

import numpy as np

from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.passes.rewriter import Rewriter
from im2cube.graph.rules.elementwise import along_axis
from im2cube.graph.steps import Step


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
    if not isinstance(source.op, Affine | Conv | ConvTranspose | MatMul):
        return
    axis = len(rewriter.tensors[data[0]].shape) - 1 if isinstance(source.op, MatMul) else 1
    affine = (
        step.op if isinstance(step.op, Affine) and axis == 1 else as_affine(rewriter, step, axis)
    )
    # An infinite scale would turn sums of mixed signs into NaN.
    if affine and np.isfinite(affine.scale).all():
        rewriter.merge([source, step], _followed_by(source.op, affine), source.inputs)


def _followed_by(
    op: Affine | Conv | ConvTranspose | MatMul, affine: Affine
) -> Affine | Conv | ConvTranspose | MatMul:
    scale, shift = affine.scale, affine.shift
    if isinstance(op, Affine):
        return Affine(op.scale * scale, op.shift * scale + shift)
    weight = op.weight
    if (scale != 1).any():
        if isinstance(op, ConvTranspose):
            scales = np.repeat(scale.reshape(op.groups, -1), len(weight) // op.groups, axis=0)
        else:
            scales = scale
        weight = weight * scales.reshape(scales.shape + (1,) * (weight.ndim - scales.ndim))
    return replace(op, weight=weight, bias=op.bias * scale + shift)
