"""From one ONNX node to the operator that a device runs."""

from dataclasses import replace

import numpy as np

from im2cube.common.arrays import PRECISIONS
from im2cube.errors import ModelError
from im2cube.graph.context import NodeContext, Unhandled, blame
from im2cube.graph.limits import check_size
from im2cube.graph.model import DOMAIN
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.gather import GatherChannels
from im2cube.graph.ops.im2col import Im2col
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.roll import Roll
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.rules import Rule, Translation, custom, elementwise, movement, pooling, weighted

RULES: dict[tuple[str, str], Rule] = {
    (DOMAIN if module is custom else "", op_type): rule
    for module in (custom, elementwise, movement, pooling, weighted)
    for op_type, rule in module.RULES.items()
}
_COPIES = (Im2col, GatherChannels, Reshape, Roll, Transpose)


def translate(context: NodeContext) -> Translation | None:
    """None where no rule covers the node, so that not even its shapes are known."""
    node = context.node
    if (rule := RULES.get((node.domain, node.op_type))) is None:
        return None
    with blame(node), np.errstate(all="ignore"):
        if not context.has(0) or not node.writes:
            raise ModelError("it has no input or no output")
        try:
            translation = rule(context)
        except Unhandled:
            return None
        for shape in translation.shapes:
            check_size("the output", shape, context.dtype)
    return translation if _suits_a_device(context, translation) else replace(translation, op=None)


def _suits_a_device(context: NodeContext, translation: Translation) -> bool:
    if not isinstance(translation.op, Binary) and any(
        map(context.is_constant, translation.operands)
    ):
        return False
    if isinstance(translation.op, _COPIES):
        return not context.dtype.hasobject
    return context.dtype in PRECISIONS.values()
