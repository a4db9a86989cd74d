"""A ConvTranspose of floats, as a conv for each phase of its stride, where that beats Col2im.

A phase is the outputs that the same taps land on. They are a conv of stride 1 with those taps in
reverse, and it writes them straight to their places.
"""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

from im2cube.common.integers import ceil_div
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.conv import col2im, dense, direct
from im2cube.cpu.ops.conv.problem import MIN_LINE, CpuConv, Placement
from im2cube.cpu.plan.builder import chunks, cut
from im2cube.cpu.plan.program import Image, Piece, Range, RowAccess, Rowwise
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.lowering import Lowered
from im2cube.model.windows import Window

BAND_BYTES = 256 * 1024  # of the target, which stay in L2 until every phase has been written
MOST_PHASES = 32 * 32  # each takes time to plan


class StridePhase(NamedTuple):
    """Every stride-th output along one axis, and the window of the conv that computes them."""

    first: int
    size: int
    taps: list[int]
    dilation: int
    pad: int


def _axis_phases(window: Window, axis: int, outputs: int) -> list[StridePhase]:
    stride, dilation = window.strides[axis], window.dilations[axis]
    phases = []
    for first in range(min(stride, outputs)):
        at, count = first + window.pads[2 * axis], ceil_div(outputs - first, stride)
        taps = [i for i in range(window.kernel[axis]) if (at - i * dilation) % stride == 0][::-1]
        # If no tap lands on a phase, it gets one that sees only padding.
        pad = (taps[0] * dilation - at) // stride if taps else count
        phases.append(
            StridePhase(first, count, taps or [0], dilation // math.gcd(stride, dilation), pad)
        )
    return phases


def lower(op: ConvTranspose, step: Step, tensors: Tensors) -> Lowered:
    source, target = tensors[step.inputs[0]], tensors[step.outputs[0]]
    weight = op.by_channel(op.weight).reshape(len(op.bias), -1, *op.window.kernel)
    conv = Conv(weight, op.bias, op.window, op.groups, op.activation)
    slide = arguments.slide(op.window, source, target)
    whole = CpuConv(tensors.builder, conv, slide, source.nchw[0], step)
    suits = whole.is_lanewise or _suits_products(whole)
    if not suits or math.prod(op.window.strides) > MOST_PHASES:
        return col2im.lower_transpose(op, step, tensors)
    rows, columns = (_axis_phases(op.window, axis, target.nchw[2 + axis]) for axis in (0, 1))
    phases = [_phase_conv(whole, *each) for each in itertools.product(rows, columns)]
    _add_stage(whole, phases, tensors.image(step.inputs[0]), tensors.new_image(step.outputs[0]))
    return Lowered(op.title, f"{len(rows)}×{len(columns)} phases")


def _suits_products(whole: CpuConv) -> bool:
    """Whether the dense kernel would fill its tiles. Col2im fills them with taps instead."""
    is_wide = max(whole.slide.height, whole.slide.width) >= MIN_LINE
    return is_wide and whole.outputs == len(whole.op.weight)


def _phase_conv(whole: CpuConv, rows: StridePhase, columns: StridePhase) -> CpuConv:
    weight, slide = whole.op.weight.take(rows.taps, 2).take(columns.taps, 3), whole.slide
    window = Window(
        kernel=(len(rows.taps), len(columns.taps)),
        dilations=(rows.dilation, columns.dilation),
        pads=(rows.pad, 0, columns.pad, 0),
    )
    conv = whole.with_op(replace(whole.op, weight=weight, window=window))
    conv.slide.out_height, conv.slide.out_width = rows.size, columns.size
    placement = Placement(
        first=rows.first * slide.out_width + columns.first,
        image=slide.out_height * slide.out_width,
        row=slide.stride_y * slide.out_width,
        column=slide.stride_x,
    )
    return replace(conv, phase=placement, part=rows.first * slide.stride_x + columns.first)


def _add_stage(whole: CpuConv, phases: list[CpuConv], source: Image, target: Image) -> None:
    """Adds one stage for all phases. Each of its rows is a row of every phase."""
    builder, slide = whole.builder, whole.slide
    if whole.is_lanewise:
        layers = [direct.add_depthwise_layer(conv, source, target) for conv in phases]
    else:
        layers = [dense.add_layer(conv, source, target)[0] for conv in phases]
    height = phases[0].slide.out_height
    write = RowAccess.pixels(target, slide.out_width)
    write = replace(write, lines=slide.out_height, rows=slide.out_height).in_tiles(slide.stride_y)
    least = 1 if whole.is_lanewise else ceil_div(2 * dense.STRIP_UNIT, slide.width)
    band = max(BAND_BYTES // (write.line * slide.stride_y), least)

    def pieces(rows: Range, channels: Range = (0, whole.outputs)) -> list[Piece]:
        found = []
        for bounds in chunks(*rows, band):
            for layer, conv in zip(layers, phases, strict=True):
                # A later phase may have one row fewer in each image.
                own, unit = conv.slide.out_height, 1 if whole.is_lanewise else conv.slide.out_width
                begin, end = ((at // height * own + at % height) * unit for at in bounds)
                found += [(layer, (begin, end), channels)] * (begin < end)
        return found

    above = max(conv.slide.top for conv in phases)
    below = max(conv.op.window.span[0] - conv.slide.top for conv in phases)
    read = replace(RowAccess.windows(source, phases[0].slide), pad=above, span=above + below)
    rowwise = Rowwise(whole.batch * height, lambda rows, _: pieces(rows), write, [read], least)
    tasks = builder.task_count(whole.pixels * whole.outputs * phases[0].depth)
    # With too few rows, as in 1-D, the threads divide the channels.
    by_row = rowwise.rows >= builder.threads * least
    row_parts, channel_parts = (
        (min(tasks, rowwise.rows // least), 1) if by_row else (1, builder.threads)
    )
    shares = itertools.product(
        cut(rowwise.rows, row_parts), cut(whole.outputs, channel_parts, builder.lanes)
    )
    builder.add_stage(itertools.starmap(pieces, shares), rowwise)
