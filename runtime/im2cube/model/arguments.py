"""Checks on operators' arguments and types, shared by importers, the reference and `ops`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from im2cube.common.arrays import UINT8, DType, Shape, is_float
from im2cube.common.wording import counted
from im2cube.errors import InputError, ModelError
from im2cube.model import NodeContext
from im2cube.model.protos import to_dtype
from im2cube.model.windows import Pair, Window, same_pads

Integers: TypeAlias = int | Sequence[int]

# Im2col's limits.
MAX_KERNEL = MAX_DILATION = MAX_PADDING = 255
MAX_STRIDE = 63


def check_type(op_type: str, dtype: DType, types: Sequence[str]) -> None:
    if dtype.name not in types:
        raise InputError(f"{op_type} takes {', '.join(types)}; got {dtype}")


def integers(name: str, value: Any) -> tuple[int, ...]:
    """An argument that is one whole number or several, as a tuple."""
    values = tuple(value) if np.iterable(value) else (value,)
    if not all(isinstance(each, int | np.integer) for each in values):
        raise InputError(f"{name} must be whole numbers; got {value!r}")
    return tuple(map(int, values))


def bounded(
    name: str, value: Any, lengths: tuple[int, ...], least: int, most: int
) -> tuple[int, ...]:
    values = integers(name, value)
    if len(values) not in lengths:
        counts = " or ".join(map(str, lengths))
        raise InputError(f"{name} must have {counts} values; got {value!r}")
    if not all(least <= each <= most for each in values):
        raise InputError(f"{name} must be from {least} to {most}; got {value!r}")
    return values


def resolve_padding(padding: Any, image: Pair, window: Window, most: int) -> Window:
    """The window with pads: one number, (height, width), four sides, "same" or "valid"."""
    name = "padding"
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise InputError(f'padding must be numbers, "same" or "valid"; got {padding!r}')
        name = f"padding {padding!r}"
        rows, columns = map(same_pads, image, window.span, window.strides)
        padding = rows + columns if padding == "same" else 0
    pads = bounded(name, padding, (1, 2, 4), 0, most)
    top, bottom, left, right = (pads[side * len(pads) // 4] for side in range(4))
    window = Window(window.kernel, window.strides, window.dilations, (top, bottom, left, right))
    if min(window.output_size(*image)) < 1:
        raise InputError(
            f"the output size must be at least 1; got {window.output_size(*image)}, because "
            f"kernel_size {window.kernel} with dilation {window.dilations} does not fit "
            f"an image of {image} with padding {window.pads}"
        )
    return window


def im2col_window(shape: Shape, arguments: Mapping[str, Any]) -> tuple[Window, Shape]:
    """Im2col's window and output shape. For a 3-D input, single numbers are for the height."""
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


def check_own_node(
    context: NodeContext, types: Sequence[str], *attributes: str, inputs: int = 1
) -> None:
    """Checks a node of the domain im2cube, for which ONNX has no schema to catch a mistake."""
    node = context.node
    if (len(node.reads), len(node.writes)) != (inputs, 1):
        expected = f"{counted(inputs, 'input')} and 1 output"
        raise ModelError(f"expected {expected}; got {node.inputs} and {node.outputs}")
    if unknown := node.attributes.keys() - attributes:
        known = ", ".join(attributes) or "none"
        raise ModelError(f"the attributes are {known}; got {', '.join(sorted(unknown))}")
    check_type(node.op_type, context.dtype, types)


def check_width(dtype: DType) -> None:
    """Refuses a tensor that is quantized to small floats, rather than to integers."""
    if is_float(dtype):
        raise ModelError(
            f"it is quantized to {dtype.name}, but only integers are supported: quantize the"
            " float model to int8 or uint8, as `im2cube quantize` does"
        )


def result_type(context: NodeContext) -> DType:
    """The type that a QuantizeLinear or a DequantizeLinear writes."""
    if declared := context.attribute("output_dtype", 0):
        return to_dtype(declared)
    if context.node.op_type == "DequantizeLinear":
        return context.tensors[context.node.inputs[1]].dtype
    return context.tensors[context.node.inputs[2]].dtype if context.has(2) else UINT8
