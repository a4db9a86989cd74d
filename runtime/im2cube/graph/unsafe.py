"""Finds the nodes that are in fp32 from the start, and says why.

The guard finds what overflows or loses digits. These rules are for what it cannot measure: an
error that is tiny beside a tensor's size, and yet moves a choice or a coordinate. Each rule starts
from a few nodes and takes in their neighbours, since a wide result is rounded all the same unless
its reader is wide too. Rules know an operator only by its `OnnxOp`.
"""

from collections.abc import Iterable, Iterator

from im2cube.common.arrays import FLOAT32, PRECISION_NAMES, DType, is_float
from im2cube.graph import Graph, HostOperator, Role
from im2cube.graph.choices import chooses
from im2cube.graph.node_flow import NodeFlow, has_weights, role
from im2cube.graph.rounding import Format, peak
from im2cube.model import Node


def find_unsafe(graph: Graph, dtype: DType) -> dict[str, str]:
    """The reason why each unsafe node needs fp32, by name. The first rule to take it gives it."""
    flow = NodeFlow(graph)
    found = {
        "the file casts to float32": _cast_to_fp32(flow),
        "it feeds a choice or a coordinate": _feeding_choices(flow),
        "arithmetic on values cast from integers": _from_integers(flow),
        "decoding after the last conv": _decoding(flow),
    }
    # An infinite weight would spoil sums that a Clip then hides from the guard.
    overflow = f"a constant overflows {PRECISION_NAMES[dtype]}"
    reasons = dict.fromkeys(_overflowing(graph, Format.of(dtype)), overflow)
    for reason, nodes in found.items():
        for node in nodes:
            # A model's own 16-bit type is its author's choice.
            floats = filter(flow.is_float, (*node.writes, *flow.activations(node)))
            if any(graph.tensors[name].dtype.itemsize > 2 for name in floats) and not _widens(
                flow, node
            ):
                reasons.setdefault(node.name, reason)
    return reasons


def _overflowing(graph: Graph, narrow: Format) -> Iterator[str]:
    """The nodes of each step that would round a constant, after folding, to an infinity."""
    for step in graph.steps:
        read = [graph.constants[name] for name in step.inputs if name in graph.constants]
        floats = (each for each in (*step.op.rounded_constants(), *read) if is_float(each.dtype))
        if any(peak(each) > narrow.largest for each in floats):
            yield from step.nodes


def _widens(flow: NodeFlow, node: Node) -> bool:
    """Whether a node only turns a 16-bit float into float32, which needs no wide arithmetic."""
    read, tensors = flow.activations(node), flow.graph.tensors
    is_narrow = bool(read) and all(tensors[name].dtype.itemsize == 2 for name in read)
    return is_narrow and any(tensors[n].dtype == FLOAT32 for n in node.writes if n in tensors)


def _cast_to_fp32(flow: NodeFlow) -> Iterator[Node]:
    """The nodes of a 16-bit model from a Cast to float32 up to the Cast back.

    A model that writes no 16-bit tensor is a float32 model, whatever type it is fed.
    """
    floats = (name for node in flow.nodes for name in node.writes if flow.is_float(name))
    if all(flow.graph.tensors[name].dtype.itemsize > 2 for name in floats):
        return
    wide: set[str] = set()
    for node in flow.nodes:
        written = [
            n for n in node.writes if flow.is_float(n) and flow.graph.tensors[n].dtype == FLOAT32
        ]
        if written and (_widens(flow, node) or not wide.isdisjoint(node.reads)):
            wide.update(written)
            yield node


def _feeding_choices(flow: NodeFlow) -> Iterable[Node]:
    """The nodes from the last conv to a choice, or to where another tensor is sampled."""
    seeds = [node for node in flow.nodes if chooses(node, flow)]
    read = [name for node in seeds for name in flow.activations(node)]
    read += (n for node in flow.nodes if role(node) is Role.SAMPLES for n in node.reads[1:])
    return seeds + flow.writers(flow.sources(read, lambda node: not has_weights(node)))


def _from_integers(flow: NodeFlow) -> Iterable[Node]:
    """The nodes that compute with integers as floats. fp16 counts to 2048, and bf16 to 256."""

    def is_cast(node: Node) -> bool:
        first = node.reads[0] if node.reads else ""
        is_fed = first in flow.graph.tensors and first not in flow.graph.constants
        is_integer = is_fed and flow.graph.tensors[first].dtype.kind in "iu"
        return is_integer and node.op_type != "DequantizeLinear"

    return flow.onwards(filter(is_cast, flow.nodes))


def _decoding(flow: NodeFlow) -> Iterable[Node]:
    """The nodes after the last conv that turn its results into coordinates.

    From 512 on, fp16 holds a coordinate only to half a pixel.
    """
    feeding: set[str] = set()  # the tensors that a node with weights still depends on
    for node in reversed(flow.nodes):
        values = (n for n in node.writes if flow.is_float(n) or node.op_type == "QuantizeLinear")
        if has_weights(node) or not feeding.isdisjoint(values):
            feeding.update(_data_inputs(flow, node))
    computed: set[str] = set()  # and those that depend on one
    seeds = []
    for node in flow.nodes:
        if has_weights(node) or not computed.isdisjoint(node.reads):
            computed.update(node.writes)
            is_folded = flow.step_of[node.name].op.weight_count > 0
            decodes = role(node) is Role.GROWS or (
                role(node) is Role.ARITHMETIC and flow.constants(node)
            )
            if decodes and not is_folded and feeding.isdisjoint(node.writes):
                seeds.append(node)
    return flow.onwards(seeds)


def _data_inputs(flow: NodeFlow, node: Node) -> Iterable[str]:
    """A node's inputs, but for a list of boxes that tells a host step where to read an image."""
    ranks = [len(flow.graph.tensors[name].shape) for name in node.reads[:2]]
    crops = isinstance(flow.step_of[node.name].op, HostOperator) and ranks == [4, 2]
    return node.reads[:1] if crops else node.reads
