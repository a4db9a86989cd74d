"""ONNX in, checked and fused steps out. Knows no device."""

from im2cube.graph.onnx_op import Imported, OnnxOp, Role, host_only
from im2cube.graph.steps import AFTER_UNKNOWN, Graph, Operator, Other, Step

__all__ = [
    "AFTER_UNKNOWN",
    "Graph",
    "Imported",
    "OnnxOp",
    "Operator",
    "Other",
    "Role",
    "Step",
    "host_only",
]
