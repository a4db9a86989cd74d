"""A pass that finds what each 8-bit tensor stands for, and the scales of quantized weights.

The weights are already folded to floats. It gives 8-bit tensors their `quantization`, and convs and
matrix products their `weight_scale`.
"""

from collections import ChainMap, defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Array, Values
from im2cube.graph import Graph, Step
from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.registry import import_node
from im2cube.model import Evaluate, Node, NodeContext, Quantization

# What exporters put between a weight's DequantizeLinear and its reader.
_KEEP_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def find_quantization(graph: Graph, evaluate: Evaluate) -> Graph:
    if {"QuantizeLinear", "DequantizeLinear"}.isdisjoint(graph.op_types.values()):
        return graph
    stated: defaultdict[str, set[Quantization]] = defaultdict(set)
    for step in graph.steps:
        if isinstance(step.op, Quantize | Dequantize):
            names = step.outputs if isinstance(step.op, Quantize) else step.inputs
            stated[names[0]].add(step.op.quantization)
    tensors = dict(graph.tensors)
    for name, (first, *others) in stated.items():
        tensors[name] = replace(tensors[name], quantization=None if others else first)
    for step in graph.steps:  # what a copy between two others stands for
        if step.op.moves_data and (kind := tensors[step.inputs[0]].quantization):
            for name in set(step.outputs) - stated.keys():
                tensors[name] = replace(tensors[name], quantization=kind)
    scales = _WeightScales(graph, evaluate)
    return replace(graph, steps=tuple(map(scales.added_to, graph.steps)), tensors=tensors)


def dequantizing_nodes(name: str, writers: Mapping[str, Node], constants: Values) -> list[Node]:
    """The nodes from a weight's DequantizeLinear to the constant `name`, if it comes from one."""
    nodes: list[Node] = []
    while name in constants and (node := writers.get(name)):
        nodes.insert(0, node)
        if node.op_type == "DequantizeLinear":
            return nodes
        if node.op_type not in _KEEP_VALUES:
            break
        name = node.inputs[0]
    return []


class _WeightScales:
    """Finds the scale of each output channel of a step's weights.

    Each weight is replaced by its scale, and then goes through the same nodes to the step.
    """

    def __init__(self, graph: Graph, evaluate: Evaluate) -> None:
        self._graph, self._evaluate = graph, evaluate
        self._nodes = {node.name: node for node in graph.nodes}
        self._writers = {name: node for node in graph.nodes for name in node.writes}

    def added_to(self, step: Step) -> Step:
        if not isinstance(step.op, Weighted) or step.nodes[0] in self._graph.decomposed:
            return step
        node = self._nodes[step.nodes[0]]
        if len(node.inputs) < 2 or (scales := self._scale_of_each(node.inputs[1])) is None:
            return step
        constants = ChainMap({node.inputs[1]: scales}, self._graph.constants)  # type: ignore[arg-type]
        imported = import_node(NodeContext(node, self._graph.tensors, constants))
        if not (imported and isinstance(imported.op, Weighted)):  # a 3-D conv stays in floats
            return step
        rows = step.op.by_channel(imported.op.weight)
        if not rows.size or (rows != rows[:, :1]).any():
            return step
        return replace(step, op=replace(step.op, weight_scale=np.abs(rows[:, 0])))

    def _scale_of_each(self, name: str) -> Array | None:
        if not (nodes := dequantizing_nodes(name, self._writers, self._graph.constants)):
            return None
        first, *others = nodes
        ones = np.ones(self._graph.constants[first.outputs[0]].shape, np.int8)
        scales = self._run(replace(first, inputs=first.inputs[:2]), {first.inputs[0]: ones})
        for node in others:
            if node.op_type != "Cast":  # it would round the scales, unlike the integers
                scales = self._run(node, {node.inputs[0]: scales})
        return scales

    def _run(self, node: Node, changed: Mapping[str, Array]) -> Array:
        values = [changed.get(name, self._graph.constants.get(name)) for name in node.inputs]
        return self._evaluate(node, values)[0]
