from dataclasses import dataclass

from im2cube.graph.steps import Operator
from im2cube.graph.windows import Window


@dataclass(frozen=True)
class Im2col(Operator):
    """A 3-D input is [N, C, H] with a width of 1, unlike `Tensor.nchw`."""

    window: Window

    moves_data = True
