"""Operators that only move elements. They take any type, and keep every bit."""

import math

from im2cube.common.arrays import FLOAT32
from im2cube.cpu import layers
from im2cube.cpu.builder import dense_strides, per_axis
from im2cube.cpu.layers import Buffer
from im2cube.cpu.ops import arguments
from im2cube.cpu.tensors import Tensors, buffer_of
from im2cube.graph.ops.im2col import Im2col
from im2cube.graph.ops.roll import Roll
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.steps import Step
from im2cube.graph.tensors import Tensor


def _ends(tensors: Tensors, step: Step) -> tuple[Buffer, Buffer, int]:
    """The source, the target, and the size of an element."""
    source = tensors.any_plain(step.inputs[0])
    target = tensors.new_plain(step.outputs[0], source.dtype)
    return source.buffer, target.buffer, source.dtype.itemsize


def lower_reshape(tensors: Tensors, step: Step) -> None:
    (source,), (target,) = step.inputs, step.outputs
    if tensors[source].nchw[:2] == tensors[target].nchw[:2]:  # the same pixels, if any
        tensors.add(target, tensors.written(source))
    else:
        tensors.add(target, tensors.any_plain(source))


def lower_transpose(tensors: Tensors, step: Step, op: Transpose) -> None:
    (name,), (output,) = step.inputs, step.outputs
    shape = tensors[name].shape
    if tensors.has_image(name) and tensors[name].dtype == FLOAT32 and len(shape) > 1:
        image = tensors.image(name)
        source, target, size = buffer_of(image), tensors.new_plain(output).buffer, FLOAT32.itemsize
        batch, *plane, channel = dense_strides((shape[0], *shape[2:], image.pitch))
        strides = (batch, channel, *plane)
    else:
        source, target, size = _ends(tensors, step)
        strides = dense_strides(shape)
    shape = tensors[output].shape
    moved = [strides[axis] for axis in op.perm]
    tensors.builder.copy(shape, (source, moved), (target, dense_strides(shape)), size)


def lower_roll(tensors: Tensors, step: Step, op: Roll) -> None:
    source, target, element_size = _ends(tensors, step)
    # An axis that stays put joins the one before it, so that rows are as long as can be.
    axes = [(1, 0)]
    for size, shift in zip((*op.shape, element_size), (*op.shifts, 0), strict=True):
        outer, outer_shift = axes[-1]
        axes[-1:] = [axes[-1], (size, shift)] if shift else [(outer * size, outer_shift * size)]
    length, shift = axes.pop()
    sizes, shifts = zip(*axes or [(1, 0)], strict=True)
    strides = dense_strides((*sizes, length))[:-1]
    layer = layers.Roll(
        layers.Walk(len(sizes), per_axis(sizes)),
        layers.Strided(source, 1, per_axis(strides)),
        target,
        length,
        shift,
        per_axis(shifts),
    )
    tensors.builder.spread(layer, math.prod(sizes), length)


def lower_im2col(tensors: Tensors, step: Step, op: Im2col) -> None:
    source, target, element_size = _ends(tensors, step)
    tensor = tensors[step.inputs[0]]
    batch, channels, height, width = (*tensor.shape, 1)[:4]
    image = Tensor((batch, channels, height, width), tensor.dtype)
    out = Tensor((batch, channels, *op.window.output_size(height, width)), tensor.dtype)
    slide = arguments.slide(op.window, image, out)
    rows = batch * channels * math.prod(op.window.kernel)
    layer = layers.Im2col(source, target, slide, element_size)
    tensors.builder.spread(layer, rows, slide.out_height * slide.out_width)
