"""Checks on arguments, which are the same for nodes of our own domain and for `im2cube.ops`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from im2cube.common.arrays import DType
from im2cube.errors import InputError, ModelError
from im2cube.model import NodeContext
from im2cube.model.windows import Pair, Window, same_pads

Integers: TypeAlias = int | Sequence[int]


def check_type(op_type: str, dtype: DType, types: Sequence[str]) -> None:
    if dtype.name not in types:
        raise InputError(f"{op_type} takes {', '.join(types)}; got {dtype}")


def integers(name: str, value: Any) -> tuple[int, ...]:
    """One whole number or several."""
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


def check_own_node(context: NodeContext, types: Sequence[str], *attributes: str) -> None:
    """ONNX has no schema to catch a misspelt attribute here."""
    node = context.node
    if (len(node.reads), len(node.writes)) != (1, 1):
        raise ModelError(f"expected 1 input and 1 output; got {node.inputs} and {node.outputs}")
    if unknown := node.attributes.keys() - attributes:
        known = ", ".join(attributes) or "none"
        raise ModelError(f"the attributes are {known}; got {', '.join(sorted(unknown))}")
    check_type(node.op_type, context.dtype, types)
