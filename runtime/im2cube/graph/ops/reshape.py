from dataclasses import dataclass

from im2cube.graph.steps import Operator


@dataclass(frozen=True)
class Reshape(Operator):
    """The same elements in the same order and type."""

    moves_data = True
    is_batchwise = True
