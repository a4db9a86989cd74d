from dataclasses import dataclass

from im2cube.common.arrays import Array
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Weighted


@dataclass(frozen=True, eq=False)
class MatMul(Weighted):
    """[..., K] to [..., O] with constant weights: Gemm and MatMul."""

    weight: Array  # [O, K]
    bias: Array  # [O]
    activation: Activation | None = None

    channel_axis = -1
