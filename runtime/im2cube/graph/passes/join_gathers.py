"""Joins gathers that follow each other, such as a Split and the Concat of its pieces.

After: no `Gather` reads only what others gathered on the same axis from the same tensors, and one
of rows does not follow one of columns. A gather with any other reader stays.
"""

import numpy as np

from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.gather import Gather


def join_gathers(rewriter: Rewriter, step: Step) -> None:
    if not isinstance(second := step.op, Gather) or not (writers := rewriter.sources(step)):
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
        rewriter.merge([*writers, step], op, inputs)
        return
    is_one_path = len(inputs) == len(step.inputs) == len(step.outputs) == 1
    if is_one_path and min(first.axis, second.axis) >= 2 and not second.others and not fills:
        op = Gather(first.axis, first.indices, second.by_axis())
        rewriter.merge([*writers, step], op, inputs)
