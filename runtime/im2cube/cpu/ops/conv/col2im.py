"""Convs whose taps are output channels of a matrix product, which Col2im then adds up.

That suits a conv with too few output channels to fill a vector, and a ConvTranspose with as few or
on a small plane.
"""

from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from im2cube.common.arrays import FLOAT32
from im2cube.common.integers import ceil_div
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.conv import dense, direct
from im2cube.cpu.ops.conv.problem import CpuConv
from im2cube.cpu.plan.builder import chunks, cut
from im2cube.cpu.plan.program import NO_IMAGE, Image, Piece, Range
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.lowering import Lowered
from im2cube.model.windows import Window

BAND_BYTES = 128 * 1024  # of products, which stay in L2 until they are added
MIN_DEPTH = 24  # of each tap's sum; with less, adding up the taps costs more than it saves


def lower_transpose(op: ConvTranspose, step: Step, tensors: Tensors) -> Lowered:
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    inputs, group_outputs, *_ = op.weight.shape
    grouped = op.weight.reshape(op.groups, inputs // op.groups, group_outputs, -1)
    weight = grouped.transpose(0, 3, 2, 1).reshape(-1, inputs // op.groups, 1, 1)
    pointwise = Conv(weight, np.zeros(len(weight), FLOAT32), Window(), op.groups)
    same_size = arguments.slide(Window(), source, source)
    products = CpuConv(builder, pointwise, same_size, source.nchw[0], step)
    sums = replace(
        products,
        op=replace(pointwise, bias=op.bias, activation=op.activation),
        slide=arguments.slide(op.window, source, target),
    )
    images = tensors.image(step.inputs[0]), tensors.new_image(step.outputs[0])
    return Lowered(op.title, _add_stages(products, sums, *images))


def suits(conv: CpuConv) -> bool:
    """Whether a conv takes at most 2/3 of the vectors with its kernel's columns side by side."""
    outputs, inputs, height, width = conv.op.weight.shape
    return bool(
        conv.op.groups == conv.slide.stride_x == 1
        and inputs * height >= MIN_DEPTH
        and 3 * conv.builder.padded(outputs * width) <= 2 * conv.outputs * width
    )


def add_stage(conv: CpuConv, source: Image, target: Image) -> str:
    """Adds a conv as a conv one column wide, and then a ConvTranspose one row high.

    The ConvTranspose has the taps in reverse.
    """
    op, slide = conv.op, conv.slide
    _, inputs, height, width = op.weight.shape
    weight = op.weight[..., ::-1].transpose(3, 0, 1, 2).reshape(-1, inputs, height, 1)
    window = replace(op.window, kernel=(height, 1), pads=(slide.top, slide.bottom, 0, 0))
    down = {"kernel_width": 1, "left": 0, "right": 0, "out_width": slide.width}
    across = {"height": slide.out_height, "kernel_height": 1, "stride_y": 1, "top": 0, "bottom": 0}
    across["left"] = (width - 1) * slide.dilation_x - slide.left
    products = replace(
        conv,
        op=Conv(weight, np.zeros(len(weight), FLOAT32), window),
        slide=SimpleNamespace(**vars(slide) | down),
        residual=NO_IMAGE,
    )
    sums = replace(conv, slide=SimpleNamespace(**vars(slide) | across))
    return f"kernel columns as channels, {_add_stages(products, sums, source, target)}"


def _add_stages(products: CpuConv, sums: CpuConv, source: Image, target: Image) -> str:
    builder, slide, groups = sums.builder, sums.slide, sums.op.groups
    channels, rows = len(products.op.weight), sums.batch * slide.out_height

    def add_sums(held: Image) -> int:
        fields, outputs = sums.fields(held, target), len(sums.op.bias) // groups
        return builder.layer("Col2im", **fields, groups=groups, group_outputs=outputs)

    if groups > 1 or slide.height < 2 * builder.threads:
        whole = builder.image(products.pixels, channels)
        tiling = direct.add_stage(products, source, whole)
        builder.spread(add_sums(whole), rows, slide.out_width, cost=2 * target.channels)
        return tiling

    span = (slide.kernel_height - 1) * slide.dilation_y + 1
    band = max(BAND_BYTES // (slide.width * products.outputs * FLOAT32.itemsize), 1)
    kept = min(band + ceil_div(span, slide.stride_y), slide.height)
    ring = builder.image(kept * slide.width, channels, per_thread=True)
    (multiplying, _), summing = dense.add_layer(products, source, ring), add_sums(ring)

    def pieces(image: int, strip: Range) -> Iterator[Piece]:
        above, out_above, done = image * slide.height, image * slide.out_height, 0
        for begin, end in chunks(*strip, band * slide.stride_y):
            first = max(ceil_div(begin + slide.top - span + 1, slide.stride_y), done)
            done = max(min((end - 1 + slide.top) // slide.stride_y + 1, slide.height), 0)
            if first < done:
                pixels = (above + first) * slide.width, (above + done) * slide.width
                yield multiplying, pixels, (0, products.outputs)
            yield summing, (out_above + begin, out_above + end), (0, slide.out_width)

    tasks = builder.task_count(products.pixels * products.outputs * products.depth)
    parts = ceil_div(min(tasks, builder.threads), sums.batch)
    strips = cut(slide.out_height, parts, slide.stride_y)
    builder.program.add_stage(pieces(i, strip) for i in range(sums.batch) for strip in strips)
    return f"{band}-row bands"
