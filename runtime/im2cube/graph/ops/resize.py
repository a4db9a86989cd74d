from dataclasses import dataclass

from im2cube.common.arrays import Array
from im2cube.graph.steps import Operator


@dataclass(frozen=True, eq=False)
class Taps:
    """One axis of a Resize: out[i] = x[low[i]]·(1 − weight[i]) + x[high[i]]·weight[i]."""

    low: Array
    high: Array
    weight: Array


@dataclass(frozen=True, eq=False)
class Resize(Operator):
    """Nearest (all weights 0) or linear; also spatial Slice and edge or reflect Pad."""

    rows: Taps
    columns: Taps

    is_batchwise = True
