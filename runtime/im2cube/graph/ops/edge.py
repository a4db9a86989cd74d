from dataclasses import dataclass

from im2cube.common.arrays import DType
from im2cube.graph.steps import Operator
from im2cube.graph.tensors import Tensor


@dataclass(frozen=True)
class Edge(Operator):
    """The horizontal gradient filter over the last two axes."""

    def working_type(self, requested: DType, source: Tensor) -> DType:
        return source.dtype
