"""Activations, broadcasting arithmetic, Softmax and Edge."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, Shape
from im2cube.cpu import layers
from im2cube.cpu.builder import Builder, Rows, dense_strides
from im2cube.cpu.layers import Arithmetic, Buffer, Image
from im2cube.cpu.ops import arguments
from im2cube.cpu.tensors import Tensors, buffer_of
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.prelu import PRelu
from im2cube.graph.ops.softmax import Softmax
from im2cube.graph.steps import Step
from im2cube.graph.tensors import Tensor

Operand: TypeAlias = tuple[Buffer, Sequence[int]]  # with its strides


def lower_activation(tensors: Tensors, step: Step, op: Activation) -> None:
    _lower(tensors, step.inputs * 2, step.outputs[0], Arithmetic.first, op)


def lower_binary(tensors: Tensors, step: Step, op: Binary) -> None:
    _lower(tensors, step.inputs, step.outputs[0], Arithmetic[op.kind], op.activation)


def lower_prelu(tensors: Tensors, step: Step, op: PRelu) -> None:
    (source,) = step.inputs
    slope = op.slope.reshape(-1, *[1] * (len(tensors[source].shape) - 2))
    slope = slope if tensors[source].shape else slope.reshape(())
    _lower(tensors, (source, slope), step.outputs[0], Arithmetic.prelu, None)


def add_images(builder: Builder, sums: Image, terms: Image, activation: Activation | None) -> None:
    """In place."""
    total, term = ((buffer_of(image), (image.pitch, 1)) for image in (sums, terms))
    shape = sums.pixels, sums.channels
    _add_stage(builder, shape, (total, term, total), Arithmetic.add, activation)


def _lower(
    tensors: Tensors,
    inputs: Sequence[str | Array],
    output: str,
    arithmetic: Arithmetic,
    activation: Activation | None,
) -> None:
    """Works in the layout that the inputs have, so that none is converted without need."""
    target, constants = tensors[output], tensors.graph.constants
    sources = [constants.get(x, x) if isinstance(x, str) else x for x in inputs]
    names = [source for source in sources if isinstance(source, str)]
    rank = len(target.shape)
    same_rank = all(len(tensors[name].shape) == rank for name in names)
    if rank <= 4 and same_rank and any(map(tensors.has_image, names)):
        batch, channels, height, width = target.nchw
        shape: Shape = batch, height, width, tensors.builder.padded(channels)
        operands = [_as_pixels(tensors, source, rank) for source in sources]
        out = tensors.new_image(output)
        operands.append((buffer_of(out), dense_strides((batch, height, width, out.pitch))))
    else:
        shape = target.shape
        operands = [_as_plain(tensors, source, rank) for source in sources]
        operands.append((tensors.new_plain(output).buffer, dense_strides(shape)))
    _add_stage(tensors.builder, shape, operands, arithmetic, activation)


def _broadcast(shape: Sequence[int], stored: Sequence[int]) -> list[int]:
    """The strides of an array that is padded to `stored`."""
    strides = dense_strides(stored)
    return [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _as_plain(tensors: Tensors, source: str | Array, rank: int) -> Operand:
    if isinstance(source, str):
        buffer, shape = tensors.plain(source).buffer, tensors[source].shape
    else:
        buffer, shape = tensors.builder.constant(source.astype(FLOAT32)), source.shape
    shape = _with_rank(shape, rank)
    return buffer, _broadcast(shape, shape)


def _as_pixels(tensors: Tensors, source: str | Array, rank: int) -> Operand:
    if isinstance(source, str):
        image = tensors.image(source)
        batch, channels, height, width = tensors[source].nchw
        buffer, pitch = buffer_of(image), image.pitch
    else:
        batch, channels, height, width = Tensor(_with_rank(source.shape, rank), FLOAT32).nchw
        pitch = 1 if channels == 1 else tensors.builder.padded(channels)
        pixels = np.zeros((batch, height, width, pitch), FLOAT32)
        pixels[..., :channels] = np.moveaxis(source.reshape(batch, channels, height, width), 1, 3)
        buffer = tensors.builder.constant(pixels)
    return buffer, _broadcast((batch, height, width, channels), (batch, height, width, pitch))


def _add_stage(
    builder: Builder,
    shape: Shape,
    operands: Sequence[Operand],
    arithmetic: Arithmetic,
    activation: Activation | None,
) -> None:
    rows = Rows.of(shape, *operands)
    left, right, out = rows.arrays
    layer = layers.Binary(rows.walk, left, right, out, arithmetic, arguments.activation(activation))
    builder.spread(layer, rows.count, rows.length)


def lower_softmax(tensors: Tensors, step: Step, op: Softmax) -> None:
    source, target = tensors.plain(step.inputs[0]), tensors.new_plain(step.outputs[0])
    layer = layers.Softmax(source.buffer, target.buffer, op.length, op.inner)
    tensors.builder.spread(layer, op.outer, op.inner, cost=4 * op.length)


def lower_edge(tensors: Tensors, step: Step) -> None:
    source, target = tensors.plain(step.inputs[0]), tensors.new_plain(step.outputs[0])
    *planes, height, width = tensors[step.inputs[0]].shape
    layer = layers.Edge(source.buffer, target.buffer, height, width)
    tensors.builder.spread(layer, math.prod(planes) * height, cost=width)
