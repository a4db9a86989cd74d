"""The ONNX operators that the files in `graph/ops` declare, and the import of a node."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import PRECISIONS
from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.model import Node, NodeContext, Registry, Unhandled, blame
from im2cube.model.limits import check_size


def onnx_ops(registry: Registry) -> Mapping[str, OnnxOp]:
    """The registry's ONNX operators, by type."""
    return registry.by_op_type("im2cube.graph.ops", "ONNX_OPS")


def onnx_op(node: Node) -> OnnxOp | None:
    """The declaration of the node's operator. Many that only the host runs have none."""
    op = onnx_ops(node.registry).get(node.op_type)
    return op if op and op.domain == node.domain else None


def import_node(context: NodeContext) -> Imported | None:
    """The node's operator and shapes, or None where no importer covers the node."""
    try:
        return import_or_raise(context)
    except Unhandled:
        return None


def import_or_raise(context: NodeContext) -> Imported:
    """The node's operator and shapes. Where no importer covers it, `Unhandled` says why."""
    node = context.node
    if not (op := onnx_op(node)) or op.importer is None:
        raise Unhandled("no kernel")
    with blame(node), np.errstate(all="ignore"):
        if not context.has(0) or not node.writes:
            raise ModelError("it has no input or no output")
        imported = op.importer(context)
        for shape in imported.shapes:
            check_size("the output", shape, context.dtype)
    reason = _why_no_device(context, imported)
    return replace(imported, op=None, reason=reason) if reason else imported


def _why_no_device(context: NodeContext, imported: Imported) -> str:
    if (op := imported.op) is None:
        return imported.reason
    if not op.reads_constants and any(map(context.is_constant, imported.operands)):
        return "a constant operand"
    dtype = context.tensors[context.node.inputs[min(imported.operands, default=0)]].dtype
    if dtype.hasobject:
        return "strings"
    takes_type = op.moves_data or op.reads_integers or dtype in PRECISIONS.values()
    return "" if takes_type else str(dtype)
