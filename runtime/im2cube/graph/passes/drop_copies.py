"""Merges a step that changes nothing, such as Identity, into a neighbour.

Before: Transposes are absorbed, which leaves such steps behind.
After: no Reshape follows another that only it reads.
"""

from im2cube.graph import Other, Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.reshape import Reshape


def drop_copies(rewriter: Rewriter, step: Step) -> None:
    if not isinstance(step.op, Reshape):
        return
    (before,), (after,) = step.inputs, step.outputs
    source, reader = rewriter.source(before), rewriter.sole_reader(after)
    if source and isinstance(source.op, Reshape):
        rewriter.merge([source, step], step.op, source.inputs)
    elif rewriter.tensors[before].shape != rewriter.tensors[after].shape:
        return
    elif source and not isinstance(source.op, Other):
        rewriter.merge([source, step], source.op, source.inputs)
    elif reader and not isinstance(reader.op, Other):
        inputs = [before if name == after else name for name in reader.inputs]
        rewriter.merge([step, reader], reader.op, inputs)
