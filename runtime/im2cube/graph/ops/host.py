"""Operators that only the host runs, and that have no family among the other files.

The host runs any standard operator, declared or not. A declaration lets its batch size change.
"""

from collections.abc import Iterable

from im2cube.graph import OnnxOp, Role, host_only
from im2cube.graph.axes import all_axes, attribute_axis, data_axes
from im2cube.model import NodeContext


def _recurrent_axes(context: NodeContext, index: int) -> Iterable[int]:
    """Every axis but the batch, which only the input and the initial states have."""
    if index not in (0, 5, 6):
        return all_axes(context, index)
    return (1, 2) if context.attribute("layout", 0) else (0, 2)


ONNX_OPS = (
    OnnxOp("CumSum", data_axes(lambda context: [context.axis(context.value(1).item())])),
    OnnxOp("GatherElements", attribute_axis(0), pairs_by_position=True),
    OnnxOp("GridSample", lambda context, index: all_axes(context, index)[1:], role=Role.SAMPLES),
    OnnxOp("RoiAlign", all_axes, role=Role.SAMPLES),
    OnnxOp("ScatterElements", attribute_axis(0), pairs_by_position=True),
    OnnxOp("TopK", attribute_axis(-1)),
    *host_only("GRU LSTM RNN", _recurrent_axes),
)
