"""From a GraphProto to nodes: named, rewritten, in running order, and with their bodies."""

import heapq
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from im2cube.common.arrays import Array
from im2cube.common.wording import abridge
from im2cube.errors import ModelError
from im2cube.model import DOMAIN_VERSION, Body, Names, Node, Registry
from im2cube.model.protos import domain_of, to_array, to_node
from im2cube.model.rewrites import rewrite

_CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


class NodeReader:
    """Reads the nodes of a model's main graph, and of the bodies within it.

    Two bodies may use one name in the file. Here each gets its own, so that either can be moved
    into the main graph, whose names never change.
    """

    def __init__(
        self, main: onnx.GraphProto, opsets: Mapping[str, int], registry: Registry
    ) -> None:
        self._opsets, self._registry = opsets, registry
        self._node_names = Names({proto.name for proto in main.node})
        self._tensor_names = Names()
        for name in _defined(main):
            self._tensor_names.claim(name)

    def read(
        self, graph: onnx.GraphProto, given: Collection[str], scope: Mapping[str, str] = {}
    ) -> tuple[tuple[Node, ...], dict[str, Array]]:
        """The nodes, and the initializers, which Constant nodes join.

        `given` are the other tensors that may be read, and `scope` has the new names of tensors.
        """
        if graph.sparse_initializer:
            raise ModelError("sparse initializers are not supported; save the weights dense")
        constants = {scope.get(each.name, each.name): to_array(each) for each in graph.initializer}
        nodes = [
            each
            for index, proto in enumerate(graph.node)
            for each in rewrite(
                self._node(proto, index, scope), self._node_names, self._tensor_names
            )
        ]
        visible = {*given, *constants}
        everything = visible.union(*(node.writes for node in nodes))
        kept = []
        for node in _sort_nodes([self._with_bodies(n, everything, scope) for n in nodes], visible):
            if (value := _constant_value(node)) is None:
                kept.append(node)
            else:
                constants[node.outputs[0]] = value
        return tuple(kept), constants

    def _node(self, proto: onnx.NodeProto, index: int, scope: Mapping[str, str]) -> Node:
        """One node under a unique name. A node with none is named by its place, like Conv_3."""
        names = self._node_names
        name = names.claim(proto.name) if proto.name else names.new(f"{proto.op_type}_{index}")
        node = to_node(
            proto, name, self._opsets.get(domain_of(proto), DOMAIN_VERSION), self._registry
        )
        if not scope:
            return node
        inputs, outputs = (tuple(scope.get(n, n) for n in ns) for ns in (node.inputs, node.outputs))
        return replace(node, inputs=inputs, outputs=outputs)

    def _with_bodies(self, node: Node, visible: set[str], scope: Mapping[str, str]) -> Node:
        bodies = {
            name: self._body(value, visible, scope)
            for name, value in node.attributes.items()
            if isinstance(value, onnx.GraphProto)
        }
        if not bodies:
            return node
        captures = dict.fromkeys(name for body in bodies.values() for name in body.captures)
        return replace(node, bodies=bodies, captures=tuple(captures))

    def _body(self, graph: onnx.GraphProto, visible: set[str], outer: Mapping[str, str]) -> Body:
        own = {name: self._tensor_names.claim(name) for name in _defined(graph)}
        scope = ChainMap(own, dict(outer))
        weights = {tensor.name for tensor in graph.initializer}
        inputs = tuple(own.get(each.name, "") for each in graph.input if each.name not in weights)
        nodes, constants = self.read(graph, visible.union(inputs), scope)
        outputs = tuple(scope.get(value.name, value.name) for value in graph.output)
        return Body(inputs, outputs, nodes, constants)


def _defined(graph: onnx.GraphProto) -> list[str]:
    names = [value.name for value in graph.input]
    names += (tensor.name for tensor in graph.initializer)
    names += (name for node in graph.node for name in node.output)
    return [name for name in dict.fromkeys(names) if name]


def _constant_value(node: Node) -> Array | None:
    if node.op_type == "Constant" and node.outputs:
        for name, dtype in _CONSTANT_TYPES.items():
            if name in node.attributes:
                value = np.asarray(node.attributes[name], dtype)
                value.flags.writeable = False
                return value
    return None


def _sort_nodes(nodes: Sequence[Node], given: Collection[str]) -> tuple[Node, ...]:
    """The nodes in running order, which is the file's where that is valid.

    `given` names the inputs and the initializers.
    """
    writers = _writers(nodes, given)
    waits_for = [{writers[name] for name in node.reads if name in writers} for node in nodes]
    followers: list[list[int]] = [[] for _ in nodes]
    for index, sources in enumerate(waits_for):
        for source in sources:
            followers[source].append(index)
    ready = [index for index, sources in enumerate(waits_for) if not sources]
    order = []
    while ready:
        order.append(index := heapq.heappop(ready))
        for follower in followers[index]:
            waits_for[follower].remove(index)
            if not waits_for[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(nodes):
        names = [repr(nodes[index].name) for index in _find_cycle(waits_for)]
        raise ModelError(f"the graph has a cycle through the nodes {abridge(names)}")
    return tuple(nodes[index] for index in order)


def _writers(nodes: Sequence[Node], given: Collection[str]) -> dict[str, int]:
    writers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in node.writes:
            if name in writers or name in given:
                raise ModelError(f"{node} writes tensor {name!r}, which already has a value")
            writers[name] = index
    for node in nodes:
        for name in node.reads:
            if name not in writers and name not in given:
                raise ModelError(f"{node} reads tensor {name!r}, which nothing defines")
    return writers


def _find_cycle(waits_for: Sequence[set[int]]) -> list[int]:
    index = next(index for index, sources in enumerate(waits_for) if sources)
    visited: dict[int, int] = {}
    while index not in visited:
        visited[index] = len(visited)
        index = min(waits_for[index])
    return list(visited)[visited[index] :]
