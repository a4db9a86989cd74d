"""The arguments and limits of Im2col, Roll and Edge: the same for nodes and for `im2cube.ops`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from im2cube.common.arrays import DType, Shape
from im2cube.errors import InputError
from im2cube.graph.ops.roll import Roll
from im2cube.graph.windows import Pair, Window, same_pads

Integers: TypeAlias = int | Sequence[int]

TYPES = {
    "Im2col": ("float16", "float32", "bfloat16", "bool", "int8", "uint8"),
    "Roll": ("float16", "float32", "bfloat16", "bool", "int8", "uint8", "int32", "uint32", "int64"),
    "Edge": ("float16", "float32"),
}
MAX_KERNEL = MAX_DILATION = MAX_PADDING = 255
MAX_STRIDE = 63
MAX_ROLL_RANK = 8


def check_type(op_type: str, dtype: DType) -> None:
    if dtype.name not in TYPES[op_type]:
        raise InputError(f"{op_type} takes {', '.join(TYPES[op_type])}; got {dtype}")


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


def normal_roll(shape: Shape, arguments: Mapping[str, Any]) -> Roll:
    rank = len(shape)
    if rank > MAX_ROLL_RANK:
        raise InputError(f"Roll takes a rank from 0 to {MAX_ROLL_RANK}; got {rank}")
    shifts = integers("shifts", arguments.get("shifts"))
    dims = integers("dims", arguments.get("dims", ()))
    if not dims:
        if len(shifts) != 1:
            raise InputError(f"shifts must be 1 value when there are no dims; got {shifts}")
        shape, dims = (int(np.prod(shape)),), (0,)
    elif rank == 0:
        raise InputError(f"dims must be empty for a 0-D input; got {dims}")
    elif len(shifts) != len(dims):
        raise InputError(f"shifts and dims must have the same length; got {shifts} and {dims}")
    elif not all(-rank <= dim < rank for dim in dims):
        raise InputError(f"dims must be from {-rank} to {rank - 1}; got {dims}")
    totals = [0] * len(shape)
    for shift, dim in zip(shifts, dims, strict=True):
        totals[dim] = (totals[dim] + shift) % max(shape[dim], 1)
    return Roll(shape, tuple(totals))


def check_edge(shape: Shape) -> None:
    if len(shape) < 2:
        raise InputError(f"Edge takes [..., H, W], a rank of at least 2; got shape {list(shape)}")
