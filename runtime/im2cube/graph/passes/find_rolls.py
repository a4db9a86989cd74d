"""Finds rolls, which PyTorch exports as two Slices and a Concat for each axis.

Before: those nodes are still steps of their own. After: each roll is one `Roll`.
"""

from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.roll import MAX_ROLL_RANK, TYPES, Roll
from im2cube.model.indexing import slice_ranges


def find_rolls(rewriter: Rewriter, step: Step) -> None:
    step = _swap_of_halves(rewriter, step) or step
    if not step.inputs or not (source := rewriter.source(step.inputs[0])):
        return
    match source.op, step.op:
        case Roll(shape, first), Roll(other, second) if shape == other:
            shifts = tuple((a + b) % n for a, b, n in zip(first, second, shape, strict=True))
            rewriter.merge([source, step], Roll(shape, shifts), source.inputs)
        case Roll(shape=(_,)), Reshape():  # a roll with no dims: flatten, roll, restore
            flatten = rewriter.source(source.inputs[0])
            if (
                flatten
                and isinstance(flatten.op, Reshape)
                and rewriter.tensors[flatten.inputs[0]] == rewriter.tensors[step.outputs[0]]
            ):
                rewriter.merge([flatten, source, step], source.op, flatten.inputs)


def _swap_of_halves(rewriter: Rewriter, step: Step) -> Step | None:
    concat = rewriter.context(step, "Concat")
    if not concat or len(concat.node.inputs) != 2:
        return None
    halves = [half for name in concat.node.inputs if (half := rewriter.source(name))]
    contexts = [context for half in halves if (context := rewriter.context(half, "Slice"))]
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
    return rewriter.merge([*halves, step], Roll(shape, shifts), halves[0].inputs)
