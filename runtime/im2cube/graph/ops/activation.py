"""Element-wise functions of one tensor that a conv can apply to its result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from im2cube.graph import Imported, OnnxOp, Operator, Role, host_only
from im2cube.graph.axes import no_axes
from im2cube.graph.rounding import EXACT, SUMS, ErrorBound, product_error
from im2cube.model import NodeContext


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
    OnnxOp("Clip", no_axes, EXACT, _importer(_clip), is_parametric=True, role=Role.LIMITS),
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
    *host_only("Celu Selu Shrink Softsign ThresholdedRelu", no_axes),
)
