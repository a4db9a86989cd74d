"""Element-wise functions of one tensor that a conv can apply to its result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from im2cube.graph import Graph, Imported, OnnxOp, Operator, Role, Step
from im2cube.graph.axes import no_axes
from im2cube.graph.ranges import UNBOUNDED, Range
from im2cube.graph.rounding import EXACT, SUMS, ErrorBound, product_error
from im2cube.model import NodeContext

_FP16_LARGEST = float(np.finfo(np.float16).max)
# The kinds that stay between -1 and 1, and those that grow with x, by what they make of -Inf.
_LEVELS_OFF = ("erf", "hard_sigmoid", "sigmoid", "tanh")
_KEEPS_BOTH_SIGNS = ("gelu", "gelu_tanh", "hard_swish", "leaky_relu", "mish", "silu")
_KEEPS_POSITIVE = ("elu", "softplus")


@dataclass(frozen=True)
class Activation(Operator):
    """An element-wise function: a step of its own, or the end of another.

    clip is min(max(x, alpha), beta), and either bound may be infinite. leaky_relu's slope and
    elu's scale are alpha. hard_sigmoid is clip(alpha·x + beta, 0, 1), and hard_swish is x times
    that.
    """

    kind: str  # such as "hard_swish": a device runs the kinds that its kernels define
    alpha: float = 0.0
    beta: float = 0.0

    is_batchwise = True
    is_channelwise = True

    @property
    def title(self) -> str:
        """The kind as reports show it, such as "HardSwish"."""
        return self.kind.title().replace("_", "")

    def saturates(self, index: int) -> bool:
        return self.image(Range(-SUMS.largest, SUMS.largest)).peak < _FP16_LARGEST

    def image(self, given: Range) -> Range:
        """The range of its results.

        Where a curve only tends to 0, this still covers the input, since -Inf gives NaN there.
        """
        if not given.is_finite:
            return given
        if limits := limits_of(self):
            return given.clipped(*limits)
        if self.kind in _LEVELS_OFF:
            return Range(-1.0, 1.0)
        if self.kind not in _KEEPS_BOTH_SIGNS + _KEEPS_POSITIVE:
            return UNBOUNDED
        slope = max(abs(self.alpha), 1.0)
        most = max(given.high, -given.low * slope * (self.alpha < 0), 0.0)
        return Range(min(given.low * slope, -1.0), most + 1)

    def keeps_infinity(self, sign: int) -> bool:
        """Whether it makes an Inf or a NaN of an Inf with this sign. Each one keeps a NaN."""
        if limits := limits_of(self):
            return math.isinf(limits[sign > 0])
        return self.kind in _KEEPS_BOTH_SIGNS or (sign > 0 and self.kind in _KEEPS_POSITIVE)

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return self.image(inputs[0])

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        return survives(self, given)


def survives(activation: Activation | None, given: Range = UNBOUNDED) -> bool:
    """Whether any Inf in a tensor of this range is still an Inf or a NaN after the activation."""
    signs = (1,) if given.is_rectified else (1, -1)
    return activation is None or all(map(activation.keeps_infinity, signs))


def limits_of(activation: Activation | None) -> tuple[float, float] | None:
    """The bounds that an activation clips to, or None if it does more than clip."""
    match activation:
        case None:
            return -math.inf, math.inf
        case Activation("relu"):
            return 0.0, math.inf
        case Activation("clip", low, high):
            return low, high
    return None


class WithEpilogue(Operator):
    """An operator that can apply an activation to its result before it stores it."""

    activation: Activation | None

    def activated(self, given: Range) -> Range:
        """The range after the activation."""
        return self.activation.image(given) if self.activation else given

    def with_activation(self, activation: Activation) -> Self:
        return replace(self, activation=activation)  # type: ignore[type-var]


def _clip(context: NodeContext) -> Activation:
    (low,), (high,) = (
        context.setting("min", 1) or [-math.inf],
        context.setting("max", 2) or [math.inf],
    )
    return Activation("clip", float(min(low, high)), float(high))


def _importer(
    read: Callable[[NodeContext], Activation | None],
) -> Callable[[NodeContext], Imported]:
    return lambda context: Imported(read(context), [context.shape()])


def _gelu(context: NodeContext) -> Activation:
    return Activation("gelu_tanh" if context.attribute("approximate", "none") == "tanh" else "gelu")


def _hard_sigmoid(context: NodeContext) -> Activation:
    alpha, beta = context.attribute("alpha", 0.2), context.attribute("beta", 0.5)
    return Activation("hard_sigmoid", float(alpha), float(beta))


def _leaky_relu(context: NodeContext) -> Activation:
    return Activation("leaky_relu", float(context.attribute("alpha", 0.01)))


def _swish(context: NodeContext) -> Activation | None:
    return Activation("silu") if context.attribute("alpha", 1.0) == 1 else None


def _elu(context: NodeContext) -> Activation:
    return Activation("elu", float(context.attribute("alpha", 1.0)))


# A curve between −1 and 1 is good to a few roundings of 1, rather than of its own value.
_CURVE = ErrorBound(lambda run: 4 * run.working.unit)
_TIMES_CURVE = ErrorBound(lambda run: 4 * run.working.unit * np.abs(run.data.value))
_ELU = ErrorBound(lambda run: 4 * SUMS.unit * abs(run.node.attributes.get("alpha", 1.0)))
# Where exp(x) is too small for fp32, |x| is still below 128.
_RELATIVE = ErrorBound(lambda run: 16 * SUMS.unit * np.abs(run.result) + 128 * SUMS.tiny)


ONNX_OPS = (
    OnnxOp("Clip", no_axes, EXACT, _importer(_clip), is_parametric=True),
    OnnxOp("Elu", no_axes, _ELU, _importer(_elu)),
    OnnxOp("Erf", no_axes, _CURVE, _importer(lambda _: Activation("erf")), role=Role.BOUNDS),
    OnnxOp("Gelu", no_axes, _TIMES_CURVE, _importer(_gelu)),
    OnnxOp("HardSigmoid", no_axes, _CURVE, _importer(_hard_sigmoid), role=Role.BOUNDS),
    OnnxOp(
        "HardSwish",
        no_axes,
        _TIMES_CURVE,
        _importer(lambda _: Activation("hard_swish", 1 / 6, 0.5)),
    ),
    OnnxOp("LeakyRelu", no_axes, ErrorBound(product_error), _importer(_leaky_relu)),
    OnnxOp("Mish", no_axes, _RELATIVE, _importer(lambda _: Activation("mish"))),
    OnnxOp("Relu", no_axes, EXACT, _importer(lambda _: Activation("relu"))),
    OnnxOp(
        "Sigmoid", no_axes, _CURVE, _importer(lambda _: Activation("sigmoid")), role=Role.BOUNDS
    ),
    OnnxOp("Softplus", no_axes, _RELATIVE, _importer(lambda _: Activation("softplus"))),
    OnnxOp("Swish", no_axes, _TIMES_CURVE, _importer(_swish)),
    OnnxOp("Tanh", no_axes, _CURVE, _importer(lambda _: Activation("tanh")), role=Role.BOUNDS),
)
