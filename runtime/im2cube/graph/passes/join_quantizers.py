"""Passes that join a QuantizeLinear or a DequantizeLinear with the node beside it."""

import math
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from im2cube.common.arrays import FLOAT32, PRECISIONS, Array
from im2cube.graph import HostOperator, Operator, Step, terms
from im2cube.graph.editor import Editor
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.quantize import Dequantize, Quantize, rounded
from im2cube.graph.rounding import SUMS
from im2cube.graph.terms import Input, Term
from im2cube.model import NodeContext

_CAST = Activation("clip", -math.inf, math.inf)


def join_pairs(editor: Editor, step: Step) -> None:
    """Makes a formula of a quantizer that has no kernel and the dequantizer after it.

    So integers of any width, or with a scale for each channel, exist only as whole floats.
    """
    if not (after := editor.context(step, "DequantizeLinear")):
        return
    source = editor.writer(after.node.inputs[0])
    if not source or not isinstance(source.op, HostOperator):
        return
    if not (before := editor.context(source, "QuantizeLinear")):
        return
    floats = before.dtype, editor.tensors[step.outputs[0]].dtype
    if not all(map(_is_plain, (before, after))) or not {*floats} <= {*PRECISIONS.values()}:
        return
    (scale, zero_point), (new_scale, new_zero_point) = map(_parameters, (before, after))
    ends = ml_dtypes.iinfo(after.dtype)  # type: ignore[no-untyped-call]
    steps = rounded(Input(0) / _term(scale), *(_term(e - zero_point) for e in (ends.min, ends.max)))
    if (zero_point != new_zero_point).any():
        steps += _term(zero_point - new_zero_point)
    _absorb(editor, source, step, Formula("Requantize", steps * _term(new_scale)))


def fold_casts(editor: Editor, step: Step) -> None:
    """Folds a Cast between floats into the Dequantize before it, or the Quantize after it."""
    if not isinstance(step.op, Activation | Quantize):
        return
    if not (source := editor.writer(step.inputs[0])):
        return
    if step.op == _CAST and isinstance(source.op, Dequantize):
        _absorb(editor, source, step, source.op)
    elif source.op == _CAST and isinstance(step.op, Quantize):
        _absorb(editor, source, step, step.op)


def _absorb(editor: Editor, source: Step, step: Step, op: Operator) -> None:
    """Gives a step the work of the one before it, which stays only if it has other readers."""
    editor.replace([step], Step(op, source.inputs, step.outputs, source.nodes + step.nodes))
    if not editor.is_read(source.outputs[0]):
        editor.remove(source)


def _is_plain(context: NodeContext) -> bool:
    """Whether a quantizer's scales are normal, constant numbers: one, or one along an axis."""
    if not context.has_constant_weights or context.attribute("block_size", 0):
        return False
    scale = context.value(1).astype(FLOAT32)
    if scale.size > 1 and scale.shape != (context.shape()[_axis(context)],):
        return False
    fits = not context.has(2) or context.value(2).size == scale.size
    return fits and bool(((SUMS.smallest <= scale) & (scale < math.inf)).all())


def _axis(context: NodeContext) -> int:
    return context.axis(context.attribute("axis", 1))


def _parameters(context: NodeContext) -> Iterator[Array]:
    """A quantizer's scale and zero point, in a shape that broadcasts to its input's."""
    for index in (1, 2):
        value = context.value(index).astype(FLOAT32) if context.has(index) else np.zeros(1, FLOAT32)
        later_axes = len(context.shape()) - 1 - _axis(context) if value.size > 1 else 0
        yield value.reshape(-1, *[1] * later_axes)


def _term(values: Array) -> Term:
    """The term for these values, which is a single number if they are all the same."""
    return terms.constant(values.ravel()[:1] if np.ptp(values) == 0 else values)
