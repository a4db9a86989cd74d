"""Im2col, of the domain im2cube: the column matrix of a batch of images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from im2cube.common.arrays import Shape
from im2cube.errors import InputError
from im2cube.graph import Imported, OnnxOp, Operator
from im2cube.graph.rounding import EXACT
from im2cube.model import DOMAIN, NodeContext
from im2cube.model.arguments import bounded, check_own_node, resolve_padding
from im2cube.model.windows import Pair, Window

TYPES = ("float16", "float32", "bfloat16", "bool", "int8", "uint8")
MAX_KERNEL = MAX_DILATION = MAX_PADDING = 255
MAX_STRIDE = 63


@dataclass(frozen=True)
class Im2col(Operator):
    """A 3-D input is [N, C, H] with a width of 1, unlike `Tensor.nchw`."""

    window: Window

    moves_data = True

    @property
    def inserts_zeros(self) -> bool:
        return any(self.window.pads)


def im2col_window(shape: Shape, arguments: Mapping[str, Any]) -> tuple[Window, Shape]:
    """The window and the output's shape. For a 3-D input, single numbers are for the height."""
    if len(shape) not in (3, 4):
        raise InputError(f"Im2col takes [N, C, H, W] or [N, C, H]; got shape {list(shape)}")
    flat = len(shape) == 3

    def pair(name: str, default: int | None, most: int) -> Pair:
        values = bounded(name, arguments.get(name, default), (1, 2), 1, most)
        return values[0], 1 if flat and len(values) == 1 else values[-1]

    kernel = pair("kernel_size", None, MAX_KERNEL)
    window = Window(kernel, pair("stride", 1, MAX_STRIDE), pair("dilation", 1, MAX_DILATION))
    padding = arguments.get("padding", 0)
    if flat and not isinstance(padding, str):
        pads = bounded("padding", padding, (1, 2, 4), 0, MAX_PADDING)
        padding = (*pads, 0) if len(pads) == 1 else pads
    image = shape[2], 1 if flat else shape[3]
    window = resolve_padding(padding, image, window, MAX_PADDING)
    if flat and (kernel[1] != 1 or any(window.pads[2:])):
        raise InputError(
            "a 3-D input is [N, C, H], so the width's kernel_size must be 1 and its padding 0; "
            f"got {kernel[1]} and {window.pads[2:]}"
        )
    rows, columns = window.output_size(*image)
    return window, (shape[0], shape[1] * kernel[0] * kernel[1], rows * columns)


def _im2col(context: NodeContext) -> Imported:
    check_own_node(context, TYPES, "kernel_size", "dilation", "padding", "stride")
    window, shape = im2col_window(context.shape(), context.node.attributes)
    return Imported(Im2col(window), [shape])


ONNX_OPS = (OnnxOp("Im2col", EXACT, _im2col, domain=DOMAIN),)
