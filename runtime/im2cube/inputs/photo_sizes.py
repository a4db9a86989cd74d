"""Whether a model takes the size that photos came to, where it leaves an input's sides open."""

from collections.abc import Container, Mapping

import numpy as np

from im2cube.common.arrays import Array, Shape, Values
from im2cube.errors import InputError, ModelError
from im2cube.execution.pipeline import import_graph
from im2cube.inputs.shapes import DEFAULT_SIDE, channel_axis, image_axes, input_named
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
    name = next(info.name for info in model.inputs if info.name in photos)
    cause = f"the model cannot take the photo {photos[name]} at {_size(model, name, feeds)}"
    blank, is_taken = _nearest(model, feeds, photos)
    if is_taken:
        raise InputError(f"{cause}; give a size that it takes, such as {_flags(blank)}")
    raise InputError(
        f"{cause}; give the size that it was made for, in the form {_flags(blank)}",
        f"At this size, {failure}",
    )


def blame_image_size(model: Model, feeds: Values, error: ModelError) -> None:
    """Raises an error of planning in terms of an image's size, if another size would mend it."""
    data = feeds.keys() - model.static_inputs
    names = [info.name for info in model.inputs if info.name in data and open_sides(info)]
    if not names or str(_failure(model, feeds)) != str(error):
        return
    blank, is_taken = _nearest(model, feeds, names)
    if is_taken:
        name = next(name for name in names if blank[name].shape != feeds[name].shape)
        raise ModelError(
            f"the model cannot take an image of {_size(model, name, feeds)} in input {name!r};"
            f" give a size that it takes, such as {_size(model, name, blank)}",
            f"At this size, {error}",
        ) from None


def _size(model: Model, name: str, feeds: Values) -> str:
    axes = image_axes(channel_axis(input_named(model, name)) or -3)
    height, width = (feeds[name].shape[side] for side in axes)
    return f"{width}×{height}"


def _nearest(model: Model, feeds: Values, names: Container[str]) -> tuple[Values, bool]:
    """Blank images for these inputs at a likelier size, and whether the model takes them."""
    sides = {info.name: open_sides(info) for info in model.inputs if info.name in names}
    for stride in (*_STRIDES, None):
        blank = {
            name: np.broadcast_to(
                np.zeros((), feeds[name].dtype), _rounded(feeds[name], axes, stride)
            )
            for name, axes in sides.items()
        }
        if _failure(model, {**feeds, **blank}) is None:
            return blank, True
    return blank, False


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


def _flags(feeds: Values) -> str:
    return " ".join(f"--shape {name}:{','.join(map(str, x.shape))}" for name, x in feeds.items())
