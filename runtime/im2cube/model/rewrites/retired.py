"""Operators that ONNX has dropped or redefined, but that older converters wrote."""

import sys

import numpy as np

from im2cube.errors import ModelError
from im2cube.model import Emit, Node
from im2cube.model.rewrites import Rewrite


def _affine(node: Node, emit: Emit) -> None:
    scaled = emit("Mul", node.inputs[0], node.attributes.get("alpha", 1.0), name=node.name)
    emit("Add", scaled, node.attributes.get("beta", 0.0))


def _image_scaler(node: Node, emit: Emit) -> None:
    scaled = emit("Mul", node.inputs[0], node.attributes.get("scale", 1.0), name=node.name)
    if any(bias := node.attributes.get("bias", ())):
        emit("Add", scaled, np.reshape(bias, (-1, 1, 1)))


def _crop(node: Node, emit: Emit) -> None:
    """Emits a Crop as a Slice. `scale`, if given, is the height and width that are kept."""
    border, size = node.attributes.get("border", []), node.attributes.get("scale", [])
    if len(border) != 4 or len(size) not in (0, 2) or min(border + size) < 0:
        raise ModelError(
            f"border must be 4 sizes, and scale 2 if it is given; got {border} and {size}"
        )
    left, top, right, bottom = border
    ends = np.add((top, left), size) if size else (-bottom or sys.maxsize, -right or sys.maxsize)
    emit("Slice", node.inputs[0], (top, left), ends, (2, 3), name=node.name)


def _group_normalization(node: Node, emit: Emit) -> None:
    """Emits today's GroupNormalization, with a scale and a bias for each channel.

    Until opset 21, the channels of a group shared one scale and one bias.
    """
    (x, *weights), groups = node.inputs, node.attributes["num_groups"]
    group_size = emit("Div", emit("Shape", x, start=1, end=2), [groups])
    weights = [
        emit("Reshape", emit("Expand", emit("Reshape", each, (groups, -1)), group_size), [-1])
        for each in weights
    ]
    emit("GroupNormalization", x, *weights, name=node.name, **node.attributes)


REWRITES = (
    Rewrite("Affine", _affine),
    Rewrite("Crop", _crop),
    Rewrite("GroupNormalization", _group_normalization, opsets=range(18, 21)),
    Rewrite("ImageScaler", _image_scaler),
)
