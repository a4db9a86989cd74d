"""The first pass, from nodes to steps: it finds shapes, folds constants and drops dead nodes."""

import difflib
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from im2cube.common.arrays import Array, Values, is_numeric
from im2cube.common.memo import once
from im2cube.common.wording import format_bytes
from im2cube.errors import InputError, ModelError
from im2cube.graph import AFTER_UNKNOWN, Graph, HostOperator, Step
from im2cube.graph.registry import import_or_raise
from im2cube.model import (
    Ancestry,
    Emitter,
    Evaluate,
    Model,
    Node,
    NodeContext,
    Tensor,
    Unhandled,
    blame,
    with_nested,
)
from im2cube.model.inference import UNKNOWN, Inference
from im2cube.model.limits import MAX_FOLDED_BYTES
from im2cube.model.tensors import plain_tensor


def import_nodes(model: Model, feeds: Values, outputs: Sequence[str], evaluate: Evaluate) -> Graph:
    """The graph in which each step is one of the nodes that these outputs need.

    `evaluate` computes a node from its `inputs` and then its `captures`.
    """
    _check_names(model, outputs)
    nodes = Ancestry(model.nodes).nodes_for(outputs)
    importer = NodeImporter(model, feeds, unused_outputs(nodes, outputs), evaluate)
    steps, live = _prune(list(importer.steps(nodes)), outputs)
    model = model.with_branches(importer.branches)
    inputs = tuple(name for name in feeds if name in live and name not in importer.constants)
    return Graph(
        tuple(steps),
        inputs,
        tuple(dict.fromkeys(outputs)),
        importer.tensors,
        importer.constants,
        model.op_types,
        branches=importer.branches,
        nodes=model.nodes,
        registry=model.registry,
        sizes=frozenset(importer.sizes),
    )


def _check_names(model: Model, outputs: Sequence[str]) -> None:
    names = {*model.initializers, *(value.name for value in model.inputs)}
    names.update(*(node.writes for node in model.nodes))
    for name in outputs:
        if name not in names:
            near = difflib.get_close_matches(str(name), names, n=1)
            hint = f"did you mean {near[0]!r}? " if near else ""
            known = ", ".join(repr(value.name) for value in model.outputs)
            raise InputError(f"the model has no tensor {name!r}; {hint}its outputs are {known}")


def unused_outputs(nodes: Iterable[Node], outputs: Iterable[str]) -> set[str]:
    """The tensors that these nodes write, and that neither they nor the caller read."""
    nested = list(with_nested(nodes))
    read = set(outputs).union(
        *(node.reads for node in nested),
        *(body.outputs for node in nested for body in node.bodies.values()),
    )
    return {name for node in nested for name in node.writes} - read


class NodeImporter:
    """Takes nodes in running order, and finds each tensor's shape, and its value if it can."""

    def __init__(
        self, model: Model, feeds: Values, unused: Container[str], evaluate: Evaluate
    ) -> None:
        self.constants = dict(model.initializers)
        for name, feed in feeds.items():
            if isinstance(feed, np.ndarray) and (name in model.static_inputs or feed.size == 0):
                self.constants[name] = feed.copy()
        arrays = {**feeds, **self.constants}
        self.tensors = {name: _tensor_of(value) for name, value in arrays.items()}
        self.branches: dict[str, tuple[Node, ...]] = {}
        self.sizes: set[str] = set()  # what would have been folded, had all shapes been known
        self._unused = unused
        self._evaluate = evaluate
        self._inference = Inference()
        self._folded_bytes = 0

    def steps(self, nodes: Iterable[Node]) -> Iterator[Step]:
        for node in nodes:
            if branch := self.take_branch(node):
                yield from self.steps(branch)
            elif step := self.add(node):
                yield step

    def context(self, node: Node) -> NodeContext:
        return NodeContext(node, self.tensors, self.constants, self._unused)

    def add_constants(self, values: Values) -> None:
        self.constants |= values
        self.tensors |= {name: _tensor_of(value) for name, value in values.items()}

    def take_branch(self, node: Node) -> tuple[Node, ...]:
        """The nodes that replace an If whose condition is known, or else nothing.

        Those are the branch's nodes, then an Identity for each output. The first has the If's name.
        """
        if node.op_type != "If" or not node.inputs or node.inputs[0] not in self.constants:
            return ()
        with blame(node):
            condition = self.constants[node.inputs[0]].item()
            body = node.bodies["then_branch" if condition else "else_branch"]
            pairs = [pair for pair in zip(body.outputs, node.outputs, strict=True) if pair[1]]
        self.add_constants(body.constants)
        copies = Emitter(node.registry, opset=onnx.defs.onnx_opset_version())
        for index, (source, output) in enumerate(pairs):
            name = f"{node.name}:{output}" if index else node.name
            copies.add("Identity", [source], output, name)
        self.branches[node.name] = (*body.nodes, *copies.nodes)
        return self.branches[node.name]

    def add(self, node: Node) -> Step | None:
        """The node's step, or None if its outputs are now constants."""
        context = self.context(node)
        shaped = all(self.tensors[name] is not UNKNOWN for name in node.reads)
        if shaped and node.op_type in ("Shape", "Size") and node.reads:
            tensor = self.tensors[node.reads[0]]
            self._fold(node, [np.broadcast_to(np.False_, tensor.shape)])
            return None
        if shaped and node.op_type == "CastLike" and context.is_constant(0):
            self._fold(node, [context.value(0), np.empty(0, self.tensors[node.reads[-1]].dtype)])
            return None
        imported, reason = None, AFTER_UNKNOWN
        if node.bodies:
            reason = "control flow that is decided at run time"
        elif shaped:
            try:
                imported = import_or_raise(context)
                reason = imported.reason
            except Unhandled as unhandled:
                reason = unhandled.reason
        results = imported.tensors(context) if imported else self._inference.outputs(context)
        self.tensors |= results
        if all(name in self.constants for name in node.reads) and not node.is_random:
            self._fold(node, [self.constants.get(name) for name in node.inputs + node.captures])
            return None
        for name, tensor in results.items():
            if tensor is not UNKNOWN and tensor.size == 0:
                self.constants[name] = np.empty(tensor.shape, tensor.dtype)
        outputs = tuple(name for name in results if name not in self.constants)
        inputs = dict.fromkeys(name for name in node.reads if name not in self.constants)
        if node.op_type in ("Shape", "Size") or (inputs and self.sizes.issuperset(inputs)):
            self.sizes.update(outputs)
            reason = AFTER_UNKNOWN
        elif imported and (step := imported.step(node, outputs)):
            return step
        return Step(HostOperator(node.op_type, reason), tuple(inputs), outputs, (node.name,))

    def _fold(self, node: Node, inputs: Sequence[Array | None]) -> None:
        tensors = [self.tensors[name] for name in node.writes if name in self.tensors]
        self._folded_bytes += sum(tensor.size * tensor.dtype.itemsize for tensor in tensors)
        if self._folded_bytes > MAX_FOLDED_BYTES:
            raise ModelError(
                f"{node}: the graph's computed constants need {format_bytes(self._folded_bytes)} "
                f"of memory; the limit is {format_bytes(MAX_FOLDED_BYTES)}"
            )
        is_one_array = len(node.outputs) == len(tensors) == 1 and not tensors[0].dtype.hasobject
        if is_one_array and all(each is None or is_numeric(each) for each in inputs):
            values = [once(_only_output, self._evaluate, node, *inputs)]
        else:
            values = self._evaluate(node, inputs)
        for name, value in zip(node.outputs, values, strict=False):
            if name:
                self.constants[name], self.tensors[name] = value, _tensor_of(value)


def _only_output(evaluate: Evaluate, node: Node, *inputs: Array | None) -> Array:
    return evaluate(node, inputs)[0]


def _tensor_of(value: object) -> Tensor:
    """The shape and type of a value, which are unknown if it is a sequence."""
    return plain_tensor(value.shape, value.dtype) if isinstance(value, np.ndarray) else UNKNOWN


def _prune(steps: Sequence[Step], outputs: Sequence[str]) -> tuple[list[Step], set[str]]:
    """The steps that the outputs need for more than a shape, and the tensors that are read."""
    live, kept = set(outputs), []
    for step in reversed(steps):
        wanted = [index for index, name in enumerate(step.outputs) if name in live]
        if not wanted:
            continue
        if len(wanted) < len(step.outputs):
            kept_outputs = tuple(step.outputs[index] for index in wanted)
            step = replace(step, op=step.op.with_outputs(wanted), outputs=kept_outputs)
        live.update(step.inputs)
        kept.append(step)
    return kept[::-1], live
