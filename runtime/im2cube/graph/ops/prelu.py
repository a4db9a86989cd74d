"""PRelu, with slopes of any shape. With one slope, it is a leaky ReLU."""

from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.graph.axes import no_axes
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.formula import import_formula
from im2cube.graph.rounding import ErrorBound, product_error
from im2cube.graph.terms import apply
from im2cube.model import NodeContext
from im2cube.model.indexing import broadcast_shape


def _prelu(context: NodeContext) -> Imported:
    shape = context.shape()
    if broadcast_shape(context) != shape:
        raise ModelError(f"the slope {list(context.shape(1))} does not broadcast to {list(shape)}")
    if context.is_constant(1) and context.value(1).size == 1:
        return Imported(Activation("leaky_relu", float(context.value(1).item())), [shape])
    return import_formula(
        context, lambda x, slope: apply("min", x, 0) * slope + apply("max", x, 0), shape, 2
    )


ONNX_OPS = (OnnxOp("PRelu", no_axes, ErrorBound(product_error), _prelu, is_parametric=True),)
