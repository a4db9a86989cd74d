"""Resampling from tables of taps: Resize, and reading uint8 photos as float32 planes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.cpu import abi
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.plan.program import NO_BUFFER, Image, RowAccess
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.read_image import CastBytes, ReadImage
from im2cube.graph.ops.resize import Resize, Taps
from im2cube.lowering import Lowered, Lowering
from im2cube.model.windows import Window


def resample(op: Resize, step: Step, tensors: Tensors, fill: float = 0.0) -> Lowered:
    """Lowers a Resize. An output whose tap is negative gets the value `fill`."""
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    batch, channels, height, width = target.nchw
    rows, columns = (builder.constant(abi.table("Tap", **vars(t))) for t in (op.rows, op.columns))
    slide, images = arguments.slide(Window(), source, target), tensors.images(step)
    layer = builder.layer("Resize", **images, slide=slide, rows=rows, columns=columns, fill=fill)
    write = RowAccess.pixels(images["target"], width)
    read = _rows_read(op.rows, images["source"], slide)
    builder.spread_rows(layer, batch * height, builder.padded(channels), write, read, cost=width)
    return Lowered(op.title)


def _rows_read(taps: Taps, source: Image, slide: SimpleNamespace) -> RowAccess:
    """The access to the source. A row is kept until no later output row reads it."""
    lows = np.where(taps.low < 0, slide.height, taps.low)
    firsts = np.minimum.accumulate(lows[::-1])[::-1]
    ends = np.maximum.accumulate(np.maximum(taps.low, taps.high) + 1)
    listed = tuple(zip(firsts.tolist(), ends.tolist(), strict=True))
    return replace(RowAccess.windows(source, slide), listed=listed)


def _lower_cast(cast: CastBytes, step: Step, tensors: Tensors) -> Lowered:
    """Lowers a cast of bytes as reading an image of one row and one channel."""
    first, size = np.arange(1), tensors[step.inputs[0]].size
    op = ReadImage(False, first, Taps.at(first), Taps.at(first), np.ones(1), np.zeros(1))
    _read_pixels(op, step, tensors, (1, 1, 1, size), size, in_order=True)
    return Lowered(cast.title)


def _lower_image(op: ReadImage, step: Step, tensors: Tensors) -> Lowered:
    shape = tensors[step.inputs[0]].shape
    in_order = op.columns.is_identity(op.input_sizes(shape)[2])
    _read_pixels(op, step, tensors, shape, len(op.columns.low), in_order)
    return Lowered(op.title)


def _read_pixels(
    op: ReadImage, step: Step, tensors: Tensors, shape: Shape, width: int, in_order: bool
) -> None:
    builder, height = tensors.builder, len(op.rows.low)
    channel_pitch, row_pitch, pixel_pitch = op.input_strides(shape)
    rows, columns = (builder.constant(abi.table("Tap", **vars(t))) for t in (op.rows, op.columns))
    layer = builder.layer(
        "ReadImage",
        source=tensors.any_plain(step.inputs[0]).buffer,
        target=tensors.new_plain(step.outputs[0]).buffer,
        channels=len(op.channels),
        out_height=height,
        out_width=width,
        image_pitch=shape[1] * shape[2] * shape[3],
        row_pitch=row_pitch,
        pixel_pitch=pixel_pitch,
        offsets=(op.channels * channel_pitch).tolist(),
        scales=op.scale.tolist(),
        shifts=op.shift.tolist(),
        rows=rows,
        columns=NO_BUFFER if in_order else columns,
    )
    builder.spread(layer, shape[0] * height, width, cost=len(op.channels))


LOWERINGS = (
    Lowering(Resize, resample, floats),
    Lowering(CastBytes, _lower_cast),
    Lowering(ReadImage, _lower_image),
)
