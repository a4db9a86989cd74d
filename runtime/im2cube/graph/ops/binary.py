from dataclasses import dataclass
from typing import Literal, Self

from im2cube.graph.ops.activation import Activation, WithEpilogue
from im2cube.graph.steps import Graph, Step


@dataclass(frozen=True)
class Binary(WithEpilogue):
    """Two inputs, broadcast as NumPy does. One of them may be in `Graph.constants`."""

    kind: Literal["add", "sub", "mul", "div"]
    activation: Activation | None = None

    reads_constants = True

    def with_batch(self, step: Step, graph: Graph, size: int) -> Self | None:
        """Each activation must have the batch as its first axis, and a constant must not."""
        result = graph.tensors[step.outputs[0]].shape
        for name in step.inputs:
            shape = graph.tensors[name].shape
            spans_batch = len(shape) == len(result) and shape[0] == result[0]
            if spans_batch == (name in graph.constants):
                return None
        return self
