"""Conv, ConvTranspose and blocks of convs: which kernel runs each."""

import math
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import FLOAT32
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.ops.conv import block, dense, depthwise, winograd
from im2cube.cpu.ops.conv.problem import ConvProblem, title
from im2cube.cpu.ops.formula import add_images
from im2cube.cpu.ops.gather import gather_channels
from im2cube.cpu.program import NO_IMAGE, Buffer, Image
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.steps import Step
from im2cube.graph.windows import Window


def lower_conv(op: Conv, step: Step, tensors: Tensors) -> Lowered:
    conv = ConvProblem.of(op, step, tensors)
    source, target = dense.source_of(op, step, tensors), tensors.new_image(step.outputs[0])
    if isinstance(source, Buffer):
        return Lowered(title(op), dense.add_stage(conv, source, target))
    if winograd.suits(conv):
        return Lowered(title(op), winograd.add_stage(conv, source, target), winograd=True)
    return Lowered(title(op), _convolve(conv, source, target))


def _convolve(conv: ConvProblem, source: Image, target: Image) -> str:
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


def _lower_transpose(op: ConvTranspose, step: Step, tensors: Tensors) -> Lowered:
    """A pointwise conv makes every product, and Col2im sums them into the output pixels."""
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    inputs, group_outputs, *_ = op.weight.shape
    taps = math.prod(op.window.kernel)
    grouped = op.weight.reshape(op.groups, inputs // op.groups, group_outputs, taps)
    channels = op.groups * taps * group_outputs
    weight = grouped.transpose(0, 3, 2, 1).reshape(channels, inputs // op.groups, 1, 1)
    pointwise = Conv(weight, np.zeros(channels, FLOAT32), Window(), op.groups)
    batch, same_size = source.nchw[0], arguments.slide(Window(), source, source)
    conv = ConvProblem(builder, pointwise, same_size, batch, step)
    products = builder.image(conv.pixels, channels)
    tiling = _convolve(conv, tensors.image(step.inputs[0]), products)
    slide = arguments.slide(op.window, source, target)
    summing = replace(
        conv, op=replace(pointwise, bias=op.bias, activation=op.activation), slide=slide
    )
    fields = summing.fields(products, tensors.new_image(step.outputs[0]))
    layer = builder.layer("Col2im", **fields, groups=op.groups, group_outputs=group_outputs)
    builder.spread(layer, batch * slide.out_height, cost=slide.out_width * channels)
    return Lowered("ConvTranspose", tiling)


LOWERINGS = (
    Lowering(Conv, lower_conv, floats),
    Lowering(ConvTranspose, _lower_transpose, floats),
    Lowering(Block, block.lower, block.accepts),
)
