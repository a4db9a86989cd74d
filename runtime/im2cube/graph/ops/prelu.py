from dataclasses import dataclass

from im2cube.common.arrays import Array
from im2cube.graph.steps import Operator


@dataclass(frozen=True, eq=False)
class PRelu(Operator):
    slope: Array  # [C]

    is_batchwise = True
