"""PRelu, with a slope for each channel. With one slope, it is a leaky ReLU."""

from dataclasses import dataclass

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.graph.context import NodeContext
from im2cube.graph.indexing import along_axis, broadcast_shape
from im2cube.graph.onnx_op import Imported, OnnxOp
from im2cube.graph.ops.activation import Activation
from im2cube.graph.rounding import ErrorBound, product_error
from im2cube.graph.steps import Operator


@dataclass(frozen=True, eq=False)
class PRelu(Operator):
    slope: Array  # [C]

    is_batchwise = True

    def rounded_constants(self) -> tuple[Array]:
        return (self.slope,)


def _prelu(context: NodeContext) -> Imported:
    shape = context.shape()
    if broadcast_shape(context) != shape:
        raise ModelError(f"the slope {list(context.shape(1))} does not broadcast to {list(shape)}")
    if context.value(1).size == 1:
        return Imported(Activation("leaky_relu", float(context.value(1).item())), [shape])
    slope = along_axis(context.value(1), shape, -1 if context.channels_last else 1)
    return Imported(None if slope is None else PRelu(slope), [shape])


ONNX_OPS = (
    OnnxOp(
        "PRelu", ErrorBound(product_error), _prelu, is_parametric=True, takes_either_layout=True
    ),
)
