"""The shapes that inputs take, from the model and from the user."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Shape, is_float
from im2cube.errors import InputError
from im2cube.execution.batching import with_input_shapes
from im2cube.model import Model, ValueInfo, with_nested

DEFAULT_SIDE = 224
CHANNEL_COUNTS = (3, 1)  # RGB or grey


def with_shapes(model: Model, shapes: Mapping[str, Shape], batch: int | None) -> Model:
    """The model with these shapes, and this first dimension, declared for its inputs."""
    for name in shapes:
        input_named(model, name)
    inputs, refixed = [], {}
    for info in model.inputs:
        shape: list[int | str | None] = list(shapes.get(info.name, info.shape))
        if batch is not None and shape and info.name not in model.static_inputs:
            shape[0] = batch
        given = replace(info, ranked=True, usual=None) if info.name in shapes else info
        inputs.append(replace(given, shape=shape))
        if info.name in shapes or (shape != info.shape and isinstance(info.shape[0], int)):
            refixed[info.name] = default_shape(inputs[-1])
    resized = with_input_shapes(model, refixed)
    outputs = list(resized.outputs)
    if class_count(model):  # keep the declared classes, so that it still counts as a classifier
        outputs[0] = replace(outputs[0], shape=outputs[0].shape[:1] + model.outputs[0].shape[1:])
    return replace(resized, inputs=tuple(inputs), outputs=tuple(outputs))


def with_usual_shapes(model: Model, shapes: Mapping[str, Shape]) -> Model:
    """The model with these shapes as its inputs' usual ones. Sizes that it leaves open stay so."""
    sized = with_shapes(model, shapes, None)
    inputs = []
    for own, new in zip(model.inputs, sized.inputs, strict=True):
        shape = [b if isinstance(a, int) else a for a, b in zip(own.shape, new.shape, strict=False)]
        inputs.append(replace(own, shape=shape, usual=shapes.get(own.name, own.usual)))
    return replace(sized, inputs=tuple(inputs))


def input_named(model: Model, name: str) -> ValueInfo:
    for info in model.inputs:
        if info.name == name:
            return info
    raise InputError(f"the model has no input {name!r}; its inputs are {input_names(model)}")


def input_names(model: Model) -> str:
    return ", ".join(repr(info.name) for info in model.inputs) or "none"


def channel_axis(info: ValueInfo) -> int | None:
    """Where an image input keeps its channels: -3 for NCHW, -1 for NHWC, None if it is no image."""
    if len(info.shape) not in (3, 4):
        return None
    found = (axis for count in CHANNEL_COUNTS for axis in (-3, -1) if info.shape[axis] == count)
    all_open = not any(isinstance(size, int) for size in info.shape[-3:])
    return next(found, -3 if all_open else None)


def image_axes(channels: int) -> tuple[int, int]:
    """The axes of the height and the width, given that of the channels."""
    return (-2, -1) if channels == -3 else (-3, -2)


def default_shape(info: ValueInfo) -> Shape:
    """The input's shape, taking an open batch as 1 and the open sides of an image as 224."""
    info = info.as_usual
    shape = list(info.shape)
    if len(shape) == 4 and isinstance(shape[1], int) and channel_axis(info) != -1:
        defaults = {0: 1, 2: DEFAULT_SIDE, 3: DEFAULT_SIDE}
    elif len(shape) == 4 and isinstance(shape[3], int):
        defaults = {0: 1, 1: DEFAULT_SIDE, 2: DEFAULT_SIDE}
    else:
        defaults = {0: 1}
    sizes = [s if isinstance(s, int) else defaults.get(axis) for axis, s in enumerate(shape)]
    if None in sizes or not info.ranked:
        raise InputError(
            f"input {info.name!r} has the open shape {shape};"
            f" give its sizes, like --shape {info.name}:1,3,224,224"
        )
    return tuple(size for size in sizes if size is not None)


def has_row_for_each_item(model: Model, rows: object, inputs: Iterable[Sequence[object]]) -> bool:
    """Whether an output's first axis may be the batch. A detector's counts what it found."""
    if any(node.op_type == "NonMaxSuppression" for node in with_nested(model.nodes)):
        return False
    batches = [shape[0] for shape in inputs if shape]
    is_known = bool(batches) and all(isinstance(size, int) for size in (rows, *batches))
    return not is_known or rows in (1, *batches)


def class_count(model: Model) -> int | None:
    """How many classes the first output scores, if its declared shape is a classifier's."""
    shape = model.outputs[0].shape
    if shape and not has_row_for_each_item(model, shape[0], [i.shape for i in model.inputs]):
        return None
    sizes = [size for size in shape[1:] if size != 1]
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], int) else None


def photo_axis(info: ValueInfo, shape: Shape) -> int | None:
    """The channel axis, if the input is a batch of images."""
    if len(shape) != 4 or not (is_float(info.dtype) or info.dtype == np.uint8):
        return None
    axis = channel_axis(ValueInfo(info.name, list(shape), info.type, info.dtype))
    return axis if axis and shape[axis] in CHANNEL_COUNTS else None
