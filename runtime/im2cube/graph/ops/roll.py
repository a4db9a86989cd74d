from dataclasses import dataclass

from im2cube.graph.steps import Operator


@dataclass(frozen=True)
class Roll(Operator):
    """One shift in [0, size) for each axis of `shape`, which is the input's or a flat view."""

    shape: tuple[int, ...]
    shifts: tuple[int, ...]

    moves_data = True
