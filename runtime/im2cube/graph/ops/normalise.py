"""Layer, RMS, instance, group, Lp and local response normalisation.

Variances are sums of squared deviations.
"""

import math
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp, Role
from im2cube.graph.axes import all_axes, attribute_axis, data_axes, image_axes
from im2cube.graph.ops.formula import import_formula
from im2cube.graph.rounding import SUMS, Bound, Bounded, ErrorBound, NodeRun, peak, sum_depth
from im2cube.graph.terms import Axes, Term, apply, constant
from im2cube.model import Emit, Node, NodeContext, Unhandled

_EPSILON = 1e-5


def _centre(context: NodeContext, over: Axes, x: Term) -> tuple[Term, Term]:
    """The deviations from the mean, and the reciprocal of the standard deviation.

    An RMSNormalization takes the mean to be 0.
    """
    centred = x if context.node.op_type == "RMSNormalization" else x - over.mean(x)
    variance = over.mean(centred * centred)
    return centred, 1 / apply("sqrt", variance + context.attribute("epsilon", _EPSILON))


def _layer(context: NodeContext) -> Imported:
    if context.has_extra_outputs:
        raise Unhandled("the mean or the deviation as an output")
    shape = context.shape()
    for index in filter(context.has, (1, 2)):
        if np.broadcast_shapes(context.shape(index), shape) != shape:
            raise ModelError(f"{list(context.shape(index))} does not broadcast to {list(shape)}")
    over = Axes(shape, range(context.axis(context.attribute("axis", -1)), len(shape)))

    def build(x: Term, scale: Term, bias: Term | None) -> Term:
        centred, inverse = _centre(context, over, x)
        return centred * inverse * scale + bias if bias else centred * inverse * scale

    return import_formula(context, build, shape, 3)


def _for_each_channel(context: NodeContext) -> list[Array]:
    """The scale and the bias, shaped to broadcast."""
    shape = context.shape()
    for index in (1, 2):
        if len(shape) < 2 or context.shape(index) != shape[1:2]:
            raise ModelError(
                f"{context.node.inputs[index]!r} must have a value for each channel of "
                f"{list(shape)}; got the shape {list(context.shape(index))}"
            )
    return [context.value(index).reshape(-1, *[1] * (len(shape) - 2)) for index in (1, 2)]


def _instance(context: NodeContext) -> Imported:
    shape, (scale, bias) = context.shape(), map(constant, _for_each_channel(context))

    def build(x: Term) -> Term:
        centred, inverse = _centre(context, Axes(shape, range(2, len(shape))), x)
        return centred * (inverse * scale) + bias

    return import_formula(context, build, shape, 1)


def _group(context: NodeContext, emit: Emit) -> None:
    shape, groups = context.shape(), context.attribute("num_groups")
    scale, bias = _for_each_channel(context)
    if groups < 1 or shape[1] % groups:
        raise ModelError(f"num_groups must divide the {shape[1]} channels; got {groups}")
    ones, epsilon = np.ones(groups, context.dtype), context.attribute("epsilon", _EPSILON)
    grouped = emit("Reshape", context.node.inputs[0], (shape[0], groups, -1))
    normal = emit("InstanceNormalization", grouped, ones, ones - ones, epsilon=epsilon)
    emit("Add", emit("Mul", emit("Reshape", normal, shape), scale), bias)


def _lp(context: NodeContext) -> Imported:
    """Imports an LpNormalization. A vector of zeros stays zeros."""
    over = Axes(context.shape(), [context.axis(context.attribute("axis", -1))])
    if (p := context.attribute("p", 2)) not in (1, 2):
        raise ModelError(f"p must be 1 or 2; got {p}")

    def build(x: Term) -> Term:
        total = apply("max", over.sum(x * x if p == 2 else apply("abs", x)), SUMS.tiny)
        return x * (1 / (apply("sqrt", total) if p == 2 else total))

    return import_formula(context, build, context.shape(), 1)


def _standard_error(run: NodeRun, groups: int) -> tuple[Array, Array]:
    """The data's standard scores, and their bounds, when it is normalised in equal runs.

    A standard deviation is a norm, so it is off by no more than that norm of the errors.
    """
    shape, epsilon = run.data.value.shape, run.node.attributes.get("epsilon", _EPSILON)
    x, given = (np.broadcast_to(a, shape).reshape(groups, -1) for a in _parts(run.data))
    summing = (sum_depth(x.shape[1]) + 4) * SUMS.unit

    def mean(values: Array) -> Array:
        return np.asarray(values.mean(1, keepdims=True))

    centred, errors = x, given
    if run.node.op_type != "RMSNormalization":
        centred = x - mean(x)
        errors = given + mean(given + summing * np.abs(x)) + SUMS.unit * np.abs(centred)
    deviation = np.sqrt(mean(centred**2) + epsilon)
    slack = np.sqrt(mean(errors**2) + SUMS.tiny) + summing * deviation
    least = np.maximum(deviation - slack, math.sqrt(max(epsilon, 0)) * (1 - summing))
    scores = np.abs(centred) / deviation
    return scores.reshape(shape), ((errors + scores * slack) / least).reshape(shape)


def _parts(operand: Bounded) -> tuple[Array, Array]:
    return operand.value, np.asarray(operand.error)


def _error(run: NodeRun) -> Bound:
    shape, node = run.data.value.shape, run.node
    if run.result.shape != shape:  # the mean or the inverse deviation, which the host computes
        return 16 * run.working.unit * (np.abs(run.result) + peak(run.data.value))
    scale, bias = (*run.operands[1:], Bounded(np.zeros(1)))[:2]
    if node.op_type in ("LayerNormalization", "RMSNormalization"):
        groups = math.prod(shape[: node.attributes.get("axis", -1)])
    else:
        groups = shape[0] * node.attributes.get("num_groups", shape[1])
        along = (-1, *[1] * (len(shape) - 2))
        scale, bias = (replace(each, value=each.value.reshape(along)) for each in (scale, bias))
    scores, errors = _standard_error(run, groups)
    # The steps of a group normalisation store their results, and the others' do not.
    stored = run.working if node.op_type == "GroupNormalization" else SUMS
    errors = errors + 4 * stored.rounding(scores)
    scaled = errors * np.abs(scale.value) + (scores + errors) * scale.error + stored.tiny
    return np.asarray(scaled + bias.error + SUMS.unit * np.abs(bias.value))


def _lp_error(run: NodeRun) -> Bound:
    x, given = np.broadcast_arrays(*_parts(run.data))
    p, axis = run.node.attributes.get("p", 2), run.node.attributes.get("axis", -1)
    norm, slack = (np.linalg.norm(each, p, axis, keepdims=True) for each in (x, given))
    slack += (sum_depth(x.shape[axis]) + 8) * SUMS.unit * norm
    slack += (x.shape[axis] * SUMS.tiny) ** (1 / p)
    errors = (given + np.abs(run.result) * slack) / np.maximum(norm - slack, SUMS.tiny)
    return np.asarray(np.minimum(errors, 2))


_LAYER_AXES = data_axes(lambda context: all_axes(context, 0)[context.attribute("axis", -1) :])
_STANDARD = ErrorBound(_error, covers_inputs=True)


def _lrn_settings(node: Node) -> tuple[float, float, float]:
    given = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0} | dict(node.attributes)
    return given["alpha"], given["beta"], given["bias"]


def _lrn(context: NodeContext, emit: Emit) -> None:
    """Emits an LRN, x / (bias + alpha · mean(x²))^beta, with the mean over nearby channels.

    Each window becomes an axis. Its norm is scaled before it is squared, to stay within fp16.
    """
    x, shape, size = context.node.inputs[0], context.shape(), context.attribute("size")
    if size < 1 or len(shape) < 2:
        raise ModelError(f"size must be positive, and the rank 2 or more; got {size}, {len(shape)}")
    (batch, channels), (alpha, beta, bias) = shape[:2], _lrn_settings(context.node)
    if alpha < 0:
        raise Unhandled("a negative alpha")
    padded = emit("Pad", x, ((size - 1) // 2, size // 2), np.zeros((), context.dtype), (1,))
    taps = emit("Gather", padded, np.add.outer(range(size), range(channels)).ravel(), axis=1)
    norm = emit("ReduceL2", emit("Reshape", taps, (batch, size, -1)), (1,))
    scaled = emit("Mul", norm, math.sqrt(alpha / size))
    base = emit("Add", emit("Mul", scaled, scaled), float(bias))
    factor = emit("Pow", base, np.float32(-beta))
    emit("Reshape", emit("Mul", emit("Reshape", x, (batch, 1, -1)), factor), shape)


def _lrn_error(run: NodeRun) -> Bound:
    """The error of an LRN.

    The base's root is a norm, so the inputs' errors move it by no more than their own norm.
    """
    x, given = np.broadcast_arrays(run.data.value, run.data.error)
    size, (alpha, beta, bias) = run.node.attributes["size"], _lrn_settings(run.node)
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares, errors = (
        np.lib.stride_tricks.sliding_window_view(np.pad(each**2, widths), size, 1).mean(-1)
        for each in (x, given + run.working.tiny)
    )
    base = np.abs(bias + alpha * squares)
    moved = 2 * np.sqrt(abs(alpha) * errors / base) + 4 * run.working.tiny / base
    rounded = 8 * run.working.unit + (size + 8 + 6 * np.abs(np.log(base))) * SUMS.unit
    share = np.maximum(1 - moved - rounded, SUMS.unit) ** -abs(beta) - 1 + 2 * run.working.unit
    inherited = given * base**-beta * (1 + share) + run.working.tiny * np.abs(x)
    return np.asarray(inherited + share * np.abs(run.result))


ONNX_OPS = (
    OnnxOp(
        "GroupNormalization",
        image_axes,
        _STANDARD,
        decomposition=_group,
        is_parametric=True,
        role=Role.BOUNDS,
    ),
    OnnxOp(
        "InstanceNormalization",
        image_axes,
        _STANDARD,
        _instance,
        is_parametric=True,
        role=Role.BOUNDS,
    ),
    OnnxOp("LayerNormalization", _LAYER_AXES, _STANDARD, _layer, role=Role.BOUNDS),
    OnnxOp(
        "LpNormalization",
        attribute_axis(-1),
        ErrorBound(_lp_error, covers_inputs=True),
        _lp,
        role=Role.BOUNDS,
    ),
    OnnxOp("LRN", image_axes, ErrorBound(_lrn_error, covers_inputs=True), decomposition=_lrn),
    OnnxOp("RMSNormalization", _LAYER_AXES, _STANDARD, _layer, role=Role.BOUNDS),
)
