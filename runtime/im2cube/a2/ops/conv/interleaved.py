"""A conv of many small images, interleaved column by column so that a tile spans them.

A transpose puts column x of image i at x·count + i of one wide image. The conv is then the same
with its dilation and pads along x times `count`, and Load3D has long rows. Another transpose parts
the results. Unlike unrolling, this adds no weights and no products, but it adds two stages.
A pointwise conv loses its stride on the way, since only the pixels that it reads are moved.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.ops.conv.cube import cube_choices, launch_conv, mixes_groups, read_residual
from im2cube.a2.ops.conv.problem import ConvTiles, fits_load3d, input_layout
from im2cube.a2.ops.transpose import pick
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL_ROWS
from im2cube.common.arrays import Shape
from im2cube.common.integers import ceil_div
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered
from im2cube.model.windows import Pair, Window

_MOST_PIXELS = 64  # of an output image; larger ones fill their own tiles
_MOST_IMAGES = 64
_DATABLOCK_CYCLES = 5  # for a Vector core to move one by itself


def offer_interleaved(context: OfferContext, index: int, step: Step) -> Iterator[Offer]:
    """A float conv's offer on interleaved images, if they are small."""
    conv = step.op
    assert isinstance(conv, Conv)
    source, result = planar_descs(step, context.graph)
    batch, (dense, steps) = source.nchw[0], _without_skips(conv)
    if (
        step.is_quantized
        or not context.options.fuse
        or batch < FRACTAL_ROWS
        or not 1 < result.pixels <= _MOST_PIXELS
        or input_layout(conv, source.nchw, source.dtype) is not Layout.PLANAR
        or (count := most_interleaved(dense, batch)) == 1
    ):
        return
    source = _sampled(source, steps)
    descs = _wide(source, count), _wide(result, count)
    choice = next(cube_choices(context, widened(dense, count), step, descs), None)
    if choice and not choice.split:
        cycles = moving_cycles(context, source, *[result] * len(step.inputs))
        lowering = partial(_lower, conv, step, count, choice.tiles)
        own = Assignment(step, lowering, mixes_groups=mixes_groups(conv, step))
        yield Offer(index, (own,), choice.cycles + cycles, groups=choice.groups)


def most_interleaved(conv: Conv, batch: int) -> int:
    """The most images of a batch that can be interleaved for a conv, or 1."""
    counts = (n for n in range(_MOST_IMAGES, 1, -1) if batch % n == 0)
    fitting = (n for n in counts if fits_load3d(widened(conv, n).window))
    return next(fitting, 1) if conv.window.strides[1] == 1 else 1


def moving_cycles(context: OfferContext, *moved: TensorDesc) -> float:
    """The time of a stage for each tensor, which moves it a datablock at a time."""
    datablocks = sum(desc.nbytes for desc in moved) / DATABLOCK
    starts = len(moved) * (context.barrier_cycles + context.small_step_cycles)
    return starts + _DATABLOCK_CYCLES * datablocks / context.chip.vector_cores


def _lower(conv: Conv, step: Step, count: int, tiles: ConvTiles, builder: Builder) -> Lowered:
    types = step.types
    source = builder.read(step.inputs[0], Layout.PLANAR, types.input)
    stored = read_residual(step, builder)
    residual = stored and _interleaved(builder, stored, count)
    _, desc = planar_descs(step, builder.graph)
    wide = builder.scratch(_wide(desc, count))
    dense, steps = _without_skips(conv)
    source = _interleaved(builder, source, count, steps)
    lowered = launch_conv(builder, widened(dense, count), types, source, wide, residual, tiles)
    each = desc.c1 * desc.pixels
    sizes = wide.desc.nchw[0], count, each
    builder.bind(step.outputs[0], _picked(builder, wide, sizes, (count * each, 1, count), desc))
    return replace(lowered, operator=conv.title, tiling=f"{count} interleaved; {lowered.tiling}")


def _without_skips(conv: Conv) -> tuple[Conv, Pair]:
    """The conv to run on only the pixels that this one reads, and the steps between those."""
    if conv.window.kernel == (1, 1) and not any(conv.window.pads):
        return replace(conv, window=Window()), conv.window.strides
    return conv, (1, 1)


def _interleaved(stages: StageList, tensor: Stored, count: int, steps: Pair = (1, 1)) -> Stored:
    desc, kept = tensor.desc, _sampled(tensor.desc, steps)
    image = desc.c1 * desc.pixels
    sizes = desc.nchw[0] // count, desc.c1, *kept.nchw[2:], count
    strides = count * image, desc.pixels, steps[0] * desc.nchw[3], steps[1], image
    return _picked(stages, tensor, sizes, strides, _wide(kept, count))


def _picked(
    stages: StageList, tensor: Stored, sizes: Shape, strides: Shape, desc: TensorDesc
) -> Stored:
    """A copy of some datablocks. Its lanes hold what the tensor's do."""
    result = stages.scratch(desc)
    pick(stages, tensor, sizes, strides, result)
    if tensor in stages.lanes:
        stages.lanes[result] = stages.lanes[tensor]
    return result


def _sampled(desc: TensorDesc, steps: Pair) -> TensorDesc:
    height, width = map(ceil_div, desc.nchw[2:], steps)
    return desc.resized(2, height).resized(3, width)


def _wide(desc: TensorDesc, count: int) -> TensorDesc:
    batch, channels, height, width = desc.nchw
    return replace(desc, nchw=(batch // count, channels, height, width * count))


def widened(conv: Conv, count: int) -> Conv:
    """The conv that does the same to so many interleaved images."""
    window = conv.window
    top, bottom, left, right = window.pads
    dilations = window.dilations[0], window.dilations[1] * (count if window.kernel[1] > 1 else 1)
    pads = top, bottom, left * count, right * count
    return replace(conv, window=replace(window, dilations=dilations, pads=pads))
