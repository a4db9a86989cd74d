"""Operators that only the host runs, and that have no family among the other files.

The host runs any standard operator, declared or not. A declaration lets its batch size change.
"""

from im2cube.graph import OnnxOp, Role
from im2cube.graph.axes import all_axes, attribute_axis

ONNX_OPS = (
    OnnxOp("GatherElements", attribute_axis(0), pairs_by_position=True),
    OnnxOp("RoiAlign", all_axes, role=Role.SAMPLES),
    OnnxOp("ScatterElements", attribute_axis(0), pairs_by_position=True),
    OnnxOp("TopK", attribute_axis(-1)),
)
