"""Im2col, of the domain im2cube: the column matrix of a batch of images."""

from dataclasses import dataclass

from im2cube.graph import Imported, OnnxOp, Operator
from im2cube.graph.axes import image_axes
from im2cube.graph.rounding import EXACT
from im2cube.model import DOMAIN, NodeContext
from im2cube.model.arguments import check_own_node, im2col_window
from im2cube.model.windows import Window

TYPES = ("float16", "float32", "bfloat16", "bool", "int8", "uint8")


@dataclass(frozen=True)
class Im2col(Operator):
    """The column matrix of a window. A 3-D input is [N, C, H], unlike in `Tensor.nchw`."""

    window: Window

    moves_data = True

    @property
    def inserts_zeros(self) -> bool:
        return any(self.window.pads)


def _im2col(context: NodeContext) -> Imported:
    check_own_node(context, TYPES, "kernel_size", "dilation", "padding", "stride")
    window, shape = im2col_window(context.shape(), context.node.attributes)
    return Imported(Im2col(window), [shape])


ONNX_OPS = (OnnxOp("Im2col", image_axes, EXACT, _im2col, domain=DOMAIN),)
