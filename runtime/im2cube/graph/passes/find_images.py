"""A pass that joins a Cast from uint8 with the Transpose, crop, Resize and scaling around it.

They may come in any order, and swap channels too. The longest run of them that reads an NHWC or
NCHW image and gives an NCHW one becomes a `ReadImage`.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import Array, Shape, as_float32
from im2cube.graph import Step
from im2cube.graph.editor import Editor
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.read_image import MAX_CHANNELS, CastBytes, ReadImage
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.resize import Taps
from im2cube.graph.passes.fuse_layers import as_affine
from im2cube.model import Unhandled, indexing, sampling

_NCHW, _FROM_NHWC = (0, 1, 2, 3), (0, 3, 1, 2)
_MOST_APART = 64  # a kernel holds both pixels on chip, with all between them


@dataclass(frozen=True)
class _View:
    """A tensor as samples of the image, times `scale`, plus `shift`: all by the tensor's axes."""

    axes: tuple[int, ...]  # of the image
    taps: tuple[Taps, ...]
    scale: Array
    shift: Array


def find_images(editor: Editor, step: Step) -> None:
    if not isinstance(step.op, CastBytes) or len(editor.tensors[step.inputs[0]].shape) != 4:
        return
    run: list[Step] = []
    image, view, found = step.inputs, None, None
    while (before := editor.source(image[0])) and _after(editor, before, None):
        image, run = before.inputs, [before, *run]
    for each in run:
        view = _after(editor, each, view)
    last: Step | None = step
    while last and (view := _after(editor, last, view)):
        run.append(last)
        if op := _operator(view, editor.tensors[image[0]].shape):
            found = run[:], op
        last = editor.source(last.outputs[0]) and editor.sole_reader(last.outputs[0])
    if found:
        editor.merge(*found, image)


def _operator(view: _View, shape: Shape) -> ReadImage | None:
    batch, channels, rows, columns = view.taps
    scale, shift = np.broadcast_arrays(view.scale, view.shift)
    count = len(channels.low)
    if (
        view.axes not in (_NCHW, _FROM_NHWC)
        or max(count, shape[view.axes[1]]) > MAX_CHANNELS
        or not batch.is_identity(shape[0])
        or channels.weight.any()
        or scale.size != scale.shape[1]
        or not np.isfinite(as_float32(np.array([scale, shift]))).all()
    ):
        return None
    scale, shift = (as_float32(np.broadcast_to(each.ravel(), count)) for each in (scale, shift))
    return ReadImage(view.axes == _FROM_NHWC, channels.low, rows, columns, scale, shift)


def _after(editor: Editor, step: Step, view: _View | None) -> _View | None:
    """The view that a step writes if it reads `view`, where None is the image itself."""
    data = [name for name in step.inputs if name not in editor.constants]
    if len(data) != 1 or len(step.outputs) != 1:
        return None
    source, result = editor.tensors[data[0]], editor.tensors[step.outputs[0]]
    if len(source.shape) != 4 or len(result.shape) != 4:
        return None
    if view is None:
        taps = tuple(Taps.at(np.arange(size)) for size in source.shape)
        view = _View(_NCHW, taps, np.ones((1, 1, 1, 1)), np.zeros((1, 1, 1, 1)))
    op = step.op
    if context := editor.context(step, "Transpose"):
        perm = indexing.permutation(context)
        axes, taps = tuple(view.axes[i] for i in perm), tuple(view.taps[i] for i in perm)
        return _View(axes, taps, view.scale.transpose(perm), view.shift.transpose(perm))
    if isinstance(op, CastBytes | Reshape) or op == Activation("clip", -np.inf, np.inf):
        return view if source.shape == result.shape else None
    if isinstance(op, Gather) and not op.fills and len(step.inputs) == 1:
        return _sampled(view, op.by_axis())
    if source.dtype == np.uint8:  # arithmetic on integers would round
        return None
    if context := editor.context(step, "Resize", "Upsample"):
        with suppress(Unhandled):
            changed = (
                each for each in enumerate(sampling.stretches(context)) if not each[1].is_identity
            )
            return _sampled(view, {axis: sampling.positions(context, s) for axis, s in changed})
    for axis in (1, 3):
        if affine := op if isinstance(op, Affine) else as_affine(editor, step, axis):
            scale, shift = (_along(each, axis) for each in (affine.scale, affine.shift))
            return replace(view, scale=view.scale * scale, shift=view.shift * scale + shift)
    return None


def _along(values: Array, axis: int) -> Array:
    """Values shaped to broadcast along an axis, or along none if they are all the same."""
    kept = values[:1] if (values == values[0]).all() else values
    return kept.reshape(indexing.with_size((1, 1, 1, 1), axis, -1))


def _sampled(view: _View, positions: dict[int, Array]) -> _View | None:
    """The view sampled at these positions of each axis.

    It is None if an axis would be interpolated twice, or between pixels that lie far apart.
    """
    taps, scale, shift = list(view.taps), view.scale, view.shift
    for axis, each in positions.items():
        old, new = taps[axis], Taps.at(each)
        varies = max(scale.shape[axis], shift.shape[axis]) > 1
        is_apart = (np.abs(np.diff(old.low)) > _MOST_APART).any()
        if new.weight.any() and (old.weight.any() or varies or is_apart):
            return None
        taps[axis] = Taps(old.low[new.low], old.high[new.high], old.weight[new.low] + new.weight)
        scale, shift = (x.take(new.low, axis) if x.shape[axis] > 1 else x for x in (scale, shift))
    return _View(view.axes, tuple(taps), scale, shift)
