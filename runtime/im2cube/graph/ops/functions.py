"""Element-wise operators that become formulas: functions, Max, Min, Mean, Pow and PRelu."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp, Role, host_only
from im2cube.graph.axes import no_axes
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.formula import import_formula
from im2cube.graph.ops.logic import at_most, less
from im2cube.graph.rounding import EXACT, SUMS, Bound, ErrorBound, NodeRun, product_error
from im2cube.graph.terms import Activate, Number, Term, apply, constant, magnified
from im2cube.model import NodeContext
from im2cube.model.indexing import broadcast_shape

_MAX_POWER = 64  # a whole exponent becomes multiplications, which keep the sign of the base


def _importer(build: Callable[..., Term], **defaults: float) -> Callable[[NodeContext], Imported]:
    """The importer that calls `build` with the first input, and the attributes named here."""

    def read(context: NodeContext) -> Imported:
        given = {name: float(context.attribute(name, value)) for name, value in defaults.items()}
        return import_formula(context, partial(build, **given), context.shape(), 1)

    return read


def fold_inputs(context: NodeContext, kind: str) -> Imported:
    return import_formula(
        context, lambda *inputs: reduce(partial(apply, kind), inputs), broadcast_shape(context)
    )


def _limit(context: NodeContext) -> Imported:
    """Imports a Max or a Min. With a number it is a clip, as some exporters spell ReLU6."""
    shape, kind = broadcast_shape(context), context.node.op_type.lower()
    for data, other in ((0, 1), (1, 0)) if len(context.node.inputs) == 2 else ():
        is_number = context.is_constant(other) and context.value(other).size == 1
        if is_number and context.shape(data) == shape:
            limit = float(context.value(other).item())
            limits = (limit, math.inf) if kind == "max" else (-math.inf, limit)
            return Imported(Activation("clip", *limits), [shape], (data,))
    return fold_inputs(context, kind)


def _whole_power(x: Term, power: int) -> Term:
    if power < 0:
        return _whole_power(1 / x, -power)
    if power == 1:
        return x
    half = _whole_power(x, power // 2)
    return half * half * x if power % 2 else half * half


def _pow(context: NodeContext) -> Imported:
    """Imports a Pow, as a root, as multiplications, or as exp(y·log x).

    The last serves where x is positive, or y is a fraction and so a negative x gives NaN.
    """
    try:
        shape = np.broadcast_shapes(context.shape(0), context.shape(1))
    except ValueError:
        given = f"{list(context.shape(0))} and {list(context.shape(1))}"
        raise ModelError(f"the shapes {given} do not broadcast") from None
    if context.is_constant(1):
        powers = context.value(1).astype(np.float64)
        power = float(powers.item()) if powers.size == 1 else math.nan
        if power in (0.5, -0.5):
            root = partial(apply, "sqrt")
            return import_formula(context, root if power > 0 else lambda x: 1 / root(x), shape, 1)
        if power.is_integer() and 0 < abs(power) <= _MAX_POWER:
            return import_formula(context, partial(_whole_power, power=int(power)), shape, 1)
        if (powers % 1 > 0).all():
            return import_formula(context, lambda x, y: apply("exp", apply("log", x) * y), shape)
    elif context.is_constant(0) and context.tensors[context.node.inputs[1]].dtype == context.dtype:
        logs = np.log(context.value(0).astype(np.float64))
        if np.isfinite(logs).all():
            return import_formula(context, lambda _, y: apply("exp", y * constant(logs)), shape)
    return Imported.on_host("an exponent that is computed, or may be a whole number", [shape])


def _error(run: NodeRun) -> Bound:
    return 8 * SUMS.unit * np.abs(run.result)


def _steep_error(run: NodeRun) -> Bound:
    """The error of a function that is undefined at or below 0, where an inexact input may be 0."""
    value, error = run.data.value, run.data.error
    at_zero = run.evaluate(run.node, [np.zeros_like(value), *(x.value for x in run.operands[1:])])
    jump = np.nan_to_num(np.abs(at_zero[0] - run.result), posinf=np.inf)
    return np.asarray(_error(run) + np.where(np.abs(value) <= error, jump, 0))


def _pow_error(run: NodeRun) -> Bound:
    """The error of a Pow, in which each factor of a whole power is rounded.

    So is y·log x, whose error exp makes relative.
    """
    size = np.abs(run.result)
    logs = np.nan_to_num(np.abs(np.log(np.maximum(size, SUMS.tiny))), posinf=0)
    steps = 2 * np.abs(run.operands[1].value) + 6 * logs
    return np.asarray(product_error(run) + _steep_error(run) + steps * SUMS.unit * size)


_STEEP = ErrorBound(_steep_error)


def _prelu(context: NodeContext) -> Imported:
    """Imports a PRelu, with slopes of any shape. With one slope, it is a leaky ReLU."""
    shape = context.shape()
    if broadcast_shape(context) != shape:
        raise ModelError(f"the slope {list(context.shape(1))} does not broadcast to {list(shape)}")
    if context.is_constant(1) and context.value(1).size == 1:
        return Imported(Activation("leaky_relu", float(context.value(1).item())), [shape])
    return import_formula(
        context, lambda x, slope: apply("min", x, 0) * slope + apply("max", x, 0), shape, 2
    )


def _mean(context: NodeContext) -> Imported:
    def build(*inputs: Term) -> Term:
        return reduce(Term.__add__, inputs) / len(inputs)

    return import_formula(context, build, broadcast_shape(context))


def _mean_error(run: NodeRun) -> Bound:
    return sum((run.working.unit + SUMS.unit) * np.abs(each.value) for each in run.operands)


def _selu(x: Term, alpha: float, gamma: float) -> Term:
    return Activate("elu", alpha, 0.0, operands=(x,)) * gamma


def _celu(x: Term, alpha: float) -> Term:
    return apply("max", x, 0) + (apply("exp", apply("min", x, 0) / alpha) - 1) * alpha


def _exponential_error(run: NodeRun) -> Bound:
    """The error of a Selu or a Celu, in which exp(x) − 1 is good to a few roundings of 1."""
    scale = math.prod(abs(run.node.attributes.get(name, 2.0)) for name in ("alpha", "gamma"))
    size = np.abs(run.result)
    return np.asarray(8 * SUMS.unit * (scale + size * (1 + np.log1p(size))))


def _sign(x: Term) -> Term:
    return apply("min", apply("max", magnified(x), -1), 1)


def _thresholded(x: Term, alpha: float) -> Term:
    return apply("and", x, less(alpha, x))


def _shrink(x: Term, bias: float, lambd: float) -> Term:
    is_small = at_most(apply("abs", x), Number(lambd))
    return apply("and", x - _sign(x) * bias, apply("not", is_small))


def _jumping(op_type: str, build: Callable[..., Term], **defaults: float) -> OnnxOp:
    """Declares a function that jumps at some values."""
    return OnnxOp(op_type, no_axes, EXACT, _importer(build, **defaults), role=Role.JUMPS)


_EXPONENTIAL = ErrorBound(_exponential_error)
# Its slope is at most 1, and it is good to a few roundings of a whole turn.
_WAVE = ErrorBound(lambda run: run.data.error + 32 * SUMS.unit, covers_inputs=True)

ONNX_OPS = (
    OnnxOp("Abs", no_axes, EXACT, _importer(partial(apply, "abs"))),
    OnnxOp("Exp", no_axes, ErrorBound(_error), _importer(partial(apply, "exp")), role=Role.GROWS),
    OnnxOp("Log", no_axes, _STEEP, _importer(partial(apply, "log"))),
    OnnxOp("Max", no_axes, EXACT, _limit),
    OnnxOp("Min", no_axes, EXACT, _limit),
    OnnxOp("Neg", no_axes, EXACT, _importer(lambda x: -x)),
    OnnxOp("Pow", no_axes, ErrorBound(_pow_error), _pow, role=Role.GROWS),
    OnnxOp("PRelu", no_axes, ErrorBound(product_error), _prelu, is_parametric=True),
    OnnxOp("Reciprocal", no_axes, _STEEP, _importer(lambda x: 1 / x)),
    OnnxOp("Sqrt", no_axes, _STEEP, _importer(partial(apply, "sqrt"))),
    OnnxOp("Celu", no_axes, _EXPONENTIAL, _importer(_celu, alpha=1.0)),
    OnnxOp("Cos", no_axes, _WAVE, _importer(partial(apply, "cos")), role=Role.BOUNDS),
    OnnxOp("Mean", no_axes, ErrorBound(_mean_error), _mean),
    OnnxOp("Selu", no_axes, _EXPONENTIAL, _importer(_selu, alpha=1.67326319, gamma=1.05070102)),
    OnnxOp("Sin", no_axes, _WAVE, _importer(partial(apply, "sin")), role=Role.BOUNDS),
    OnnxOp(
        "Softsign",
        no_axes,
        ErrorBound(_error),
        _importer(lambda x: x / (apply("abs", x) + 1)),
        role=Role.BOUNDS,
    ),
    _jumping("Ceil", lambda x: -apply("floor", -x)),
    _jumping("Floor", partial(apply, "floor")),
    _jumping("Round", partial(apply, "rint")),
    _jumping("Shrink", _shrink, bias=0.0, lambd=0.5),
    _jumping("Sign", _sign),
    _jumping("ThresholdedRelu", _thresholded, alpha=1.0),
    *host_only("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan", no_axes),
)
