"""Operators that only rearrange elements. Reshape and Transpose are views, and copy nothing."""

import math

import numpy as np

from im2cube.common.arrays import dense_strides
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import any_type
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.im2col import Im2col
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.roll import FedRoll, Roll
from im2cube.graph.ops.transpose import Transpose
from im2cube.lowering import Lowered, Lowering
from im2cube.model import Tensor


def _reshape(op: Reshape, step: Step, tensors: Tensors) -> Lowered:
    (source,), (target,) = step.inputs, step.outputs
    if tensors[source].nchw[:2] == tensors[target].nchw[:2]:  # then an image stays valid too
        tensors.add(target, tensors.written(source))
    else:
        tensors.add_view(target, tensors.strided(source))
    return Lowered(op.title, exact=True)


def _transpose(op: Transpose, step: Step, tensors: Tensors) -> Lowered:
    (name,), (output,) = step.inputs, step.outputs
    tensors.add_view(output, tensors.transposed(name, tensors[name].shape, op.perm))
    return Lowered(op.title, exact=True)


def _roll(op: Roll | FedRoll, step: Step, tensors: Tensors) -> Lowered:
    source, target, element_size = tensors.raw_arrays(step)
    if isinstance(op, FedRoll):
        rolled, shifts = op.axes, tensors.any_plain(step.inputs[1]).buffer
    else:
        rolled = tuple(axis for axis, shift in enumerate(op.shifts) if shift)
        shifts = tensors.builder.constant(np.array([*filter(None, op.shifts), 0], np.int64))
    # An axis with no shift is merged into the one before it, which makes rows longer.
    axes = [(1, 0)]
    for axis, size in enumerate((*op.shape, element_size)):
        outer, unit = axes[-1]
        axes[-1:] = [axes[-1], (size, 1)] if axis in rolled else [(outer * size, unit * size)]
    length, row_unit = axes.pop()
    sizes, units = zip(*axes or [(1, 0)], strict=True)
    strides = dense_strides((*sizes, length))[:-1]
    layer = tensors.builder.layer(
        "Roll",
        axes={"rank": len(sizes), "shape": sizes},
        source={"buffer": source, "step": 1, "strides": strides},
        target=target,
        length=length,
        shifts=shifts,
        units=units,
        row_unit=row_unit,
    )
    tensors.builder.spread(layer, math.prod(sizes), length)
    return Lowered(op.title, exact=True)


def _im2col(op: Im2col, step: Step, tensors: Tensors) -> Lowered:
    source, target, element_size = tensors.raw_arrays(step)
    tensor = tensors[step.inputs[0]]
    batch, channels, height, width = (*tensor.shape, 1)[:4]
    image = Tensor((batch, channels, height, width), tensor.dtype)
    out = Tensor((batch, channels, *op.window.output_size(height, width)), tensor.dtype)
    slide = arguments.slide(op.window, image, out)
    if not op.inserts_zeros and slide.stride_x > 2:  # a Copy transposes, which beats gathering
        shape = batch * channels, *op.window.kernel, slide.out_height, slide.out_width
        taps = slide.dilation_y * width, slide.dilation_x
        strides = height * width, *taps, slide.stride_y * width, slide.stride_x
        tensors.builder.copy(shape, (source, strides), (target, dense_strides(shape)), element_size)
        return Lowered(op.title, exact=True)
    rows = batch * channels * math.prod(op.window.kernel)
    layer = tensors.builder.layer(
        "Im2col", source=source, target=target, slide=slide, element_size=element_size
    )
    tensors.builder.spread(layer, rows, slide.out_height * slide.out_width)
    return Lowered(op.title, exact=True)


LOWERINGS = (
    Lowering(Reshape, _reshape, any_type),
    Lowering(Transpose, _transpose, any_type),
    Lowering(Roll, _roll, any_type),
    Lowering(FedRoll, _roll, any_type),
    Lowering(Im2col, _im2col, any_type),
)
