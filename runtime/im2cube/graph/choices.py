"""Finds the nodes that make choices, where the least rounding can change a result entirely."""

from im2cube.common.arrays import QUANTIZED_TYPES, is_float
from im2cube.graph import Graph, Role
from im2cube.graph.node_flow import NodeFlow, role
from im2cube.model import Node


def chooses(node: Node, flow: NodeFlow) -> bool:
    """Whether a node turns floats into indices, truth values, a shape or whole numbers."""
    if not flow.activations(node) or role(node) is Role.CLASSIFIES:
        return False
    known = flow.graph.tensors
    types = (known[name].dtype for name in node.writes if name in known)
    # A quantizer's integers stand for floats, and are only ever off by one step.
    counts = any(not is_float(dtype) and dtype not in QUANTIZED_TYPES for dtype in types)
    return (counts and node.op_type != "QuantizeLinear") or role(node) is Role.JUMPS


def choosing_nodes(graph: Graph) -> set[str]:
    flow = NodeFlow(graph)
    return {node.name for node in flow.nodes if chooses(node, flow)}
