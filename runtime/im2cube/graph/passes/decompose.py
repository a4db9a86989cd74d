"""Replaces each node that has a decomposition with the steps of the simpler nodes that it emits.

Before: such a node is an `Other` step, whose shapes ONNX has checked.
After: its steps all carry its name, and `Graph.decomposed` has their nodes. It stays as it was if
one of those has a form that no device could run.
"""

from collections import ChainMap
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from im2cube.common.arrays import Array
from im2cube.graph import AFTER_UNKNOWN, Graph, Other, Step
from im2cube.graph.registry import import_or_raise, onnx_op
from im2cube.model import Model, Node, NodeContext, Tensor, Unhandled, blame
from im2cube.model.protos import to_node

_OPSET = 21  # of the nodes that decompositions emit


def decompose(model: Model, graph: Graph) -> Graph:
    nodes = {node.name: node for node in model.nodes}
    tensors, constants = dict(graph.tensors), dict(graph.constants)
    steps: list[Step] = []
    decomposed = {}
    for step in graph.steps:
        node, replacement = nodes[step.nodes[0]], [step]
        op = onnx_op(node)
        if (
            isinstance(step.op, Other)
            and step.op.reason != AFTER_UNKNOWN
            and op
            and op.decomposition
            and _is_plain(node, tensors)
        ):
            emitter = _Emitter(node, tensors, constants)
            try:
                with blame(node):
                    op.decomposition(NodeContext(node, tensors, constants), emitter.emit)
                    decomposed[node.name], replacement = emitter.finish()
            except Unhandled as unhandled:
                replacement = [replace(step, op=replace(step.op, reason=unhandled.reason))]
        steps += replacement
    return replace(
        graph, steps=tuple(steps), tensors=tensors, constants=constants, decomposed=decomposed
    )


def _is_plain(node: Node, tensors: dict[str, Tensor]) -> bool:
    """Whether it has one output, and all its tensors are numbers of known shapes."""
    used = (tensors[name] for name in node.reads + node.writes)
    return len(node.writes) == 1 and not any(tensor.dtype.hasobject for tensor in used)


class _Emitter:
    """Collects the nodes of one decomposition. The graph's tables change only in `finish`."""

    def __init__(self, node: Node, tensors: dict[str, Tensor], constants: dict[str, Array]) -> None:
        self._node = node
        self._tensors, self._constants = ChainMap({}, tensors), ChainMap({}, constants)
        self._nodes: list[Node] = []
        self._steps: list[Step] = []

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        reads = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = self._new_name()
        proto = helper.make_node(op_type, reads, [output], **attributes)
        node = to_node(proto, self._node.name, _OPSET)
        context = NodeContext(node, self._tensors, self._constants)
        imported = import_or_raise(context)
        if not (step := imported.step(node, [output])):
            raise Unhandled(imported.reason)
        self._tensors.update(imported.tensors(context))
        self._nodes.append(node)
        self._steps.append(step)
        return output

    def finish(self) -> tuple[tuple[Node, ...], list[Step]]:
        """The nodes and their steps. The last now writes the original node's output."""
        outputs = self._node.writes
        given, wanted = self._tensors.pop(self._steps[-1].outputs[0]), self._tensors[outputs[0]]
        assert given == wanted, f"the decomposition of {self._node} gives {given}, not {wanted}"
        self._nodes[-1] = replace(self._nodes[-1], outputs=outputs)
        self._steps[-1] = replace(self._steps[-1], outputs=outputs)
        self._tensors.maps[1].update(self._tensors.maps[0])
        self._constants.maps[1].update(self._constants.maps[0])
        return tuple(self._nodes), self._steps

    def _constant(self, value: Any) -> str:
        name, array = self._new_name(), np.asarray(value)
        self._constants[name], self._tensors[name] = array, Tensor(array.shape, array.dtype)
        return name

    def _new_name(self) -> str:
        name = f"{self._node.writes[0]}:{len(self._tensors.maps[0])}"
        while name in self._tensors:
            name += "_"
        return name
