"""Single operators on NumPy arrays. Further keyword arguments are `Session`'s."""

import functools
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from im2cube.common.arrays import FLOAT32, Array
from im2cube.common.options import Options
from im2cube.graph.ops.roll import normal_roll
from im2cube.model.arguments import Integers, integers
from im2cube.model.feeds import as_array
from im2cube.opening import resolve
from im2cube.ops import models
from im2cube.session import Session

__all__ = ["conv2d", "edge", "im2col", "roll"]

_CACHED_SESSIONS = 16


def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integers = 1,
    padding: Integers | str = 0,
    dilation: Integers = 1,
    groups: int = 1,
    device: str = "auto",
    **options: Any,
) -> Array:
    """Convolve x [N, C, H, W] with w [O, C / groups, kH, kW]. float64 is computed as float32.

    `padding` is a number, (height, width), (top, bottom, left, right), "same" or "valid".
    """
    feeds = _arrays(x=x, w=w) if bias is None else _arrays(x=x, w=w, bias=bias)
    if feeds["x"].dtype == np.float64:
        feeds["x"] = feeds["x"].astype(FLOAT32)
    arguments = _hashable(stride=stride, padding=padding, dilation=dilation, groups=groups)
    shapes = feeds["w"].shape, None if bias is None else feeds["bias"].shape
    return _run(models.conv_model, feeds, shapes + arguments, device, options)


def im2col(
    x: ArrayLike,
    kernel_size: Integers,
    dilation: Integers = 1,
    padding: Integers | str = 0,
    stride: Integers = 1,
    device: str = "auto",
    **options: Any,
) -> Array:
    """[N, C, H, W] to its columns, [N, C·kH·kW, OH·OW]. A 3-D input is [N, C, H].

    `padding` is a number, (height, width), (top, bottom, left, right), "same" or "valid".
    """
    given = _hashable(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)
    return _run(models.im2col_model, _arrays(x=x), given, device, options)


def roll(
    x: ArrayLike,
    shifts: Integers,
    dims: Integers | None = None,
    device: str = "auto",
    **options: Any,
) -> Array:
    """Shift x around along each of `dims`, or as if flattened when there are none."""
    feeds, listed = _arrays(x=x), integers("dims", () if dims is None else dims)
    totals = normal_roll(feeds["x"].shape, {"shifts": shifts, "dims": listed}).shifts
    axes = tuple(sorted({dim % len(totals) for dim in listed}))
    feeds["shifts"] = np.array([totals[axis] for axis in axes or [0]], np.int64)
    return _run(models.fed_roll_model, feeds, (axes,), device, options)


def edge(x: ArrayLike, device: str = "auto", **options: Any) -> Array:
    """The horizontal gradient of [..., H, W] over three rows, up to 255. The border is 0."""
    return _run(models.edge_model, _arrays(x=x), (), device, options)


def _arrays(**values: ArrayLike) -> dict[str, Array]:
    return {name: as_array(name, value) for name, value in values.items()}


def _hashable(**arguments: Any) -> tuple[object, ...]:
    """An operator's arguments as a key of the cache of sessions, with lists made tuples."""

    def plain(name: str, value: Any) -> object:
        if isinstance(value, int | str):
            return value
        values = integers(name, value)
        return values if np.iterable(value) else values[0]

    return tuple(plain(name, value) for name, value in arguments.items())


def _run(
    make_model: Callable[..., onnx.ModelProto],
    feeds: dict[str, Array],
    arguments: tuple[object, ...],
    device: str,
    options: dict[str, Any],
) -> Array:
    x = feeds["x"]
    checked = Options(device=device, **options)  # hashable, though the caller's values may not be
    session = _session(make_model, (x.shape, x.dtype, *arguments), checked)
    return session.run(None, feeds)[0]


@functools.lru_cache(_CACHED_SESSIONS)
def _session(
    make_model: Callable[..., onnx.ModelProto], arguments: tuple[object, ...], options: Options
) -> Session:
    model, options = resolve(make_model(*arguments), asdict(options))
    if options.device in ("npu", "sim"):  # their kernels take a shift in the tiling, never as data
        model = replace(model, static_inputs=tuple(each.name for each in model.inputs[1:]))
    return Session(model, **asdict(options))
