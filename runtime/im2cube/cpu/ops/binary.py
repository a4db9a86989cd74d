"""Element-wise arithmetic with broadcasting."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, Shape
from im2cube.cpu.builder import Builder, Rows, dense_strides
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.program import Buffer, Image
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.steps import Step
from im2cube.graph.tensors import Tensor

Operand: TypeAlias = tuple[Buffer, Sequence[int]]  # with its strides


def _lower(op: Binary, step: Step, tensors: Tensors) -> Lowered:
    elementwise(tensors, step.inputs, step.outputs[0], op.kind, op.activation)
    return Lowered(op.kind.title())


def add_images(builder: Builder, sums: Image, terms: Image, activation: Activation | None) -> None:
    """Adds `terms` to `sums` in place, and applies the activation."""
    total, term = ((image.buffer, (image.pitch, 1)) for image in (sums, terms))
    shape = sums.pixels, sums.channels
    _add_stage(builder, shape, (total, term, total), "add", activation)


def elementwise(
    tensors: Tensors,
    inputs: Sequence[str | Array],
    output: str,
    arithmetic: str,
    activation: Activation | None,
) -> None:
    """Works on images if an input already is one, and otherwise in ONNX's layout."""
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
        operands.append((out.buffer, dense_strides((batch, height, width, out.pitch))))
    else:
        shape = target.shape
        operands = [_as_plain(tensors, source, rank) for source in sources]
        operands.append((tensors.new_plain(output).buffer, dense_strides(shape)))
    _add_stage(tensors.builder, shape, operands, arithmetic, activation)


def _broadcast(shape: Sequence[int], stored: Sequence[int]) -> list[int]:
    """The strides of an array that is padded to `stored`, with 0 for each axis of size 1."""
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
        buffer, pitch = image.buffer, image.pitch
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
    arithmetic: str,
    activation: Activation | None,
) -> None:
    rows = Rows.of(shape, *operands)
    left, right, out = rows.arrays
    layer = builder.layer(
        "Binary",
        axes=rows.axes,
        left=left,
        right=right,
        target=out,
        arithmetic=arithmetic,
        activation=arguments.activation(activation),
    )
    builder.spread(layer, rows.count, rows.length)


LOWERINGS = (Lowering(Binary, _lower, floats),)
