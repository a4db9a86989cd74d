"""An inverted residual block, for a device that keeps the tensors inside it close at hand."""

from dataclasses import dataclass

from im2cube.graph import Graph, Operator, Step


@dataclass(frozen=True)
class Block(Operator):
    """A conv that expands, a depthwise conv, and a conv that projects: the step's `parts`.

    Either neighbour of the depthwise conv may be missing. Nothing else reads what lies between.
    """

    is_batchwise = True

    def macs(self, step: Step, graph: Graph) -> int:
        return sum(map(graph.macs, step.parts))

    def weight_bytes(self, step: Step) -> int:
        return sum(part.op.weight_bytes(part) for part in step.parts)
