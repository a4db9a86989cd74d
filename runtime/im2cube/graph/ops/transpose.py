"""Transpose. One that moves only axes of size 1 is a Reshape."""

from dataclasses import dataclass

from typing_extensions import Self

from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import (
    no_axes,
)
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.rounding import EXACT
from im2cube.model import NodeContext, indexing


@dataclass(frozen=True)
class Transpose(Operator):
    perm: tuple[int, ...]

    moves_data = True

    def with_batch(self, step: Step, graph: Graph, size: int) -> Self | None:
        return self if self.perm[0] == 0 else None


def _transpose(context: NodeContext) -> Imported:
    perm = indexing.permutation(context)
    moved = [axis for axis in perm if context.shape()[axis] != 1]
    op = Reshape() if moved == sorted(moved) else Transpose(perm)
    return Imported(op, [tuple(context.shape()[axis] for axis in perm)])


ONNX_OPS = (OnnxOp("Transpose", no_axes, EXACT, _transpose),)
