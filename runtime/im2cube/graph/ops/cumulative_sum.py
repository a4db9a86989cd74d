"""CumSum."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import FLOAT32, DType
from im2cube.graph import Imported, OnnxOp, Operator
from im2cube.graph.axes import data_axes
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun
from im2cube.model import NodeContext, Tensor


@dataclass(frozen=True)
class CumSum(Operator):
    """The running sums along one axis, in fp32."""

    axis: int
    exclusive: bool  # each sum leaves out its own element
    reverse: bool

    def working_type(self, requested: DType, source: Tensor) -> DType:
        return FLOAT32


def _axis(context: NodeContext) -> int:
    return context.axis(context.value(1).item())


def _import(context: NodeContext) -> Imported:
    if not context.is_constant(1):
        return Imported.on_host("an axis that is computed from data", [context.shape()])
    exclusive, reverse = (bool(context.attribute(name, 0)) for name in ("exclusive", "reverse"))
    return Imported(CumSum(_axis(context), exclusive, reverse), [context.shape()])


def _error(run: NodeRun) -> Bound:
    """The error of sums that are made in order, so that a term is rounded with each later one."""
    data, axis = run.data, run.operands[1].value
    share = data.value.shape[int(axis.item())] * SUMS.unit
    terms = share * np.abs(data.value) + (1 + share) * data.error
    return run.evaluate(run.node, [terms, axis])[0]


ONNX_OPS = (
    OnnxOp(
        "CumSum",
        data_axes(lambda context: [_axis(context)]),
        ErrorBound(_error, covers_inputs=True),
        _import,
    ),
)
