"""An inverted residual block, for a device that keeps the tensors inside it close at hand."""

from dataclasses import dataclass

from im2cube.graph import Graph, Operator, Step


@dataclass(frozen=True)
class Block(Operator):
    """A conv that expands, a depthwise conv, and a conv that projects: the step's `parts`.

    Either neighbour of the depthwise conv may be missing. Nothing else reads what lies between.
    """

    is_batchwise = True

    @staticmethod
    def join_titles(first: str, *later: str) -> str:
        """A block's title from those of its convs, such as "Conv 1×1, dw 3×3/2, 1×1"."""
        short = (each.removeprefix("Conv ").replace("Depthwise", "dw") for each in later)
        return ", ".join((first, *short))

    def macs(self, step: Step, graph: Graph) -> int:
        return sum(map(graph.macs, step.parts))

    def weight_bytes(self, step: Step) -> int:
        return sum(part.op.weight_bytes(part) for part in step.parts)
