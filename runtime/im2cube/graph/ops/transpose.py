from dataclasses import dataclass
from typing import Self

from im2cube.graph.steps import Graph, Operator, Step


@dataclass(frozen=True)
class Transpose(Operator):
    perm: tuple[int, ...]

    moves_data = True

    def with_batch(self, step: Step, graph: Graph, size: int) -> Self | None:
        return self if self.perm[0] == 0 else None
