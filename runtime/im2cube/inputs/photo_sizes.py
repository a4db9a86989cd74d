"""Whether a model takes the size that photos came to, where it leaves an input's sides open."""

from collections.abc import Mapping

import numpy as np

from im2cube.common.arrays import Array, Shape, Values
from im2cube.errors import InputError, ModelError
from im2cube.execution.pipeline import import_graph
from im2cube.inputs.shapes import DEFAULT_SIDE, channel_axis, image_axes
from im2cube.model import Model, ValueInfo

# A net that halves its image and joins the levels again needs sides that are multiples of these.
_STRIDES = (32, 64)


def open_sides(info: ValueInfo) -> list[int]:
    """The axes of an image input's height and width, of those whose size a photo decides."""
    axis = channel_axis(info := info.as_usual)
    sides = () if axis is None else image_axes(axis)
    return [side for side in sides if not isinstance(info.shape[side], int)]


def check_photo_sizes(model: Model, feeds: Values, photos: Mapping[str, str]) -> None:
    """Refuses photos at a size that the model's nodes cannot take, and names one that they can.

    `photos` has the file of each input that was fed one.
    """
    if (failure := _failure(model, feeds)) is None:
        return
    sides = {info.name: open_sides(info) for info in model.inputs if info.name in photos}
    info = next(info for info in model.inputs if info.name in photos)
    height, width = (feeds[info.name].shape[side] for side in image_axes(channel_axis(info) or -3))
    cause = f"the model cannot take the photo {photos[info.name]} at {width}×{height}"
    for stride in (*_STRIDES, None):
        shapes = {name: _rounded(feeds[name], axes, stride) for name, axes in sides.items()}
        blank = {name: np.zeros(shape, feeds[name].dtype) for name, shape in shapes.items()}
        if _failure(model, {**feeds, **blank}) is None:
            raise InputError(f"{cause}; give a size that it takes, such as {_flags(shapes)}")
    raise InputError(
        f"{cause}; give the size that it was made for, in the form {_flags(shapes)}",
        f"At this size, {failure}",
    )


def _failure(model: Model, feeds: Values) -> ModelError | None:
    try:
        import_graph(model, feeds, [output.name for output in model.outputs])
    except ModelError as error:
        return error
    return None


def _rounded(image: Array, sides: list[int], stride: int | None) -> Shape:
    """The shape with these sides at the nearest multiple of the stride, or else the usual side."""
    shape = list(image.shape)
    for side in sides:
        shape[side] = max(round(shape[side] / stride), 1) * stride if stride else DEFAULT_SIDE
    return tuple(shape)


def _flags(shapes: Mapping[str, Shape]) -> str:
    return " ".join(f"--shape {name}:{','.join(map(str, s))}" for name, s in shapes.items())
