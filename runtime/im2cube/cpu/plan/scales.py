"""Lets a conv's epilogue scale and shift what its activation gives, as PP-LCNetV3 needs."""

from dataclasses import dataclass, replace

from im2cube.common.arrays import FLOAT32
from im2cube.graph import Graph, Step
from im2cube.graph.editor import Editor, joined
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.formula import Formula
from im2cube.graph.passes.fuse_formulas import as_formula
from im2cube.graph.terms import Apply, Input, Number, Term


@dataclass(frozen=True)
class ScaledActivation(Activation):
    """activation(x)·scale + shift. Only the float conv kernels take it."""

    scale: float = 1.0
    shift: float = 0.0


def fuse_scales(graph: Graph) -> Graph:
    editor = Editor(graph)
    for step in editor:
        if isinstance(step.op, Binary | Formula) and not step.is_quantized:
            _fuse(editor, step)
    return editor.finish()


def _fuse(editor: Editor, step: Step) -> None:
    formula, inputs = as_formula(step, editor.tensors, editor.constants)
    product, shift = _number_off(formula.result, "add", 0.0)
    rest, scale = _number_off(product, "mul", 1.0)
    if not isinstance(rest, Input) or len(inputs) > 1 or not (conv := editor.source(inputs[0])):
        return
    op, before, after = conv.op, editor.tensors[inputs[0]], editor.tensors[step.outputs[0]]
    if not isinstance(op, Conv) or conv.is_quantized or len(conv.inputs) > 1:
        return
    if type(op.activation) is Activation and before == after and after.dtype == FLOAT32:
        scaled = ScaledActivation(**vars(op.activation), scale=scale, shift=shift)
        parts = (*(conv.parts or (conv,)), replace(step, op=formula, inputs=inputs))
        fused = joined(parts, replace(op, activation=scaled))
        editor.replace([conv, step], replace(fused, assigned_types=conv.types))


def _number_off(term: Term, kind: str, neutral: float) -> tuple[Term, float]:
    """The operands of a sum or a product with a number; or the term itself, and `neutral`."""
    if isinstance(term, Apply) and term.kind == kind:
        for other, number in (term.operands, term.operands[::-1]):
            if isinstance(number, Number):
                return other, number.value
    return term, neutral
