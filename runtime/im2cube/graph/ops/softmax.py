from dataclasses import dataclass, replace
from typing import Self

from im2cube.common.arrays import FLOAT32, DType
from im2cube.graph.steps import Graph, Operator, Step
from im2cube.graph.tensors import Tensor


@dataclass(frozen=True)
class Softmax(Operator):
    """Over the middle axis of the input seen as [outer, length, inner]."""

    outer: int
    length: int
    inner: int

    def working_type(self, requested: DType, source: Tensor) -> DType:
        return FLOAT32

    def with_batch(self, step: Step, graph: Graph, size: int) -> Self | None:
        rows, rest = divmod(self.outer, graph.tensors[step.inputs[0]].shape[0])
        return None if rest else replace(self, outer=rows * size)
