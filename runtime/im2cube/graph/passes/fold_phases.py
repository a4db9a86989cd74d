"""Folds YOLO's Focus layer into the conv after it.

Focus joins every phase of an image's rows and columns, such as x[..., 1::2, ::2], as channels. A
conv of those is a conv of the image itself, with a window and a stride that many times larger.

Before: no conv has a residual input, and the Slices of each phase are joined into one `Gather`.
"""

import itertools
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.gather import Gather
from im2cube.model.windows import Window


def fold_phases(rewriter: Rewriter, step: Step) -> None:
    conv, concat = step.op, step.inputs and rewriter.source(step.inputs[0])
    if not isinstance(conv, Conv) or conv.groups > 1 or conv.window.dilations != (1, 1):
        return
    if not concat or not isinstance(concat.op, Gather) or not concat.op.is_on_channels:
        return
    slices = [each for name in concat.inputs if (each := rewriter.source(name))]
    if len(slices) < max(len(concat.inputs), 2) or len({each.inputs for each in slices}) > 1:
        return
    image, part = (rewriter.tensors[each.inputs[0]].shape for each in (slices[0], concat))
    if len(image) != 4 or len(part) != 4:
        return
    down, across = image[2] // part[2], image[3] // part[3]
    phases = [_phase(each, image, (down, across)) for each in slices]
    if sorted(phases) != [*itertools.product(range(down), range(across))]:
        return
    if not np.array_equal(concat.op.indices[0], np.arange(len(slices) * image[1])):
        return
    (height, width), (y, x), pads = conv.window.kernel, conv.window.strides, conv.window.pads
    weight = np.empty((len(conv.weight), image[1], height * down, width * across), np.float32)
    for (top, left), taps in zip(phases, np.split(conv.weight, len(phases), axis=1), strict=True):
        weight[:, :, top::down, left::across] = taps
    window = Window(
        kernel=(height * down, width * across),
        strides=(y * down, x * across),
        pads=(pads[0] * down, pads[1] * down, pads[2] * across, pads[3] * across),
    )
    op = replace(conv, weight=weight, window=window)
    rewriter.merge([*slices, concat, step], op, slices[0].inputs)


def _phase(step: Step, image: Shape, periods: tuple[int, int]) -> tuple[int, ...]:
    """The first row and column, if the step takes one of each period. Otherwise empty."""
    if not isinstance(step.op, Gather) or len(step.inputs) > 1 or min(step.op.by_axis()) < 2:
        return ()
    firsts = []
    for axis, period in zip((2, 3), periods, strict=True):
        taken = step.op.by_axis().get(axis, np.arange(image[axis]))
        is_even = period and len(taken) * period == image[axis]
        if not is_even or (np.diff(taken) != period).any():
            return ()
        firsts.append(int(taken[0]))
    return tuple(firsts)
