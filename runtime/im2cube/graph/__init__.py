"""ONNX in, checked and fused steps out. Knows no device."""

from im2cube.graph.registry import Imported, OnnxOp, Role, host_only
from im2cube.graph.steps import AFTER_UNKNOWN, Graph, HostOperator, Operator, Step

__all__ = [
    "AFTER_UNKNOWN",
    "Graph",
    "HostOperator",
    "Imported",
    "OnnxOp",
    "Operator",
    "Role",
    "Step",
    "host_only",
]
