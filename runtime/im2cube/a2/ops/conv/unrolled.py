"""A conv of many tiny images as one matrix product, with a row for each image.

Load3D unfolds one image at a time, which leaves most of a fractal empty and reloads the weights for
each. A planar image already lies as a row, so only the weights change: each output pixel gets its
own columns, with zeros for the input pixels outside its window.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import zeroed
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.ops.conv.cube import CubeChoice, cube_choices, extended, launch_conv, read_residual
from im2cube.a2.stages import Stored
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import FRACTAL_ROWS
from im2cube.a2.tiling.windows import Axis, window_axes
from im2cube.common.arrays import Array
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered
from im2cube.model.windows import Window

_MOST_PIXELS = 2 * FRACTAL_ROWS  # of an output image; larger ones fill their own tiles
MOST_WEIGHTS = 1 << 25


def offer_unrolled(context: OfferContext, index: int, step: Step) -> Iterator[Offer]:
    """A float conv's offers as a matrix product, if its images are tiny and fill a fractal."""
    conv, graph = step.op, context.graph
    assert isinstance(conv, Conv)
    source, result = planar_descs(step, graph)
    descs = _as_rows(source), _as_rows(result)
    depth, columns = (desc.nchw[1] for desc in descs)
    if (
        step.is_quantized
        or graph.confines_nan  # 0 × Inf is NaN
        or conv.groups > 1
        or source.nchw[0] < FRACTAL_ROWS
        or source.pixels == 1
        or result.pixels > _MOST_PIXELS
        or depth * columns > MOST_WEIGHTS
    ):
        return
    zeros = np.broadcast_to(np.float32(0), (columns, depth, 1, 1))  # tiles need only the shape
    outline = replace(conv, weight=zeros, window=Window())
    fetching = depth * columns * source.dtype.itemsize / context.chip.hbm_rate
    for choice in cube_choices(context, outline, step, descs):
        own = Assignment(step, partial(_lower, conv, step, choice))
        yield replace(choice, cycles=choice.cycles + fetching).offer(index, own)


def _lower(conv: Conv, step: Step, choice: CubeChoice, builder: Builder) -> Lowered:
    types = step.types
    source = zeroed(builder, builder.read(step.inputs[0], Layout.PLANAR, types.input))
    residual = read_residual(step, builder)
    result = builder.write(step.outputs[0], Layout.PLANAR, types.output)
    if residual is None or builder.lanes.get(residual) == "last channel":
        builder.lanes[result] = "last channel"

    def rows(tensor: Stored) -> Stored:
        return replace(tensor, desc=_as_rows(tensor.desc))

    product = _unrolled(conv, source.desc, result.desc)
    tensors = rows(source), rows(result), residual and rows(residual)
    lowered = launch_conv(builder, product, types, *tensors, choice.tiles, choice.split)
    return replace(lowered, operator=conv.title, tiling=f"unrolled; {lowered.tiling}")


def _as_rows(desc: TensorDesc) -> TensorDesc:
    """A planar tensor's bytes, seen as images of one pixel."""
    batch = desc.nchw[0]
    return replace(desc, nchw=(batch, desc.size // batch, 1, 1))


def _unrolled(conv: Conv, source: TensorDesc, result: TensorDesc) -> Conv:
    """The pointwise conv from one row to the other. Both run over plane, pixel and lane."""
    outputs = result.c1 * result.c0
    # The tap after the last is the 0 for pixels outside a window.
    padding = (0, 0), (0, source.unused_lanes), (0, 1), (0, 1)
    weight = np.pad(extended(conv.weight, outputs), padding)
    y, x = map(taps_between, window_axes(conv.window, source.nchw[2:], result.nchw[2:]))
    spread = weight[:, :, y[:, None, :, None], x[None, :, None, :]]
    planes = spread.reshape(result.c1, result.c0, source.c1, source.c0, result.pixels, -1)
    bias = extended(conv.bias, outputs).reshape(result.c1, 1, -1).repeat(result.pixels, 1).ravel()
    matrix = planes.transpose(0, 4, 1, 2, 5, 3).reshape(len(bias), -1, 1, 1)
    return replace(conv, weight=matrix, bias=bias, window=Window())


def taps_between(axis: Axis) -> Array:
    """The tap by which each output position reads each input position, or `kernel` for none."""
    starts = np.arange(axis.out_size)[:, None] * axis.stride - axis.pad_before
    tap, between = np.divmod(np.arange(axis.size) - starts, axis.dilation)
    return np.where((between == 0) & (tap >= 0) & (tap < axis.kernel), tap, axis.kernel)
