"""The ONNX operators that the files in `graph/ops` declare, and the import of a node."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from im2cube.common.arrays import PRECISIONS
from im2cube.common.discovery import collect
from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.model import Node, NodeContext, Unhandled, blame
from im2cube.model.limits import check_size


@cache
def onnx_ops() -> Mapping[str, OnnxOp]:
    """By operator type, which no two domains share."""
    return {op.op_type: op for op in collect("im2cube.graph.ops", "ONNX_OPS")}


def onnx_op(node: Node) -> OnnxOp | None:
    op = onnx_ops().get(node.op_type)
    return op if op and op.domain == node.domain else None


def import_node(context: NodeContext) -> Imported | None:
    """None where no importer covers the node, so that not even its shapes are known."""
    try:
        return import_or_raise(context)
    except Unhandled:
        return None


def import_or_raise(context: NodeContext) -> Imported:
    """As `import_node`, but raises `Unhandled`, which gives the reason."""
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
