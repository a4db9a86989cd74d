"""The editor with which passes look at a graph's steps and change them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from im2cube.graph import Graph, Operator, Step
from im2cube.model import Node, NodeContext, Unhandled

# Gives a new step its types, or raises `Unhandled` if the device cannot run it.
Accept: TypeAlias = Callable[[Step, Graph], Step]
_MOST_NODES = 256  # a step stops growing here, or folding a long chain would take quadratic time


class Editor:
    """A copy of a graph that is edited in place, with each tensor's writer and readers at hand.

    Every query and edit takes time in proportion to the steps that it touches. With `accept`,
    steps are merged only if the device can run the result.
    """

    def __init__(self, graph: Graph, accept: Accept | None = None) -> None:
        self.tensors = dict(graph.tensors)
        self.constants = graph.constants
        self.requested = set(graph.outputs)
        self._graph = replace(graph, tensors=self.tensors)
        self._accept = accept
        self._nodes = {node.name: node for node in graph.nodes if node.name not in graph.decomposed}
        # Each step lies in a numbered slot. Slots run in the order of their ranks.
        self._steps: dict[int, Step] = {}
        self._ranks: list[tuple[int, ...]] = [(slot,) for slot in range(len(graph.steps))]
        self._writers: dict[str, int] = {}
        self._readers: defaultdict[str, set[int]] = defaultdict(set)
        for slot, step in enumerate(graph.steps):
            self._put(slot, step)
        self.is_edited = False  # until it is, another pass may use it as if it were new

    def __iter__(self) -> Iterator[Step]:
        """The steps in running order. Edits ahead are seen, but not steps inserted meanwhile."""
        return self._visit(self._in_order(self._steps))

    def __reversed__(self) -> Iterator[Step]:
        return self._visit(self._in_order(self._steps)[::-1])

    def finish(self) -> Graph:
        """The graph with all the edits."""
        return replace(self._graph, steps=tuple(self))

    def node(self, step: Step) -> Node | None:
        """The ONNX node of a step that stands for exactly one: neither merged nor decomposed."""
        return self._nodes.get(step.nodes[0]) if len(step.nodes) == 1 else None

    def context(self, step: Step, *op_types: str) -> NodeContext | None:
        """The context of an unmerged step's node, if it is of `op_types` and has known shapes."""
        node = self.node(step)
        if node is None or node.op_type not in op_types:
            return None
        for name in node.reads:
            if self.tensors[name].dtype.hasobject:
                return None
        return NodeContext(node, self.tensors, self.constants)

    def rank(self, name: str) -> tuple[int, ...]:
        """A key that sorts tensors by when they are written, with inputs and constants first."""
        return self._ranks[self._writers[name]] if name in self._writers else ()

    def readers(self, name: str) -> list[Step]:
        return [self._steps[slot] for slot in self._readers[name]]

    def writer(self, name: str) -> Step | None:
        return self._steps[self._writers[name]] if name in self._writers else None

    def is_read(self, name: str) -> bool:
        """Whether a step reads this tensor, or it is an output of the graph."""
        return bool(self._readers[name]) or name in self.requested

    def sole_reader(self, name: str) -> Step | None:
        """The only step that reads this tensor. None if there are more, or it is an output."""
        slots = self._readers[name]
        if len(slots) != 1 or name in self.requested:
            return None
        return self._steps[next(iter(slots))]

    def source(self, name: str) -> Step | None:
        """The step that writes this tensor, if it can be merged into the tensor's only reader."""
        reader, writer = self.sole_reader(name), self.writer(name)
        if reader is None or writer is None or reader.inputs.count(name) > 1:
            return None
        before, after, decomposed = writer.nodes[-1], reader.nodes[0], self._graph.decomposed
        if before in decomposed and after in decomposed and before != after:
            return None  # in a run of such nodes, `validate` would find no tensor of the model's
        return writer if len(writer.outputs) == 1 and len(writer.nodes) < _MOST_NODES else None

    def sources(self, step: Step) -> list[Step]:
        """The steps that write all of a step's inputs, if nothing else reads what they write."""
        slots = dict.fromkeys(self._writers.get(name) for name in step.inputs)
        writers = [self._steps[slot] for slot in slots if slot is not None]
        is_private = all(self.sole_reader(n) is step for each in writers for n in each.outputs)
        is_small = sum(len(each.nodes) for each in writers) < _MOST_NODES
        return writers if len(writers) == len(slots) and is_private and is_small else []

    def run_from(self, step: Step) -> Iterator[Step]:
        """The steps straight after this one, for as long as each alone reads the one before it.

        It does not see inserted steps.
        """
        while self.source(step.outputs[0]):
            slot = self._slot(step) + 1
            if self._readers[step.outputs[0]] != {slot}:
                return
            step = self._steps[slot]
            yield step

    def accepted(self, step: Step) -> Step:
        """A new step as the device takes it. Raises `Unhandled` if the device cannot run it."""
        return self._accept(step, self._graph) if self._accept else step

    def insert(self, step: Step, after: Step) -> None:
        """Adds a step that runs straight after another."""
        slot = len(self._ranks)
        self._ranks.append((*self._ranks[self._slot(after)], -slot))
        self._put(slot, step)

    def remove(self, step: Step) -> None:
        self._clear(self._slot(step))

    def replace(self, old: Sequence[Step], new: Step) -> None:
        """Takes out the old steps, and runs the new one in the place of the first listed."""
        slots = dict.fromkeys(map(self._slot, old))
        for slot in slots:
            self._clear(slot)
        self._put(next(iter(slots)), new)

    def merge(
        self,
        steps: Sequence[Step],
        op: Operator,
        inputs: Sequence[str],
        parts: tuple[Step, ...] = (),
        outputs: tuple[str, ...] = (),
        nodes: tuple[str, ...] = (),
    ) -> Step | None:
        """Replaces steps with one that writes the outputs of the last, and runs in its place.

        With `outputs` of several of them, it runs in the place of the first, before any reader.
        Its `nodes` are by default theirs, in running order. If the device refuses the new step,
        nothing changes and the result is None.
        """
        old = [self._steps[slot] for slot in self._in_order({*map(self._slot, steps)})]
        merged = Step(
            op,
            tuple(inputs),
            outputs or old[-1].outputs,
            nodes or nodes_of(old),
            parts,
            is_quantized=old[-1].is_quantized,
        )
        try:
            merged = self.accepted(merged)
        except Unhandled:
            return None
        self.replace(old if outputs else old[::-1], merged)
        return merged

    def _slot(self, step: Step) -> int:
        return self._writers[step.outputs[0]]

    def _in_order(self, slots: Iterable[int]) -> list[int]:
        return sorted(slots, key=self._ranks.__getitem__)

    def _visit(self, slots: Iterable[int]) -> Iterator[Step]:
        return (self._steps[slot] for slot in slots if slot in self._steps)

    def _put(self, slot: int, step: Step) -> None:
        self._steps[slot], self.is_edited = step, True
        for name in step.outputs:
            self._writers[name] = slot
        for name in step.inputs:
            self._readers[name].add(slot)

    def _clear(self, slot: int) -> None:
        step, self.is_edited = self._steps.pop(slot), True
        for name in step.outputs:
            del self._writers[name]
        for name in step.inputs:
            self._readers[name].discard(slot)


def nodes_of(steps: Iterable[Step]) -> tuple[str, ...]:
    """The names of the nodes that these steps stand for, each once."""
    return tuple(dict.fromkeys(node for step in steps for node in step.nodes))


def joined(parts: Sequence[Step], op: Operator) -> Step:
    """One step, with no types yet, for a run of steps that each alone read the one before."""
    inner = {part.outputs[0] for part in parts[:-1]}
    inputs = dict.fromkeys(name for part in parts for name in part.inputs if name not in inner)
    return Step(
        op,
        tuple(inputs),
        parts[-1].outputs,
        nodes_of(parts),
        tuple(parts),
        is_quantized=parts[0].is_quantized,
    )
