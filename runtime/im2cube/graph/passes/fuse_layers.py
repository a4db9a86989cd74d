"""Passes that fuse into a layer, such as a conv, the steps before and after it.

What comes before goes into its window, and scales and shifts into its weights. A residual add and
an activation become its epilogue.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.graph import Step
from im2cube.graph.editor import Editor
from im2cube.graph.ops.activation import Activation, WithEpilogue
from im2cube.graph.ops.affine import Affine, Linear
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.pool import Pool
from im2cube.model.indexing import along_axis
from im2cube.model.windows import Window


def fold_pads(editor: Editor, step: Step) -> None:
    """Folds a Pad into the padding of the conv or pool after it, where the result is the same."""
    op = step.op
    if not isinstance(op, Conv | Pool):
        return
    source = editor.source(step.inputs[0])
    if not source or not isinstance(pad := source.op, Gather) or len(source.inputs) > 1:
        return
    before, padded = editor.tensors[source.inputs[0]], editor.tensors[step.inputs[0]]
    if not (window := _padded_window(op.window, pad, before.shape)):
        return
    if step.is_quantized:
        scale = padded.quantization
        is_copy = not source.is_quantized and before.quantization == scale
        if isinstance(op, Conv) and is_copy and scale and pad.fill == scale.zero_point:
            nodes = step.nodes + source.nodes  # a quantized step lists its own operator first
            inputs = (*source.inputs, *step.inputs[1:])
            editor.merge([source, step], replace(op, window=window), inputs, nodes=nodes)
    elif isinstance(op, Conv):
        if pad.fill == 0:
            editor.merge([source, step], replace(op, window=window), source.inputs)
    elif _pools_alike(op, window, pad.fill):
        pool = replace(op, window=window, count_include_pad=op.kind == "average")
        editor.merge([source, step], pool, source.inputs)


def _pools_alike(op: Pool, window: Window, fill: float) -> bool:
    """Whether a pool gives the same with this wider padding as it does after a Pad of `fill`."""
    top, bottom, left, right = window.pads
    if max(top, bottom) >= window.span[0] or max(left, right) >= window.span[1]:
        return False
    if op.kind == "max":
        return fill == -math.inf
    return fill == 0 and (op.count_include_pad or not any(op.window.pads))


def _padded_window(window: Window, gather: Gather, shape: Shape) -> Window | None:
    """The window widened by a gather's border, if the gather only puts a fill around the plane."""
    widths = [0, 0, 0, 0]
    for axis, indices in gather.by_axis().items():
        before, size = int(np.argmax(indices >= 0)), shape[axis]
        after = len(indices) - before - size
        if axis < 2 or after < 0:
            return None
        if (indices != np.pad(np.arange(size), (before, after), constant_values=-1)).any():
            return None
        side = 2 if axis == len(shape) - 1 else 0
        widths[side : side + 2] = before, after
    top, bottom, left, right = map(sum, zip(window.pads, widths, strict=True))
    return replace(window, pads=(top, bottom, left, right))


def fold_phases(editor: Editor, step: Step) -> None:
    """Folds YOLO's Focus layer into the conv after it.

    Focus joins every phase of an image's rows and columns, such as x[..., 1::2, ::2], as channels.
    A conv of those is a conv of the image itself, with a window and a stride that many times
    larger. The Slices of each phase must already be one `Gather`.
    """
    conv = step.op
    if not isinstance(conv, Conv) or conv.groups > 1 or conv.window.dilations != (1, 1):
        return
    concat = editor.source(step.inputs[0])
    if not concat or not isinstance(concat.op, Gather) or not concat.op.is_on_channels:
        return
    slices = [each for name in concat.inputs if (each := editor.source(name))]
    if len(slices) < max(len(concat.inputs), 2) or len({each.inputs for each in slices}) > 1:
        return
    image, part = (editor.tensors[each.inputs[0]].shape for each in (slices[0], concat))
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
    editor.merge([*slices, concat, step], op, slices[0].inputs)


def _phase(step: Step, image: Shape, periods: tuple[int, int]) -> tuple[int, ...]:
    """The first row and column that a step takes, if it takes one of each period, or else ()."""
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


def as_affine(editor: Editor, step: Step, axis: int) -> Affine | None:
    """Arithmetic with a constant as a scale and a shift along `axis` of the other input."""
    if not isinstance(step.op, Binary):
        return None
    leads = step.inputs[0] in editor.constants
    data, constant = step.inputs[::-1] if leads else step.inputs
    if constant not in editor.constants:
        return None
    values = along_axis(editor.constants[constant], editor.tensors[data].shape, axis)
    if values is None:
        return None
    zeros = np.zeros(values.shape, values.dtype)
    ones = zeros + 1
    match step.op.kind:
        case "add":
            return Affine(ones, values)
        case "sub":
            return Affine(-ones, values) if leads else Affine(ones, -values)
        case "mul":
            return Affine(values, zeros)
    return None if leads or not values.all() else Affine(1 / values, zeros)


def fold_affines(editor: Editor, step: Step) -> None:
    """Folds BatchNormalization, or arithmetic with a constant, into the weights before it."""
    if not isinstance(step.op, Affine | Binary):
        return
    data = [name for name in step.inputs if name not in editor.constants]
    if len(data) != 1 or not (source := editor.source(data[0])):
        return
    if not isinstance(source.op, Linear):
        return
    axis = source.op.channel_axis % len(editor.tensors[data[0]].shape)
    affine = step.op if isinstance(step.op, Affine) and axis == 1 else as_affine(editor, step, axis)
    # An infinite scale would turn sums of mixed signs into NaN.
    if affine and np.isfinite(affine.scale).all():
        editor.merge([source, step], source.op.scaled(affine.scale, affine.shift), source.inputs)


def fuse_epilogues(editor: Editor, step: Step) -> None:
    """Fuses a residual add into the conv before it, and an activation into the step before it."""
    if isinstance(step.op, Binary) and step.op.kind == "add":
        _fuse_residual(editor, step)
    elif isinstance(step.op, Activation) and not step.is_quantized:  # 8 bits would round between
        _fuse_activation(editor, step, step.op)


def _fuse_residual(editor: Editor, add: Step) -> None:
    if any(name in editor.constants for name in add.inputs):
        return
    if len({editor.tensors[name].shape for name in add.inputs}) > 1:
        return
    # The later of two 8-bit convs takes the Add, so that it stays beside the steps before it.
    names = sorted(add.inputs, key=editor.rank, reverse=True) if add.is_quantized else add.inputs
    for name, residual in (names, names[::-1]):
        conv = editor.source(name)
        if not conv or not isinstance(conv.op, Conv) or conv.parts or conv.op.dequantizes:
            continue
        is_alike = conv.is_quantized == add.is_quantized
        if is_alike and editor.merge([conv, add], conv.op, (*conv.inputs, residual), (conv, add)):
            return


def _fuse_activation(editor: Editor, step: Step, activation: Activation) -> None:
    source = editor.source(step.inputs[0])
    if source and isinstance(op := source.op, WithEpilogue) and op.activation is None:
        parts = (*(source.parts or (source,)), step)
        editor.merge([source, step], op.with_activation(activation), source.inputs, parts)
