"""A depthwise conv with a tall window, as a grouped conv along rows whose channels are the rows.

A diagonal matrix for each tap uses a sixteenth of the Cube. Here each column of the window is one
banded matrix from a channel's input rows to its output rows. That takes two changes of layout on
each side of the conv, which also interleave the images.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import convert
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.ops.conv.cube import (
    cube_choices,
    extended,
    launch_conv,
    read_residual,
    with_finite_lanes,
)
from im2cube.a2.ops.conv.interleaved import most_interleaved, moving_cycles, widened
from im2cube.a2.ops.conv.problem import ConvTiles
from im2cube.a2.ops.conv.unrolled import MOST_WEIGHTS, taps_between
from im2cube.a2.ops.transpose import transposed
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import FRACTAL_ROWS
from im2cube.a2.tiling.windows import window_axes
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered
from im2cube.model.windows import Window

_LEAST_HEIGHT = 8  # of a window; a lower one saves less than the changes of layout take


def offer_banded(context: OfferContext, index: int, step: Step) -> Iterator[Offer]:
    """A 16-bit depthwise conv's offer with banded matrices, if its window is tall."""
    conv = step.op
    assert isinstance(conv, Conv)
    source, result = planar_descs(step, context.graph)
    if (
        step.is_quantized
        or not context.options.fuse  # nor has a plan that confines NaN, and 0 × Inf is NaN
        or not conv.is_depthwise
        or conv.window.kernel[0] < _LEAST_HEIGHT
        or {source.c0, result.c0} != {FRACTAL_ROWS}
    ):
        return
    groups, width = source.c1 * source.c0, conv.window.kernel[1]
    shape = groups * _height(result), _height(source), 1, width
    zeros = np.broadcast_to(np.float32(0), shape)  # tiles need only the shape
    outline = replace(conv, weight=zeros, groups=groups, window=_along_rows(conv.window))
    count = most_interleaved(outline, source.nchw[0])
    descs = _turned_desc(source, count), _turned_desc(result, count)
    if zeros.size > MOST_WEIGHTS:
        return
    choice = next(cube_choices(context, widened(outline, count), step, descs), None)
    if choice and not choice.split:
        cycles = 2 * moving_cycles(context, descs[0], *[descs[1]] * len(step.inputs))
        cycles += zeros.size * source.dtype.itemsize / context.chip.hbm_rate
        if count > 1:  # interleaving takes each transpose a second pass
            cycles += 2 * (context.barrier_cycles + context.small_step_cycles)
        own = Assignment(step, partial(_lower, conv, step, count, choice.tiles))
        yield Offer(index, (own,), choice.cycles + cycles, groups=choice.groups)


def _lower(conv: Conv, step: Step, count: int, tiles: ConvTiles, builder: Builder) -> Lowered:
    types = step.types
    source = with_finite_lanes(builder, builder.read(step.inputs[0], Layout.PLANAR, types.input))
    stored = read_residual(step, builder)
    residual = stored and _turned(builder, with_finite_lanes(builder, stored), count)
    _, desc = planar_descs(step, builder.graph)
    grouped = widened(_banded(conv, source.desc, desc), count)
    source, sums = _turned(builder, source, count), builder.scratch(_turned_desc(desc, count))
    lowered = launch_conv(builder, grouped, types, source, sums, residual, tiles)
    builder.bind(step.outputs[0], _turned_back(builder, sums, desc, count))
    return replace(lowered, operator=conv.title, tiling=f"banded; {lowered.tiling}")


def _banded(conv: Conv, source: TensorDesc, result: TensorDesc) -> Conv:
    """The grouped conv, with a group for each channel and each unused lane."""
    groups, height = source.c1 * source.c0, conv.window.kernel[0]
    y, _ = window_axes(conv.window, source.nchw[2:], result.nchw[2:])
    padding = (0, _height(result) - y.out_size), (0, _height(source) - y.size)
    taps = np.pad(taps_between(y), padding, constant_values=height)
    weight = np.pad(extended(conv.weight[:, 0], groups), ((0, 0), (0, 1), (0, 0)))[:, taps]
    return replace(
        conv,
        weight=weight.reshape(groups * len(taps), _height(source), 1, -1),
        bias=extended(conv.bias, groups).repeat(len(taps)),
        groups=groups,
        window=_along_rows(conv.window),
    )


def _along_rows(window: Window) -> Window:
    kernel, strides, dilations = (
        (1, x) for _, x in (window.kernel, window.strides, window.dilations)
    )
    pads = 0, 0, *window.pads[2:]
    return Window(kernel=kernel, strides=strides, dilations=dilations, pads=pads)


def _height(desc: TensorDesc) -> int:
    return round_up(desc.nchw[2], FRACTAL_ROWS)


def _turned_desc(desc: TensorDesc, count: int) -> TensorDesc:
    """A tensor as one row of `count` interleaved images, with a channel for each of its rows."""
    batch, _, _, width = desc.nchw
    return replace(desc, nchw=(batch // count, desc.c1 * desc.c0 * _height(desc), 1, width * count))


def _plane_rows(desc: TensorDesc, layout: Layout) -> TensorDesc:
    """Each plane as an image whose channels are its rows. A planar tensor lies as the plain one."""
    batch, _, height, width = desc.nchw
    return TensorDesc(layout, desc.dtype, (batch * desc.c1, height, 1, width * desc.c0))


def _axes(desc: TensorDesc, count: int) -> tuple[int, ...]:
    """The axes of the planar `_plane_rows`. The last two are 16 channels and 16 rows."""
    batch, _, height, width = desc.nchw
    return batch // count, count, desc.c1, ceil_div(height, desc.c0) * width, desc.c0, desc.c0


_TURN = (0, 2, 4, 3, 1, 5)


def _turned(stages: StageList, tensor: Stored, count: int) -> Stored:
    desc = tensor.desc
    rows = replace(tensor, desc=_plane_rows(desc, Layout.PLAIN))
    rows = convert(stages, rows, _plane_rows(desc, Layout.PLANAR))
    turned, _ = transposed(stages, rows, _axes(desc, count), _TURN)
    return replace(turned, desc=_turned_desc(desc, count))


def _turned_back(stages: StageList, turned: Stored, desc: TensorDesc, count: int) -> Stored:
    shape = tuple(_axes(desc, count)[axis] for axis in _TURN)
    rows, _ = transposed(stages, turned, shape, tuple(map(_TURN.index, range(len(_TURN)))))
    rows = replace(rows, desc=_plane_rows(desc, Layout.PLANAR))
    return replace(convert(stages, rows, _plane_rows(desc, Layout.PLAIN)), desc=desc)
