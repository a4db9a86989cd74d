"""Passes that find the activations which an exporter spelled out in simpler nodes.

SiLU, HardSigmoid, HardSwish and GELU are x^k · (scale · curve(polynomial(x)) + shift), with k of 0
or 1. Reading the nodes around a curve as that formula finds them however their factors are ordered
and grouped. Softplus and Mish each have one spelling.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from im2cube.common.arrays import PRECISIONS, Array
from im2cube.graph import Step
from im2cube.graph.editor import Editor
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.model import NodeContext

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_SOFTPLUS = Activation("softplus")
_DEPTH = 5  # the most steps in a row that any spelling has before its curve, or after it
_TANH_SLOPE = math.sqrt(2 / math.pi)
# Each curve's polynomial, from the constant term up; its scale and shift; and what that makes.
_SMOOTH = {
    "Sigmoid": ((0, 1), (1, 0), Activation("silu")),
    "Erf": ((0, math.sqrt(0.5)), (0.5, 0.5), Activation("gelu")),
    "Tanh": ((0, _TANH_SLOPE, 0, 0.044715 * _TANH_SLOPE), (0.5, 0.5), Activation("gelu_tanh")),
}


class _Polynomial(NamedTuple):
    """A polynomial in one tensor, from the constant term up, and the steps that compute it."""

    variable: str | None  # None for a constant
    terms: Array
    steps: tuple[Step, ...] = ()


class _Curve(NamedTuple):
    """The formula around a curve, as far as it has been read, and the steps that spell it."""

    inner: _Polynomial
    steps: tuple[Step, ...]
    scale: float = 1.0
    shift: float = 0.0
    times_x: bool = False


def find_activations(editor: Editor, step: Step) -> None:
    """Makes one `Activation` of the nodes around a curve, such as x · Sigmoid(x)."""
    curve = editor.context(step, "Clip", "HardSigmoid", *_SMOOTH)
    if not curve or curve.dtype not in PRECISIONS.values() or step.inputs != curve.node.inputs[:1]:
        return
    inner = _polynomial(editor, step.inputs[0], _DEPTH)
    formulas = list(_extensions(editor, _Curve(inner, (*inner.steps, step))))
    for formula in reversed(formulas):
        if len(formula.steps) > 1 and inner.variable and (op := _recognise(curve, step, formula)):
            editor.merge(formula.steps, op, [inner.variable])
            return


def find_softplus(editor: Editor, step: Step) -> None:
    """Makes one `Activation` of Where(x > 20, x, Softplus(x)), as PyTorch exports it.

    So far out, the two branches agree in fp32.
    """
    if not (where := editor.context(step, "Where")):
        return
    condition, x, curved = where.node.inputs
    test, softplus = editor.source(condition), editor.source(curved)
    if not test or not softplus or not (greater := editor.context(test, "Greater")):
        return
    is_far = greater.is_constant(1) and greater.shape(1) == () and greater.value(1) >= 17
    if is_far and test.inputs == softplus.inputs == (x,) and softplus.op == _SOFTPLUS:
        editor.merge([test, softplus, step], softplus.op, [x])


def find_mish(editor: Editor, step: Step) -> None:
    """Makes one `Activation` of x · Tanh(Softplus(x))."""
    if step.op != _SOFTPLUS or not (tanh := editor.sole_reader(step.outputs[0])):
        return
    product = editor.sole_reader(tanh.outputs[0]) if tanh.op == Activation("tanh") else None
    if (
        product
        and product.op == Binary("mul")
        and {*product.inputs} == {*step.inputs, *tanh.outputs}
    ):
        editor.merge([step, tanh, product], Activation("mish"), step.inputs)


def _arithmetic(editor: Editor, step: Step | None) -> NodeContext | None:
    """The step's node, if it is arithmetic that broadcasts nothing but single numbers."""
    if (
        not step
        or not (context := editor.context(step, *_ARITHMETIC))
        or len(context.node.inputs) != 2
    ):
        return None
    result = editor.tensors[step.outputs[0]]
    plain = all(
        editor.tensors[name].size == 1
        if name in editor.constants
        else editor.tensors[name] == result
        for name in context.node.inputs
    )
    return context if plain else None


def _polynomial(editor: Editor, name: str, depth: int) -> _Polynomial:
    """The tensor as a polynomial in one other, through steps that nothing else needs."""
    if name in editor.constants:
        return _Polynomial(None, np.array([float(editor.constants[name].item())]))
    itself = _Polynomial(name, np.array([0.0, 1.0]))
    step = editor.source(name) if depth else None
    if not step or not (context := _arithmetic(editor, step)):
        return itself
    left, right = (_polynomial(editor, operand, depth - 1) for operand in context.node.inputs)
    variables = {left.variable, right.variable} - {None}
    terms = _combine(context.node.op_type, left.terms, right.terms)
    if terms is None or len(variables) != 1:
        return itself
    return _Polynomial(variables.pop(), terms, (*left.steps, *right.steps, step))


def _combine(op_type: str, left: Array, right: Array) -> Array | None:
    match op_type:
        case "Add" | "Sub":
            terms = np.zeros(max(len(left), len(right)))
            terms[: len(left)] = left
            terms[: len(right)] += right if op_type == "Add" else -right
            return terms
        case "Mul":
            return np.convolve(left, right)
        case "Div" if len(right) == 1:
            return np.asarray(left / right)
        case "Pow" if right.tolist() in ([2], [3]):
            square = np.convolve(left, left)
            return square if right[0] == 2 else np.convolve(square, left)
    return None


def _extensions(editor: Editor, formula: _Curve | None) -> Iterator[_Curve]:
    """The formula at the curve, and after each further step that keeps it one."""
    for _ in range(_DEPTH):
        if formula is None:
            return
        yield formula
        formula = _extend(editor, formula)


def _extend(editor: Editor, formula: _Curve) -> _Curve | None:
    name = formula.steps[-1].outputs[0]
    step = editor.sole_reader(name)
    if not step or not (context := _arithmetic(editor, step)) or step.inputs.count(name) > 1:
        return None
    leads = context.node.inputs[0] == name
    other = _polynomial(editor, context.node.inputs[leads], _DEPTH)
    inner, steps, scale, shift, times_x = formula
    steps += (*other.steps, step)
    match context.node.op_type, other.terms.tolist():
        case "Add", [addend] if not times_x:
            return _Curve(inner, steps, scale, shift + addend)
        case "Mul", [factor]:
            pass
        case "Div", [divisor] if leads and divisor:
            factor = 1 / divisor
        case "Mul", [0, factor] if other.variable == inner.variable and not times_x:
            times_x = True
        case _:
            return None
    return _Curve(inner, steps, scale * factor, shift * factor, times_x)


def _recognise(curve: NodeContext, step: Step, formula: _Curve) -> Activation | None:
    # Exporters round constants such as 1/6 to the model's type.
    tolerance = 1e-6 + float(np.spacing(curve.dtype.type(1)))

    def near(values: Sequence[float], wanted: Sequence[float]) -> bool:
        return len(values) == len(wanted) and all(
            math.isclose(a, b, rel_tol=tolerance) for a, b in zip(values, wanted, strict=True)
        )

    terms, scale, shift = formula.inner.terms.tolist(), formula.scale, formula.shift
    if curve.node.op_type in _SMOOTH:
        inner, outer, op = _SMOOTH[curve.node.op_type]
        matches = formula.times_x and near(terms, inner) and near((scale, shift), outer)
        return op if matches else None
    if not isinstance(step.op, Activation) or len(terms) != 2:
        return None
    (offset, slope), low, high = terms, step.op.alpha, step.op.beta
    if step.op.kind == "hard_sigmoid":
        slope, offset = slope * step.op.alpha, offset * step.op.alpha + step.op.beta
        low, high = 0.0, 1.0
    if not near((low * scale + shift, high * scale + shift), (0, 1)):
        return None
    alpha, beta = slope * scale, offset * scale + shift
    return Activation("hard_swish" if formula.times_x else "hard_sigmoid", alpha, beta)
