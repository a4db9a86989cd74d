"""A global average with the small products after it, for a device that runs them as one step."""

from dataclasses import dataclass

from im2cube.graph.ops.block import Block


@dataclass(frozen=True)
class Squeeze(Block):
    """The step's `parts` are the average, then either a classifier or the rest of a
    squeeze-and-excite: two products, and a Mul of the average's input. Reshapes may lie between.
    """
