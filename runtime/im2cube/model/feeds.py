"""Checking what is fed to a model, and changing the shapes that it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from im2cube.common.arrays import BFLOAT16, Array, DType, Shape
from im2cube.common.wording import abridge
from im2cube.errors import InputError
from im2cube.model import Model, ValueInfo
from im2cube.model.limits import MAX_ELEMENTS, check_size


def check_feeds(model: Model, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Each input as a contiguous array of the model's type. Good arrays are not copied."""
    if not isinstance(feeds, Mapping):
        raise InputError(
            f"inputs must be a dict with the keys {_names(model)}; got {type(feeds).__name__}"
        )
    if len(feeds) != len(model.inputs) or any(value.name not in feeds for value in model.inputs):
        given = abridge([repr(name) for name in feeds]) or "none"
        raise InputError(f"the model's inputs are {_names(model)}; got {given}")
    return {value.name: check_feed(value, feeds[value.name]) for value in model.inputs}


def _names(model: Model) -> str:
    return abridge([repr(value.name) for value in model.inputs]) or "none"


def as_array(name: str, feed: Any) -> Array:
    """A caller's input as an array, which shares its memory where it can."""
    try:
        if hasattr(feed, "__dlpack__") and not isinstance(feed, np.ndarray):
            try:
                return np.from_dlpack(feed)
            except Exception:
                if not hasattr(feed, "__array__"):  # which may know more types, or copy to the host
                    raise
        array = np.asarray(feed)
        is_wrapped = array.dtype == object and not isinstance(feed, np.ndarray)
        if is_wrapped and not all(isinstance(each, str | bytes) for each in array.flat):
            raise TypeError(f"got {type(feed).__name__}")
    except Exception as error:  # the object's own code may raise any type
        raise InputError(f"input {name!r} must be an array of regular shape: {error}") from error
    return array


def check_feed(value: ValueInfo, feed: ArrayLike) -> Array:
    array = feed if type(feed) is np.ndarray else as_array(value.name, feed)
    if array.dtype != value.dtype and not _converts(array, value.dtype):
        raise InputError(f"input {value.name!r} must have type {value.dtype}; got {array.dtype}")
    if value.ranked and not _fits(array.shape, value):
        if not _fits((1, *array.shape), value):
            raise _shape_error(value, array.shape)
        array = array[np.newaxis]
    if array.size > MAX_ELEMENTS:
        check_size(f"input {value.name!r}", array.shape, value.dtype)
    if array.dtype == value.dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, value.dtype, order="C")


def _converts(array: Array, dtype: DType) -> bool:
    """Whether a feed may be converted to the model's type.

    Floats may be rounded. Integers fed as floats are refused: they are usually raw pixels.
    """
    if all(each.kind == "f" or each == BFLOAT16 for each in (array.dtype, dtype)):
        return True
    if array.dtype.kind in "iu" and dtype.kind in "iu":
        return np.array_equal(array.astype(dtype), array)
    return array.dtype.kind == "U" and dtype.kind == "O"


def _fits(shape: Shape, value: ValueInfo) -> bool:
    return len(shape) == len(value.shape) and all(
        size == wanted or not isinstance(wanted, int)
        for size, wanted in zip(shape, value.shape, strict=True)
    )


def _shape_error(value: ValueInfo, shape: Sequence[int]) -> InputError:
    wanted = ", ".join("?" if size is None else str(size) for size in value.shape)
    hint = ""
    if len(shape) == 4 and _fits((shape[0], shape[3], shape[1], shape[2]), value):
        hint = ", which looks like NHWC where the model takes NCHW"
    return InputError(f"input {value.name!r} must have shape [{wanted}]; got {list(shape)}{hint}")


def declare_shapes(model: Model, shapes: Mapping[str, Shape]) -> Model:
    """The model with these shapes for its inputs, and its nodes unchanged."""
    values = {value.name: value for value in model.inputs}
    changed = False
    for name, shape in shapes.items():
        if name not in values:
            raise InputError(f"the model's inputs are {_names(model)}; got {name!r}")
        value = values[name]
        check_size(f"input {name!r}", shape, value.dtype)
        if not value.ranked or _fits(shape, value):
            continue
        if len(shape) != len(value.shape):
            raise _shape_error(value, shape)
        values[name], changed = replace(value, shape=list(shape)), True
    if not changed:
        return model
    outputs = tuple(replace(value, shape=[None] * len(value.shape)) for value in model.outputs)
    return replace(model, inputs=tuple(values.values()), outputs=outputs)
