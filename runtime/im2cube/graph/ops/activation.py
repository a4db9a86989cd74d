from dataclasses import dataclass, replace
from typing import Self

from im2cube.graph.steps import Operator


@dataclass(frozen=True)
class Activation(Operator):
    """An element-wise function: a step of its own, or the end of another.

    clip is min(max(x, alpha), beta), and either bound may be infinite. leaky_relu's slope is
    alpha. hard_sigmoid is clip(alpha·x + beta, 0, 1), and hard_swish is x times that.
    """

    kind: str  # such as "hard_swish": a device runs the kinds that its kernels define
    alpha: float = 0.0
    beta: float = 0.0

    is_batchwise = True


class WithEpilogue(Operator):
    """An operator that can apply an activation to its result before it stores it."""

    activation: Activation | None

    def with_activation(self, activation: Activation) -> Self:
        return replace(self, activation=activation)  # type: ignore[type-var]
