"""A pass that sets aside what can be planned only once some shapes or conditions are known.

Those steps and all that follow them become `Graph.rest`, a model whose inputs are outputs of this
graph. A plan for each shape takes time to make, so this is done only for the sake of nodes with
weights. A tail of mere indexing, such as a detector's, stays on the host.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from im2cube.graph import Graph, Step
from im2cube.graph.load import static_inputs
from im2cube.graph.node_flow import has_weights
from im2cube.graph.passes.find_quantization import dequantizing_nodes
from im2cube.graph.registry import onnx_op
from im2cube.model import Model, Node, ValueInfo, with_nested
from im2cube.model.inference import UNKNOWN


def defer_rest(graph: Graph) -> Graph:
    nodes = {node.name: node for node in graph.nodes}
    pairs = [(step, nodes[step.nodes[0]]) for step in graph.steps]
    deferred = _deferred(pairs, graph)
    first = tuple(step for step, node in pairs if node not in deferred)
    if not deferred:
        return graph
    later = [node for _, node in pairs if node in deferred]
    written = {name for node in later for name in node.writes}
    reads = dict.fromkeys(name for node in later for name in node.reads)
    given = [name for name in reads if name not in written and name not in graph.constants]
    if not first and any(graph.tensors[name] is UNKNOWN for name in given):
        return graph  # it waits for an input that is no tensor, which the host will refuse
    static = {*static_inputs({name: len(graph.tensors[name].shape) for name in given}, later)}
    static |= graph.sizes
    static.update(node.inputs[0] for node in later if node.op_type == "If")
    later = _weight_nodes(later, graph) + later
    computed = {name for node in later for name in node.writes}
    known = (name for node in later for name in node.reads if name in graph.constants)
    rest = Model(
        _describe(given, graph),
        _describe((name for name in graph.outputs if name in written), graph),
        tuple(later),
        {name: graph.constants[name] for name in known if name not in computed},
        static_inputs=tuple(name for name in given if name in static),
        registry=graph.registry,
    )
    outputs = dict.fromkeys((*(name for name in graph.outputs if name not in written), *given))
    return replace(graph, steps=first, outputs=tuple(outputs), rest=rest)


def _weight_nodes(later: Sequence[Node], graph: Graph) -> list[Node]:
    """The nodes that dequantize these nodes' weights, from which the rest finds their scales."""
    writers = {name: node for node in graph.nodes for name in node.writes}
    weights = (name for node in filter(has_weights, later) for name in node.reads)
    found = (dequantizing_nodes(name, writers, graph.constants) for name in weights)
    return list(dict.fromkeys(node for nodes in found for node in nodes))


def _deferred(pairs: Sequence[tuple[Step, Node]], graph: Graph) -> set[Node]:
    deferred: set[Node] = set()
    late: set[str] = set()
    for step, node in pairs:
        if _waits(node, graph) or not late.isdisjoint(step.inputs):
            deferred.add(node)
            late.update(step.outputs)
    # A device can also take what leads up to them, as far back as shapes follow from shapes.
    needed_first = set(graph.outputs)
    for step, node in reversed(pairs):
        if node not in deferred:
            if needed_first.isdisjoint(step.outputs) and _follows_shapes(node, graph):
                deferred.add(node)
            else:
                needed_first.update(step.inputs)
    return deferred


def _waits(node: Node, graph: Graph) -> bool:
    if node.op_type == "If":
        return any(map(has_weights, with_nested([node])))
    return has_weights(node) and _has_unknown_input(node, graph)


def _has_unknown_input(node: Node, graph: Graph) -> bool:
    return any(graph.tensors[name] is UNKNOWN for name in node.reads)


def _follows_shapes(node: Node, graph: Graph) -> bool:
    """Whether a node is on the host only because the shape of an input is unknown."""
    if not _has_unknown_input(node, graph):
        return False
    if not (op := onnx_op(node)) or not (op.importer or op.decomposition):
        return False
    return not op.is_parametric or all(name in graph.constants for name in node.reads[1:])


def _describe(names: Iterable[str], graph: Graph) -> tuple[ValueInfo, ...]:
    return tuple(ValueInfo(name, [], "", graph.tensors[name].dtype, ranked=False) for name in names)
