"""A pass that replaces each node that has a decomposition with the steps of simpler nodes.

Until then such a node is a step for the host, whose shapes ONNX has checked. The new steps all
carry its name, and `Graph.decomposed` has their nodes. It stays as it was if one of those has a
form that no device could run.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.graph import AFTER_UNKNOWN, Graph, HostOperator, OnnxOp, Step
from im2cube.graph.registry import import_or_raise, onnx_op
from im2cube.model import Evaluate, Names, Node, NodeContext, Tensor, Unhandled, blame
from im2cube.model.emitter import Replacement


def keep_whole(graph: Graph, supports: Callable[[Step, Graph], object]) -> Graph:
    """The graph with one step for each node that would be decomposed, if a device `supports` it."""
    nodes, steps = {node.name: node for node in graph.nodes}, []
    for step in graph.steps:
        node, whole = nodes[step.nodes[0]], None
        if (op := _declaration(step, node, graph.tensors)) and op.whole:
            whole = op.whole(NodeContext(node, graph.tensors, graph.constants))
        own = whole and replace(step, op=whole, inputs=node.inputs[:1])
        steps.append(own if own and supports(own, graph) else step)
    return replace(graph, steps=tuple(steps))


def decompose(graph: Graph, evaluate: Evaluate) -> Graph:
    nodes = {node.name: node for node in graph.nodes}
    tensors, constants = dict(graph.tensors), dict(graph.constants)
    steps: list[Step] = []
    decomposed = {}
    for step in graph.steps:
        node, replacement = nodes[step.nodes[0]], [step]
        op = _declaration(step, node, tensors)
        if op and op.decomposition:
            emitter = _Decomposition(node, tensors, constants, evaluate)
            try:
                with blame(node):
                    op.decomposition(NodeContext(node, tensors, constants), emitter.emit)
                    decomposed[node.name], replacement = emitter.commit()
            except Unhandled as unhandled:
                if unhandled.reason != Unhandled.NO_DETAIL:
                    replacement = [replace(step, op=HostOperator(node.op_type, unhandled.reason))]
        steps += replacement
    return replace(
        graph, steps=tuple(steps), tensors=tensors, constants=constants, decomposed=decomposed
    )


def _declaration(step: Step, node: Node, tensors: Mapping[str, Tensor]) -> OnnxOp | None:
    """The declaration of a node, if its step is one for the host that may be replaced."""
    is_open = isinstance(step.op, HostOperator) and step.op.reason != AFTER_UNKNOWN
    return onnx_op(node) if is_open and _is_plain(node, tensors) else None


def _is_plain(node: Node, tensors: Mapping[str, Tensor]) -> bool:
    """Whether a node has one output, and all its tensors are numbers of known shapes."""
    used = (tensors[name] for name in node.reads + node.writes)
    return len(node.writes) == 1 and not any(tensor.dtype.hasobject for tensor in used)


class _Decomposition(Replacement):
    """Imports each node of one decomposition as it is emitted, or folds it if it reads constants.

    The graph's tables change only in `commit`, so a decomposition that fails leaves no trace.
    """

    def __init__(
        self,
        node: Node,
        tensors: dict[str, Tensor],
        constants: dict[str, Array],
        evaluate: Evaluate,
    ) -> None:
        super().__init__(node, Names(tensors))
        self._tensors = ChainMap({}, tensors)
        self._graph_constants = constants
        self._evaluate = evaluate
        self._steps: list[Step] = []

    def constant(self, stem: str, value: Array) -> str:
        name = super().constant(stem, value)
        self._tensors[name] = Tensor(value.shape, value.dtype)
        return name

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        output = super().emit(op_type, *map(self._operand, inputs), **attributes)
        constants = ChainMap(self.constants, self._graph_constants)
        context = NodeContext(self.nodes[-1], self._tensors, constants)
        if all(name in constants for name in context.node.reads):
            node = self.nodes.pop()
            (value,) = self._evaluate(node, [constants.get(name) for name in node.inputs])
            return self.constant(output, value)
        imported = import_or_raise(context)
        if not (step := imported.step(context.node, [output])):
            raise Unhandled(imported.reason)
        self._tensors.update(imported.tensors(context))
        self._steps.append(step)
        return output

    def _operand(self, given: Any) -> Any:
        """An input, in which float64 stands for the node's own type but is rounded only to fp32."""
        dtype = self._tensors[self.original.inputs[0]].dtype
        if isinstance(given, str) or np.asarray(given).dtype != np.float64:
            return given
        name = self.constant(self._next_stem(), np.asarray(given, np.result_type(dtype, FLOAT32)))
        self._tensors[name] = Tensor(np.shape(given), dtype)
        return name

    def commit(self) -> tuple[tuple[Node, ...], list[Step]]:
        """The nodes and their steps. The last now writes the original node's output."""
        outputs = self.original.writes
        given, wanted = self._tensors.pop(self._steps[-1].outputs[0]), self._tensors[outputs[0]]
        assert given == wanted, f"the decomposition of {self.original} gives {given}, not {wanted}"
        self._steps[-1] = replace(self._steps[-1], outputs=outputs)
        self._tensors.maps[1].update(self._tensors.maps[0])
        self._graph_constants.update(self.constants)
        return self.finish(), self._steps
