"""A quantized ConvTranspose, as a conv that has channels for each phase of the stride."""

from dataclasses import replace

import numpy as np

from im2cube.common.arrays import UINT8
from im2cube.common.integers import ceil_div
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import integers
from im2cube.cpu.ops.conv import dense
from im2cube.cpu.ops.conv.integer import CpuIntegerConv
from im2cube.cpu.ops.gather import gather_pixels
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.lowering import Lowered, Refusal, Verdict
from im2cube.model import Tensor
from im2cube.model.windows import Window


def accepts(op: ConvTranspose, step: Step, graph: Graph) -> Verdict:
    window = op.window
    if (
        op.groups > 1
        or window.span != window.kernel
        or min(np.subtract(window.kernel, window.strides)) < 0
    ):
        return Refusal("no int8 kernel with groups, dilation, or a stride past the window")
    return integers(op, step, graph)


def lower(op: ConvTranspose, step: Step, tensors: Tensors) -> Lowered:
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    (stride_y, stride_x), (top, _, left, _) = op.window.strides, op.window.pads
    (batch, _, height, width), (_, outputs, out_height, out_width) = source.nchw, target.nchw
    rows, row_phases = np.divmod(top + np.arange(out_height), stride_y)
    columns, column_phases = np.divmod(left + np.arange(out_width), stride_x)
    plane = max(int(rows[-1]) + 1, height), max(int(columns[-1]) + 1, width)

    conv = _as_conv(op, plane[0] - height, plane[1] - width)
    slide = arguments.slide(conv.window, source, Tensor((1, 1, *plane), UINT8))
    problem = CpuIntegerConv(
        builder, conv, slide, batch, replace(step, op=conv), graph=tensors.graph
    )
    phases = builder.image(problem.pixels, len(conv.weight), UINT8)
    tiling = dense.add_stage(problem, tensors.image(step.inputs[0]), phases)
    origins = np.add.outer(
        rows * plane[1] * phases.pitch + row_phases * stride_x * outputs,
        columns * phases.pitch + column_phases * outputs,
    )
    gather_pixels(builder, phases, tensors.new_image(step.outputs[0]), origins.ravel(), outputs)
    return Lowered(op.title, tiling)


def _as_conv(op: ConvTranspose, bottom: int, right: int) -> Conv:
    """The conv that computes every phase of a ConvTranspose.

    Its channels are [row phase, column phase, output]. A phase takes every stride-th tap.
    """
    assert op.weight_scale is not None
    (inputs, outputs, height, width), (stride_y, stride_x) = op.weight.shape, op.window.strides
    kernel = ceil_div(height, stride_y), ceil_div(width, stride_x)
    whole = np.pad(op.weight, [(0, 0), (0, 0), (0, -height % stride_y), (0, -width % stride_x)])
    split = whole.reshape(inputs, outputs, kernel[0], stride_y, kernel[1], stride_x)
    weight = split[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, *kernel)
    window = Window(kernel, pads=(kernel[0] - 1, bottom, kernel[1] - 1, right))
    bias, scale = (np.tile(each, stride_y * stride_x) for each in (op.bias, op.weight_scale))
    return Conv(weight, bias, window, weight_scale=scale, limits=op.limits)
