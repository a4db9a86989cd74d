"""Comparisons, logic and Where, as formulas.

Inside a formula a bool is a mask, with every bit set or none. Where selects bits with it, so that
not even a NaN comes through from the other side.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from im2cube.common.arrays import BOOL, PRECISION_NAMES, Array, as_float32
from im2cube.graph import Imported, OnnxOp, Role
from im2cube.graph.axes import no_axes
from im2cube.graph.ops.formula import import_formula
from im2cube.graph.rounding import Bound, ErrorBound, NodeRun
from im2cube.graph.terms import Constant, Term, apply, mask
from im2cube.model import NodeContext, Unhandled
from im2cube.model.indexing import broadcast_shape


def less(left: Term | float, right: Term | float) -> Term:
    return apply("less", left, right)


def differs(left: Term, right: Term | float) -> Term:
    """The mask of left != right, which is true if either is NaN."""
    return apply("not", apply("equal", left, right))


def at_most(left: Term, right: Term) -> Term:
    return apply("or", less(left, right), apply("equal", left, right))


def _xor(left: Term, right: Term) -> Term:
    return apply("and", apply("or", left, right), apply("not", apply("and", left, right)))


def _importer(build: Callable[..., Term]) -> Callable[[NodeContext], Imported]:
    def read(context: NodeContext) -> Imported:
        shape = broadcast_shape(context) if context.has(1) else context.shape()
        return replace(import_formula(context, build, shape), dtype=BOOL, reads_bools=True)

    return read


def _equal(context: NodeContext) -> Imported:
    if context.dtype == BOOL:  # a mask that is set is a NaN, which equals nothing
        return _importer(lambda a, b: apply("not", _xor(a, b)))(context)
    return _importer(partial(apply, "equal"))(context)


def _is_inf(context: NodeContext) -> Imported:
    signs = {"detect_negative": -math.inf, "detect_positive": math.inf}
    wanted = [value for name, value in signs.items() if context.attribute(name, 1)]

    def build(x: Term) -> Term:
        matches = [apply("equal", x, value) for value in wanted] or [less(x, x)]
        return reduce(partial(apply, "or"), matches)

    return _importer(build)(context)


def _where(context: NodeContext) -> Imported:
    dtype = context.tensors[context.node.inputs[1]].dtype
    if dtype not in (BOOL, *PRECISION_NAMES):
        raise Unhandled("strings" if dtype.hasobject else str(dtype))
    shape = np.broadcast_shapes(*map(context.shape, range(3)))

    def side(index: int, condition: Term, term: Term) -> Term:
        if not context.is_constant(0):
            return apply("and", term, condition if index == 1 else apply("not", condition))
        taken = context.value(0) if index == 1 else ~context.value(0)
        if not context.is_constant(index):
            return apply("and", term, mask(taken))
        if dtype == BOOL:
            return mask(taken & context.value(index))
        return Constant(as_float32(np.where(taken, context.value(index), 0)))

    def build(condition: Term, first: Term, second: Term) -> Term:
        return apply("or", side(1, condition, first), side(2, condition, second))

    return replace(import_formula(context, build, shape), dtype=dtype, reads_bools=True)


def may_cross(gap: Array, error: Bound) -> Array:
    """1 where an error may carry a gap to 0 or past it, and so change a bool, and otherwise 0."""
    return np.asarray((np.abs(gap) <= error) & (np.asarray(error) > 0), np.float64)


def _comparison_error(run: NodeRun) -> Bound:
    left, right = run.operands
    if left.value.dtype.kind != "f":
        return _logic_error(run)
    return may_cross(left.value - right.value, left.error + right.error)


def _logic_error(run: NodeRun) -> Bound:
    return reduce(np.maximum, (operand.error for operand in run.operands))


def _where_error(run: NodeRun) -> Bound:
    """The error of a Where. If the condition is in doubt, the result may be from either side."""
    condition, first, second = run.operands
    either = np.abs(first.value * 1.0 - second.value) + first.error + second.error
    chosen = np.where(condition.value, first.error, second.error)
    return np.where(np.asarray(condition.error) > 0, np.nan_to_num(either, nan=np.inf), chosen)


_COMPARISON = ErrorBound(_comparison_error, covers_inputs=True)
_LOGIC = ErrorBound(_logic_error, covers_inputs=True)
# Rounding leaves a number a number, unless an earlier node has no bound at all.
_CLASSIFIES = ErrorBound(lambda run: np.isinf(run.data.error) * 1.0, covers_inputs=True)


def _comparison(op_type: str, build: Callable[[Term, Term], Term]) -> OnnxOp:
    return OnnxOp(op_type, no_axes, _COMPARISON, _importer(build))


ONNX_OPS = (
    OnnxOp("Equal", no_axes, _COMPARISON, _equal),
    _comparison("Greater", lambda a, b: less(b, a)),
    _comparison("GreaterOrEqual", lambda a, b: at_most(b, a)),
    _comparison("Less", less),
    _comparison("LessOrEqual", at_most),
    OnnxOp("IsInf", no_axes, _CLASSIFIES, _is_inf, role=Role.CLASSIFIES),
    OnnxOp("IsNaN", no_axes, _CLASSIFIES, _importer(lambda x: differs(x, x)), role=Role.CLASSIFIES),
    OnnxOp("And", no_axes, _LOGIC, _importer(lambda a, b: apply("and", a, b))),
    OnnxOp("Not", no_axes, _LOGIC, _importer(lambda a: apply("not", a))),
    OnnxOp("Or", no_axes, _LOGIC, _importer(lambda a, b: apply("or", a, b))),
    OnnxOp("Xor", no_axes, _LOGIC, _importer(_xor)),
    OnnxOp("Where", no_axes, ErrorBound(_where_error, covers_inputs=True), _where),
)
