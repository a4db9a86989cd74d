from dataclasses import dataclass

from im2cube.graph.steps import Operator


@dataclass(frozen=True)
class Pad(Operator):
    """A constant border: (top, bottom, left, right), none negative."""

    pads: tuple[int, int, int, int]
    value: float = 0.0

    is_batchwise = True
