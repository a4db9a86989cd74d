"""Pooling, resizing, padding and picking channels."""

import math

import numpy as np

from im2cube.common.arrays import Array
from im2cube.cpu import layers
from im2cube.cpu.builder import Builder
from im2cube.cpu.layers import NO_IMAGE, Image, Reduction
from im2cube.cpu.ops import arguments
from im2cube.cpu.tensors import Tensors
from im2cube.graph.ops.gather import GatherChannels
from im2cube.graph.ops.pad import Pad
from im2cube.graph.ops.pool import Pool
from im2cube.graph.ops.resize import Resize, Taps
from im2cube.graph.steps import Step
from im2cube.graph.windows import Window

TAP = np.dtype([("low", np.int32), ("high", np.int32), ("weight", np.float32)])


def lower_pool(tensors: Tensors, step: Step, op: Pool) -> None:
    (source,), (target,) = step.inputs, step.outputs
    slide = arguments.slide(op.window, tensors[source], tensors[target])
    reduction = Reduction[op.kind]
    if op.kind == "average" and op.count_include_pad:
        reduction = Reduction.average_with_padding
    layer = layers.Pool(tensors.image(source), tensors.new_image(target), slide, reduction)
    rows = tensors[target].nchw[0] * slide.out_height
    cost = slide.out_width * math.prod(op.window.kernel)
    tensors.builder.spread(layer, rows, layer.target.channels, cost=cost)


def lower_global_average(tensors: Tensors, step: Step) -> None:
    (source,), (target,) = step.inputs, step.outputs
    batch, _, height, width = tensors[source].nchw
    layer = layers.GlobalAverage(tensors.image(source), tensors.new_image(target), height * width)
    tensors.builder.spread(layer, batch, layer.target.channels, cost=layer.plane)


def lower_resize(tensors: Tensors, step: Step, op: Resize, fill: float = 0.0) -> None:
    builder, (source,), (target,) = tensors.builder, step.inputs, step.outputs
    rows, columns = (
        builder.constant(np.rec.fromarrays([taps.low, taps.high, taps.weight], dtype=TAP))
        for taps in (op.rows, op.columns)
    )
    slide = arguments.slide(Window(), tensors[source], tensors[target])
    images = tensors.image(source), tensors.new_image(target)
    layer = layers.Resize(*images, slide, rows, columns, fill)
    out_rows = tensors[target].nchw[0] * slide.out_height
    builder.spread(layer, out_rows, layer.target.channels, cost=slide.out_width)


def lower_pad(tensors: Tensors, step: Step, op: Pad) -> None:
    def bordered(size: int, before: int, after: int) -> Taps:
        origins = np.pad(np.arange(size), (before, after), constant_values=-1)
        return Taps(origins, origins, np.zeros(len(origins)))

    _, _, height, width = tensors[step.inputs[0]].nchw
    resize = Resize(bordered(height, *op.pads[:2]), bordered(width, *op.pads[2:]))
    lower_resize(tensors, step, resize, float(op.value))


def lower_pick_channels(tensors: Tensors, step: Step, op: GatherChannels) -> None:
    sources = [(tensors.image(name), tensors[name].nchw[1]) for name in step.inputs]
    for name, picks in zip(step.outputs, op.picks, strict=True):
        target = tensors.new_image(name)
        batch, _, height, width = tensors[name].nchw
        first = -1  # the zeros come as an input of one channel, before the others
        for source, channels in [(NO_IMAGE, 1), *sources]:
            own = np.where(picks < first + channels, picks - first, -1)
            pick_channels(tensors.builder, source, target, own, batch * height * width)
            first += channels


def pick_channels(
    builder: Builder, source: Image, target: Image, picks: Array, pixels: int
) -> None:
    """Channel j of the target gets channel picks[j], unless that is negative."""
    places = np.flatnonzero(picks >= 0)
    if not len(places):
        return
    origins = picks[places]
    breaks = (np.diff(places) != 1) | (np.diff(origins) != (1 if source.buffer else 0))
    starts = np.flatnonzero(np.r_[True, breaks])
    lengths = np.diff(starts, append=len(places))
    runs = np.stack([origins[starts], places[starts], lengths], axis=1).astype(np.int32)
    layer = layers.Pick(source, target, builder.constant(runs), len(runs))
    builder.spread(layer, pixels, cost=len(places))
