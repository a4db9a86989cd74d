from dataclasses import dataclass
from typing import Literal

from im2cube.graph.steps import Operator
from im2cube.graph.windows import Pair, Window


@dataclass(frozen=True)
class Pool(Operator):
    """Windows may hang over the padded image (ceil_mode); that part never counts."""

    kind: Literal["max", "average"]
    window: Window
    output_size: Pair
    count_include_pad: bool = False

    is_batchwise = True


@dataclass(frozen=True)
class GlobalAverage(Operator):
    """The mean of each plane. The output may or may not keep the axes of size 1."""

    is_batchwise = True
