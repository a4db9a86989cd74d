"""A graph that passes edit in place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from im2cube.graph import Graph, Operator, Step
from im2cube.model import Model, Node, NodeContext

_MOST_NODES = 256  # a step stops growing here, or folding a long chain would take quadratic time


class Rewriter:
    """Every query and edit takes time in proportion to the steps that it touches."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self.tensors = dict(graph.tensors)
        self.constants = graph.constants
        self.requested = set(graph.outputs)
        self._graph = graph
        self._nodes = {node.name: node for node in model.nodes if node.name not in graph.decomposed}
        self._steps: list[Step | None] = [None] * len(graph.steps)
        self._writers: dict[str, int] = {}
        self._readers: defaultdict[str, set[int]] = defaultdict(set)
        for place, step in enumerate(graph.steps):
            self._put(place, step)

    def __iter__(self) -> Iterator[Step]:
        """In running order. Edits ahead of the current step are seen."""
        return (step for step in self._steps if step is not None)

    def finish(self) -> Graph:
        return replace(self._graph, steps=tuple(self), tensors=self.tensors)

    def node(self, step: Step) -> Node | None:
        """The ONNX node of a step that stands for exactly one: neither merged nor decomposed."""
        return self._nodes.get(step.nodes[0]) if len(step.nodes) == 1 else None

    def context(self, step: Step, *op_types: str) -> NodeContext | None:
        """The context of an unmerged step's node, if it is of `op_types` and has known shapes."""
        node = self.node(step)
        if node is None or node.op_type not in op_types:
            return None
        if any(self.tensors[name].dtype.hasobject for name in node.reads):
            return None
        return NodeContext(node, self._graph.tensors, self.constants)

    def readers(self, name: str) -> Iterator[Step]:
        return (step for place in self._readers[name] if (step := self._steps[place]))

    def writer(self, name: str) -> Step | None:
        return self._steps[self._writers[name]] if name in self._writers else None

    def sole_reader(self, name: str) -> Step | None:
        """The only step that reads this tensor. None if there are more, or it is an output."""
        places = self._readers[name]
        if len(places) != 1 or name in self.requested:
            return None
        return self._steps[next(iter(places))]

    def source(self, name: str) -> Step | None:
        """The step that writes this tensor, if it can be merged into the tensor's only reader."""
        reader = self.sole_reader(name)
        if reader is None or reader.inputs.count(name) > 1 or name not in self._writers:
            return None
        writer = self._steps[self._writers[name]]
        mergeable = writer and len(writer.outputs) == 1 and len(writer.nodes) < _MOST_NODES
        return writer if mergeable else None

    def sources(self, step: Step) -> list[Step]:
        """The steps that write all of a step's inputs, if nothing else reads what they write."""
        places = dict.fromkeys(self._writers.get(name) for name in step.inputs)
        writers = [each for at in places if at is not None and (each := self._steps[at])]
        is_private = all(self.sole_reader(n) is step for each in writers for n in each.outputs)
        is_small = sum(len(each.nodes) for each in writers) < _MOST_NODES
        return writers if len(writers) == len(places) and is_private and is_small else []

    def merge(
        self,
        steps: Sequence[Step],
        op: Operator,
        inputs: Sequence[str],
        parts: tuple[Step, ...] = (),
        outputs: tuple[str, ...] = (),
    ) -> Step:
        """Replace steps with one that writes the outputs of the last, and runs in its place.

        With `outputs` of several of them, it runs in the place of the first, before any reader.
        """
        by_place = {self._writers[step.outputs[0]]: step for step in steps}
        places = sorted(by_place)
        for place, step in by_place.items():
            self._steps[place] = None
            for name in step.inputs:
                self._readers[name].discard(place)
        nodes = tuple(dict.fromkeys(node for place in places for node in by_place[place].nodes))
        merged = Step(op, tuple(inputs), outputs or by_place[places[-1]].outputs, nodes, parts)
        self._put(places[0 if outputs else -1], merged)
        return merged

    def _put(self, place: int, step: Step) -> None:
        self._steps[place] = step
        self._writers.update(dict.fromkeys(step.outputs, place))
        for name in step.inputs:
            self._readers[name].add(place)
