"""Drops an Expand whose only reader would broadcast the tensor anyway, as in an L2 normalisation.

Before: the Expand is a step of its own, in ONNX's layout. After: it is part of its reader.
"""

from im2cube.graph import Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.binary import Binary


def drop_expands(rewriter: Rewriter, step: Step) -> None:
    if not isinstance(step.op, Binary):
        return
    shape = rewriter.tensors[step.outputs[0]].shape
    for name, other in (step.inputs, step.inputs[::-1]):
        expand = rewriter.source(name)
        is_expand = expand and len(expand.inputs) == 1 and rewriter.context(expand, "Expand")
        if expand and is_expand and rewriter.tensors[other].shape == shape:
            inputs = [expand.inputs[0] if each == name else each for each in step.inputs]
            rewriter.merge([expand, step], step.op, inputs)
            return
