"""A conv with any groups, by the dense or the depthwise kernel."""

import ctypes
import math
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.cpu import abi
from im2cube.cpu.ops.conv import dense
from im2cube.cpu.ops.conv.integer import CpuIntegerConv
from im2cube.cpu.ops.conv.problem import CpuConv, pack
from im2cube.cpu.ops.formula import add_images
from im2cube.cpu.ops.gather import gather_channels
from im2cube.cpu.plan.program import NO_IMAGE, CpuBuffer, Image, RowAccess
from im2cube.cpu.target import CACHE_LINE

WINDOW_BYTES = 32 * 1024
TALL_KERNEL = 8  # rows; with so many, upright tiles gain by loading each input once
NARROW_PLANE = 14  # pixels across; the border then cuts short most tiles of a matrix product
MOST_TURNS = 8  # channels in a group of the depthwise kernel
COLUMN_ROWS = abi.constants()["kColumnRows"]
_TAP_BYTES = ctypes.sizeof(abi.headers().struct("DepthwiseTap"))


def add_stage(conv: CpuConv, source: Image, target: Image) -> str:
    op = conv.op
    if conv.is_lanewise or _fills_lanes(conv) or (op.groups > 1 and op.weight.shape[1] == 1):
        return add_depthwise_stage(conv, source, target)
    if op.groups > 1 and len(op.weight) // op.groups % conv.builder.lanes:
        return _unaligned_groups(conv, source, target)
    return dense.add_stage(conv, source, target)


def _fills_lanes(conv: CpuConv) -> bool:
    """Whether each group is one vector, and upright tiles suit it better than a matrix product."""
    op, lanes = conv.op, conv.builder.lanes
    is_vector = op.groups > 1 and op.weight.shape[:2] == (op.groups * lanes, lanes)
    is_narrow = conv.slide.out_width <= NARROW_PLANE
    return is_vector and lanes <= MOST_TURNS and is_narrow and rows_together(conv) > 1


def _unaligned_groups(conv: CpuConv, source: Image, target: Image) -> str:
    """Adds a grouped conv whose groups are padded to whole vectors, and then closes the gaps."""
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


def add_depthwise_layer(conv: CpuConv, source: Image, target: Image) -> int:
    if isinstance(conv, CpuIntegerConv):
        return conv.depthwise_layer(source, target)
    taps = math.prod(conv.op.window.kernel) + COLUMN_ROWS
    return conv.builder.layer(
        "Depthwise",
        **conv.fields(source, target),
        placement=conv.placement,
        weights=conv.store(_in_turns, conv.op.weight, conv.builder.lanes),
        group=conv.op.weight.shape[1],
        chunk=_chunk(conv),
        taps=CpuBuffer(taps * _TAP_BYTES, per_thread=True),
        in_columns=rows_together(conv) > 1,
    )


def rows_together(conv: CpuConv) -> int:
    """The output rows that the depthwise kernel is best given at a time."""
    slide = conv.slide
    slides = slide.stride_y == slide.dilation_y == 1 and conv.dtype == FLOAT32
    is_grouped = conv.op.weight.shape[1] > 1 and slide.kernel_height >= 3
    pays = slide.kernel_height >= TALL_KERNEL or is_grouped
    return COLUMN_ROWS if slides and pays else 1


def _in_turns(weight: Array, lanes: int) -> Array:
    """Packs [1, input, turn × tap] weights. A turn's are for the sum then in the input's lane."""
    channels, group = weight.shape[:2]
    inputs, turns = np.ogrid[:channels, :group]
    outputs = inputs ^ turns ^ turns >> 1
    return pack(np.reshape(weight[outputs, inputs % group], (1, channels, -1)), lanes)


def _chunk(conv: CpuConv) -> int:
    """The channels to filter at a time, so that inputs stay in L1 for the next row or column."""
    if conv.slide.kernel_height == conv.op.weight.shape[1] == 1:
        return conv.outputs  # no row is read twice
    rows = rows_together(conv)
    across = conv.slide.kernel_width if rows > 1 else conv.slide.width
    pixels = (conv.slide.kernel_height + rows) * across
    lines = max(WINDOW_BYTES // (pixels * CACHE_LINE), 1)
    return int(lines * CACHE_LINE // conv.dtype.itemsize)


def add_depthwise_stage(conv: CpuConv, source: Image, target: Image) -> str:
    op, builder, slide = conv.op, conv.builder, conv.slide
    if (
        len(op.weight) > op.groups * op.weight.shape[1]
    ):  # an input channel has several outputs: repeat it for each
        outputs, pixels = len(op.weight), conv.batch * slide.height * slide.width
        repeated = builder.image(pixels, outputs)
        indices = np.arange(outputs) // (outputs // op.groups)
        gather_channels(builder, source, repeated, indices, pixels)
        source, conv = repeated, replace(conv, op=replace(op, groups=outputs))
    layer = add_depthwise_layer(conv, source, target)
    rowwise = conv.rowwise(
        lambda rows, _: [(layer, rows, (0, conv.outputs))],
        [RowAccess.windows(source, slide)],
        target,
        least=rows_together(conv) * slide.out_width,
    )
    builder.spread(layer, rowwise.rows, conv.outputs, cost=2 * slide.out_width, rowwise=rowwise)
    return "direct"
