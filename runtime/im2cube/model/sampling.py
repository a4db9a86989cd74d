"""Where each output element of a Resize or Upsample lies in the input."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.model import NodeContext, Unhandled

# A position that is data is clamped to ± this many pixels, where fp32 still counts by ones.
FARTHEST = 2.0**22


@dataclass(frozen=True)
class Stretch:
    """One axis of a Resize. The scale is a fraction, so that a position on a pixel is exact."""

    size: int
    count: int  # the output's size
    scale: Fraction
    region: tuple[float, float] | None = None  # what is cropped first, as shares of the size

    @property
    def is_identity(self) -> bool:
        return self.size == self.count and self.scale == 1 and self.region in (None, (0, 1))


def stretches(context: NodeContext) -> list[Stretch]:
    shape, modern = context.shape(), context.node.opset >= 11 and context.node.op_type == "Resize"
    axes = [context.axis(axis) for axis in context.attribute("axes", range(len(shape)))]
    sizes, scales = context.setting("sizes", 3), context.setting("scales", 2 if modern else 1)
    given = sizes or scales
    # An empty batch, as after a detector that found nothing, stays empty.
    pairs = [pair for pair in zip(axes, given, strict=False) if (shape[pair[0]], pair[1]) != (0, 0)]
    if len(given) != len(axes) or not all(0 < value < math.inf for _, value in pairs):
        raise ModelError(f"scales or sizes must be {len(axes)} positive numbers; got {given}")
    factors = {a: Fraction(value, shape[a]) if sizes else _as_fraction(value) for a, value in pairs}
    half = Fraction(0)
    if sizes and (policy := context.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
        common = {"not_larger": min, "not_smaller": max}[policy](factors.values())
        factors, half = dict.fromkeys(factors, common), Fraction(1, 2)
    roi = context.setting("roi", 1) if _transformation(context) == "tf_crop_and_resize" else []
    regions = {axis: (roi[at], roi[len(axes) + at]) for at, axis in enumerate(axes) if roi}
    result = [Stretch(size, size, Fraction(1)) for size in shape]
    for axis, scale in factors.items():
        count = int(shape[axis] * scale + half)
        result[axis] = Stretch(shape[axis], count, scale, regions.get(axis))
    return result


def _as_fraction(scale: float) -> Fraction:
    """The float32 nearest to 0.7 stands for 7/10: it must turn 10 pixels into 7, not 6."""
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def interpolation(context: NodeContext) -> str:
    """The mode of a Resize that devices can run: "nearest", "linear" or "cubic"."""
    mode: str = context.attribute("mode", "nearest").removeprefix("bi")
    if mode not in ("nearest", "linear", "cubic"):
        raise ModelError(f"mode must be nearest, linear or cubic; got {mode!r}")
    if _transformation(context) == "tf_crop_and_resize":
        raise Unhandled("cropping")
    return mode


def positions(context: NodeContext, stretch: Stretch) -> Array:
    """Input coordinates within the image: whole numbers if the mode is nearest."""
    exact = coordinates(context, stretch)
    if interpolation(context) == "nearest":
        return nearest(context, stretch, exact)
    return np.clip(exact, 0, stretch.size - 1)


def _transformation(context: NodeContext) -> str:
    default = "half_pixel" if context.node.opset >= 11 else "asymmetric"
    return str(context.attribute("coordinate_transformation_mode", default))


def coordinates(context: NodeContext, stretch: Stretch) -> Array:
    """Where each output element lies in the input. That may be outside the image."""
    index = np.arange(stretch.count, dtype=np.float64)
    numerator, denominator = map(float, stretch.scale.as_integer_ratio())
    centres = (index + 0.5) * denominator / numerator
    match transformation := _transformation(context):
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
        case "tf_crop_and_resize":
            start, end = np.multiply(stretch.region or (0, 1), stretch.size - 1)
            middle = np.array([(start + end) / 2])
            return np.linspace(start, end, stretch.count) if stretch.count > 1 else middle
    raise ModelError(f"coordinate_transformation_mode {transformation!r} is not one of ONNX's")


def nearest(context: NodeContext, stretch: Stretch, exact: Array) -> Array:
    default = "round_prefer_floor"
    if context.node.opset < 11:
        default = "ceil" if stretch.scale < 1 else "floor"
    rounded: dict[str, Array] = {
        "round_prefer_floor": np.ceil(exact - 0.5),
        "round_prefer_ceil": np.floor(exact + 0.5),
        "floor": np.floor(exact),
        "ceil": np.ceil(exact),
    }
    if (mode := context.attribute("nearest_mode", default)) not in rounded:
        raise ModelError(f"nearest_mode must be one of {', '.join(rounded)}; got {mode!r}")
    return np.clip(rounded[mode], 0, stretch.size - 1)
