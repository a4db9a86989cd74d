"""The ONNX nodes behind a graph's steps, and sweeps that follow values along them."""

from collections.abc import Callable, Iterable, Iterator

from im2cube.common.arrays import Array, is_float
from im2cube.graph import Graph, Role
from im2cube.graph.registry import onnx_op
from im2cube.model import Node


class NodeFlow:
    """A graph's nodes in running order, which are the same however its steps were fused.

    Each sweep visits every node once.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.step_of = {name: step for step in graph.steps for name in step.nodes}
        running = (node for node in graph.nodes if node.name in self.step_of)
        self.nodes = [each for node in running for each in graph.decomposed.get(node.name, (node,))]

    def is_float(self, name: str) -> bool:
        return name in self.graph.tensors and is_float(self.graph.tensors[name].dtype)

    def activations(self, node: Node) -> list[str]:
        """The float tensors that a node reads, other than constants."""
        return [n for n in node.reads if n not in self.graph.constants and self.is_float(n)]

    def constants(self, node: Node) -> list[Array]:
        """The float constants that a node reads."""
        known = self.graph.constants
        return [known[name] for name in node.reads if name in known and self.is_float(name)]

    def onwards(self, seeds: Iterable[Node]) -> Iterator[Node]:
        """The seeds, and what computes with their results, short of the next node with weights.

        A node that bounds its result is the last of its path.
        """
        starts, carried = set(seeds), set[str]()
        for node in self.nodes:
            if node in starts or not (has_weights(node) or carried.isdisjoint(node.reads)):
                yield node
                if role(node) is not Role.BOUNDS:
                    carried.update(filter(self.is_float, node.writes))

    def sources(self, names: Iterable[str], through: Callable[[Node], bool]) -> set[str]:
        """The named tensors, and those that they are computed from by nodes that pass `through`."""
        found = set(names)
        for node in reversed(self.nodes):
            if not found.isdisjoint(node.writes) and through(node):
                found.update(self.activations(node))
        return found

    def writers(self, names: set[str]) -> list[Node]:
        return [node for node in self.nodes if not names.isdisjoint(node.writes)]


def role(node: Node) -> Role:
    return op.role if (op := onnx_op(node)) else Role.OTHER


def has_weights(node: Node) -> bool:
    """Whether a node sums products, as a conv does."""
    return (op := onnx_op(node)) is not None and op.error_bound.terms is not None
