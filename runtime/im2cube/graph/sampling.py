"""Where each output element of a Resize or Upsample lies in the input."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.graph.context import NodeContext, Unhandled


@dataclass(frozen=True)
class Stretch:
    """One axis. The scale is a fraction, so that a position on a pixel is exactly on it."""

    size: int
    count: int  # the output's size
    scale: Fraction

    @property
    def is_identity(self) -> bool:
        return self.size == self.count and self.scale == 1


def stretches(context: NodeContext) -> list[Stretch]:
    shape, modern = context.shape(), context.node.opset >= 11 and context.node.op_type == "Resize"
    if (
        context.attribute("keep_aspect_ratio_policy", "stretch") != "stretch"
        or _transformation(context) == "tf_crop_and_resize"
    ):
        raise Unhandled
    axes = [context.axis(axis) for axis in context.attribute("axes", range(len(shape)))]
    sizes, scales = context.setting("sizes", 3), context.setting("scales", 2 if modern else 1)
    given = sizes or scales
    if len(given) != len(axes) or not all(0 < value < math.inf for value in given):
        raise ModelError(f"scales or sizes must be {len(axes)} positive numbers; got {given}")
    result = [Stretch(size, size, Fraction(1)) for size in shape]
    for axis, value in zip(axes, given, strict=True):
        scale = Fraction(value, shape[axis]) if sizes else _as_fraction(value)
        result[axis] = Stretch(shape[axis], int(shape[axis] * scale), scale)
    return result


def _as_fraction(scale: float) -> Fraction:
    """The float32 nearest to 0.7 stands for 7/10: it must turn 10 pixels into 7, not 6."""
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def interpolation(context: NodeContext) -> str:
    """Either "nearest" or "linear"."""
    mode: str = context.attribute("mode", "nearest").removeprefix("bi")
    if mode not in ("nearest", "linear") or context.attribute("antialias", 0):
        raise Unhandled
    return mode


def positions(context: NodeContext, stretch: Stretch) -> Array:
    """Input coordinates within the image: whole numbers if the mode is nearest."""
    exact = _coordinates(_transformation(context), stretch)
    if interpolation(context) == "nearest":
        exact = _round(context, stretch, exact)
    return np.clip(exact, 0, stretch.size - 1)


def _transformation(context: NodeContext) -> str:
    default = "half_pixel" if context.node.opset >= 11 else "asymmetric"
    return str(context.attribute("coordinate_transformation_mode", default))


def _coordinates(transformation: str, stretch: Stretch) -> Array:
    index = np.arange(stretch.count, dtype=np.float64)
    numerator, denominator = map(float, stretch.scale.as_integer_ratio())
    centres = (index + 0.5) * denominator / numerator
    match transformation:
        case "asymmetric":
            return index * denominator / numerator
        case "align_corners":
            return index * (stretch.size - 1) / max(stretch.count - 1, 1)
        case "pytorch_half_pixel" if stretch.count == 1:
            return index
        case "half_pixel" | "pytorch_half_pixel":
            return centres - 0.5
        case "half_pixel_symmetric":
            return (index + (1 - stretch.count) / 2) * denominator / numerator + (
                stretch.size - 1
            ) / 2
        case "tf_half_pixel_for_nn":
            return centres
    raise ModelError(f"coordinate_transformation_mode {transformation!r} is not one of ONNX's")


def _round(context: NodeContext, stretch: Stretch, coordinates: Array) -> Array:
    default = "round_prefer_floor"
    if context.node.opset < 11:
        default = "ceil" if stretch.scale < 1 else "floor"
    rounded: dict[str, Array] = {
        "round_prefer_floor": np.ceil(coordinates - 0.5),
        "round_prefer_ceil": np.floor(coordinates + 0.5),
        "floor": np.floor(coordinates),
        "ceil": np.ceil(coordinates),
    }
    if (mode := context.attribute("nearest_mode", default)) not in rounded:
        raise ModelError(f"nearest_mode must be one of {', '.join(rounded)}; got {mode!r}")
    return rounded[mode]
