"""Conv, ConvTranspose, MatMul and Affine, each as a step of its own."""

import math
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import FLOAT32
from im2cube.cpu import layers
from im2cube.cpu.layers import NO_IMAGE, Buffer, Image
from im2cube.cpu.ops import arguments, winograd
from im2cube.cpu.ops.convolution import Convolution, is_depthwise
from im2cube.cpu.ops.elementwise import add_images
from im2cube.cpu.ops.images import pick_channels
from im2cube.cpu.tensors import Tensors, buffer_of
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.steps import Operator, Step
from im2cube.graph.tensors import Tensor
from im2cube.graph.windows import Window

MAX_PLANES = 4  # a photo's channels would leave most of each vector empty


def gains_from_bf16(op: Operator) -> bool:
    """Only matrix products do. One that reads a photo has little to gain."""
    return op.weight.shape[1] > MAX_PLANES if isinstance(op, Conv) else op.weight_count > 0


def convolution(tensors: Tensors, step: Step, op: Conv, precision: str) -> Convolution:
    source, target = tensors[step.inputs[0]], tensors[step.outputs[0]]
    residual = tensors.image(step.inputs[1]) if len(step.inputs) > 1 else NO_IMAGE
    slide = arguments.slide(op.window, source, target)
    return Convolution(tensors.builder, op, slide, target.nchw[0], step.nodes, precision, residual)


def dense_source(tensors: Tensors, step: Step, op: Conv) -> Image | Buffer:
    name = step.inputs[0]
    if op.groups == 1 and op.weight.shape[1] <= MAX_PLANES and not tensors.has_image(name):
        return tensors.plain(name).buffer
    return tensors.image(name)


def lower_conv(tensors: Tensors, step: Step, op: Conv, precision: str) -> str:
    conv = convolution(tensors, step, op, precision)
    return _convolve(conv, dense_source(tensors, step, op), tensors.new_image(step.outputs[0]))


def _convolve(conv: Convolution, source: Image | Buffer, target: Image) -> str:
    op, builder = conv.op, conv.builder
    if isinstance(source, Buffer):
        return conv.add_dense_stage(source, target)
    if op.groups > 1 and op.weight.shape[1] == 1:
        return _depthwise(conv, source, target)
    if op.groups > 1 and len(op.weight) // op.groups % builder.lanes:
        return _unaligned_groups(conv, source, target)
    if winograd.suits(conv):
        return winograd.add_stage(conv, source, target)
    return conv.add_dense_stage(source, target)


def _depthwise(conv: Convolution, source: Image, target: Image) -> str:
    op, builder, slide = conv.op, conv.builder, conv.slide
    if not is_depthwise(op):  # several outputs a channel: each gets a copy of its input
        outputs, pixels = len(op.weight), conv.batch * slide.height * slide.width
        repeated = builder.image(pixels, outputs)
        picks = np.arange(outputs) // (outputs // op.groups)
        pick_channels(builder, source, repeated, picks, pixels)
        source, conv = repeated, replace(conv, op=replace(op, groups=outputs))
    layer = conv.depthwise(source, target)
    builder.spread(layer, conv.batch * slide.out_height, conv.outputs, cost=2 * slide.out_width)
    return "direct"


def _unaligned_groups(conv: Convolution, source: Image, target: Image) -> str:
    """Each group writes whole vectors, and the gaps are closed afterwards."""
    op, builder, residual = conv.op, conv.builder, conv.residual
    if residual.buffer:
        bare = replace(op, activation=None)
        conv = replace(conv, op=bare, residual=NO_IMAGE)
    gapped = builder.image(conv.pixels, conv.outputs)
    tiling = conv.add_dense_stage(source, gapped)
    picks = np.arange(conv.outputs).reshape(op.groups, -1)[:, : len(op.weight) // op.groups]
    pick_channels(builder, gapped, target, picks.ravel(), conv.pixels)
    if residual.buffer:
        add_images(builder, target, residual, op.activation)
    return tiling


def lower_conv_transpose(tensors: Tensors, step: Step, op: ConvTranspose, precision: str) -> str:
    """A pointwise conv makes every product, and Col2im sums those that meet."""
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    inputs, group_outputs, *_ = op.weight.shape
    taps = math.prod(op.window.kernel)
    grouped = op.weight.reshape(op.groups, inputs // op.groups, group_outputs, taps)
    channels = op.groups * taps * group_outputs
    weight = grouped.transpose(0, 3, 2, 1).reshape(channels, inputs // op.groups, 1, 1)
    pointwise = Conv(weight, np.zeros(channels, FLOAT32), Window(), op.groups)
    batch, same_size = source.nchw[0], arguments.slide(Window(), source, source)
    conv = Convolution(builder, pointwise, same_size, batch, step.nodes, precision)
    products = builder.image(conv.pixels, channels)
    tiling = _convolve(conv, tensors.image(step.inputs[0]), products)
    finish = replace(conv, op=replace(pointwise, bias=op.bias, activation=op.activation)).finish()
    slide = arguments.slide(op.window, source, target)
    out = tensors.new_image(step.outputs[0])
    layer = layers.Col2im(products, out, slide, finish, op.groups, group_outputs)
    builder.spread(layer, batch * slide.out_height, cost=slide.out_width * channels)
    return tiling


def lower_matmul(tensors: Tensors, step: Step, op: MatMul, precision: str) -> str:
    builder, (source,), (target,) = tensors.builder, step.inputs, step.outputs
    outputs, depth = op.weight.shape
    rows = tensors[target].size // outputs
    if len(tensors[source].shape) == 2 and tensors.has_image(source):
        left = tensors.image(source)
    else:
        left = Image(tensors.plain(source).buffer, depth, rows, depth)
    pointwise = Conv(op.weight[..., None, None], op.bias, Window(), 1, op.activation)
    pixel = Tensor((), FLOAT32)
    slide = arguments.slide(Window(), pixel, pixel)
    conv = Convolution(builder, pointwise, slide, rows, step.nodes, precision)
    if len(tensors[target].shape) == 2:
        return conv.add_dense_stage(left, tensors.new_image(target))
    out = builder.image(rows, outputs)
    tiling = conv.add_dense_stage(left, out)
    plain = tensors.new_plain(target).buffer
    builder.copy((rows, outputs), (buffer_of(out), (out.pitch, 1)), (plain, (outputs, 1)))
    return tiling


def lower_affine(tensors: Tensors, step: Step, op: Affine) -> None:
    scaling = Conv(op.scale.reshape(-1, 1, 1, 1), op.shift, Window(), len(op.scale), op.activation)
    lower_conv(tensors, step, scaling, "fp32")
