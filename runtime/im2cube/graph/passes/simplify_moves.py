"""Passes that join steps which only move data, or drop those that need not move any."""

import math

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.graph import HostOperator, Step
from im2cube.graph.editor import Editor
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.roll import MAX_ROLL_RANK, TYPES, Roll
from im2cube.graph.ops.transpose import Transpose
from im2cube.model.indexing import slice_ranges

_MOST_STEPS = 32  # in one shuffle


def find_rolls(editor: Editor, step: Step) -> None:
    """Makes one `Roll` of the two Slices and the Concat that PyTorch exports for each axis."""
    step = _swap_of_halves(editor, step) or step
    if not isinstance(step.op, Roll | Reshape) or not (source := editor.source(step.inputs[0])):
        return
    match source.op, step.op:
        case Roll(shape, first), Roll(other, second) if shape == other:
            shifts = tuple((a + b) % n for a, b, n in zip(first, second, shape, strict=True))
            editor.merge([source, step], Roll(shape, shifts), source.inputs)
        case Roll(shape=(_,)), Reshape():  # a roll with no dims: flatten, roll, restore
            flatten = editor.source(source.inputs[0])
            if (
                flatten
                and isinstance(flatten.op, Reshape)
                and editor.tensors[flatten.inputs[0]] == editor.tensors[step.outputs[0]]
            ):
                editor.merge([flatten, source, step], source.op, flatten.inputs)


def _swap_of_halves(editor: Editor, step: Step) -> Step | None:
    """Makes a `Roll` of a Concat that joins two Slices of one tensor in swapped order."""
    concat = editor.context(step, "Concat")
    if not concat or len(concat.node.inputs) != 2:
        return None
    halves = [half for name in concat.node.inputs if (half := editor.source(name))]
    contexts = [context for half in halves if (context := editor.context(half, "Slice"))]
    if len(contexts) != 2 or {half.inputs for half in halves} != {contexts[0].node.inputs[:1]}:
        return None
    shape, axis = contexts[0].shape(), concat.axis(concat.attribute("axis"))
    if len(shape) > MAX_ROLL_RANK or concat.dtype.name not in TYPES:
        return None
    cut = concat.shape(1)[axis]
    for context, taken in zip(contexts, (range(cut, shape[axis]), range(cut)), strict=True):
        if slice_ranges(context) != [taken if a == axis else range(n) for a, n in enumerate(shape)]:
            return None
    shifts = tuple(size - cut if each == axis else 0 for each, size in enumerate(shape))
    return editor.merge([*halves, step], Roll(shape, shifts), halves[0].inputs)


def find_shuffles(editor: Editor, step: Step) -> None:
    """Makes one `Gather` of the steps that only rearrange channels, as ShuffleNet's do.

    It follows each plane of the image through Reshapes, Transposes and Gathers, until every path
    has made an image again.
    """
    first = editor.source(step.inputs[0]) if isinstance(step.op, Transpose) else None
    if (
        not first
        or first.op != Reshape()
        or len(image := editor.tensors[first.inputs[0]].shape) < 2
    ):
        return
    batch, channels, *plane = image
    starts = np.arange(batch)[:, np.newaxis] * channels
    steps, results, pending = [first], {}, [(step, np.arange(batch * channels))]
    while pending:
        step, planes = pending.pop()
        moved = _moved(step, planes, editor.tensors[step.inputs[0]].shape, math.prod(plane))
        if moved is None or len(steps) == _MOST_STEPS:
            return
        steps.append(step)
        for name, each in zip(step.outputs, moved, strict=True):
            shape = editor.tensors[name].shape
            if len(shape) == len(image) and shape == (batch, shape[1], *plane):
                indices = each.reshape(batch, -1) - starts
                if (indices == indices[0]).all() and (indices < channels).all():
                    results[name] = indices[0]
                    continue
            if name in editor.requested:
                return
            pending += [(reader, each) for reader in editor.readers(name)]
    editor.merge(steps, Gather(1, tuple(results.values())), first.inputs, outputs=tuple(results))


def _moved(step: Step, planes: Array, shape: Shape, pixels: int) -> list[Array] | None:
    """The planes of a step's outputs, given its input's, or None if it moves parts of planes."""
    op = step.op
    if isinstance(op, Reshape):
        return [planes]
    leading = [axes for axes in range(len(shape) + 1) if math.prod(shape[axes:]) == pixels]
    if not leading or len(step.inputs) > 1:
        return None
    axes = leading[-1]
    planes = planes.reshape(shape[:axes])
    if isinstance(op, Transpose) and op.perm[axes:] == tuple(range(axes, len(shape))):
        return [planes.transpose(op.perm[:axes])]
    if isinstance(op, Gather) and op.axis < axes and not op.others and not op.fills:
        return [planes.take(indices, op.axis) for indices in op.indices]
    return None


def join_gathers(editor: Editor, step: Step) -> None:
    """Joins gathers that follow each other, such as a Split and the Concat of its pieces.

    They must be on one axis, or one of rows and one of columns. A gather with another reader stays.
    """
    if not isinstance(second := step.op, Gather) or not (writers := editor.sources(step)):
        return
    firsts = [each.op for each in writers if isinstance(each.op, Gather) and not each.op.others]
    fills = {op.fill for op in (*firsts, second) if op.fills}
    if len(firsts) < len(writers) or len({each.inputs for each in writers}) > 1 or len(fills) > 1:
        return
    inputs, first = writers[0].inputs, firsts[0]
    if all(op.axis == second.axis for op in firsts):
        pieces = {
            name: indices
            for writer, op in zip(writers, firsts, strict=True)
            for name, indices in zip(writer.outputs, op.indices, strict=True)
        }
        table = np.concatenate([*(pieces[name] for name in step.inputs), [-1]])  # -1 stays -1
        indices = tuple(table[each] for each in second.indices)
        op = Gather(second.axis, indices, second.others, fills.pop() if fills else 0)
        editor.merge([*writers, step], op, inputs)
        return
    is_one_path = len(inputs) == len(step.inputs) == len(step.outputs) == 1
    if is_one_path and min(first.axis, second.axis) >= 2 and not second.others and not fills:
        op = Gather(first.axis, first.indices, second.by_axis())
        editor.merge([*writers, step], op, inputs)


def drop_expands(editor: Editor, step: Step) -> None:
    """Drops an Expand whose only reader would broadcast anyway, as in an L2 normalisation."""
    if not isinstance(step.op, Binary):
        return
    shape = editor.tensors[step.outputs[0]].shape
    for name, other in (step.inputs, step.inputs[::-1]):
        expand = editor.writer(name)
        if not expand or not editor.context(expand, "Expand") or not editor.source(name):
            continue
        if len(expand.inputs) == 1 and editor.tensors[other].shape == shape:
            inputs = [expand.inputs[0] if each == name else each for each in step.inputs]
            editor.merge([expand, step], step.op, inputs)
            return


def drop_copies(editor: Editor, step: Step) -> None:
    """Merges a step that changes nothing, such as an Identity, into a neighbour."""
    if not isinstance(step.op, Reshape):
        return
    (before,), (after,) = step.inputs, step.outputs
    source, reader = editor.source(before), editor.sole_reader(after)
    if source and isinstance(source.op, Reshape):
        editor.merge([source, step], step.op, source.inputs)
    elif editor.tensors[before].shape != editor.tensors[after].shape:
        return
    elif source and not isinstance(source.op, HostOperator):
        editor.merge([source, step], source.op, source.inputs)
    elif reader and not isinstance(reader.op, HostOperator):
        inputs = [before if name == after else name for name in reader.inputs]
        editor.merge([step, reader], reader.op, inputs)
