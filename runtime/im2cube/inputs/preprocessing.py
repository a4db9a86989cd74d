"""A model's preprocessing of photos, and its entry in the ONNX metadata."""

import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import Array, is_float
from im2cube.common.documents import DocumentFormat
from im2cube.common.options import switch
from im2cube.errors import InputError, ModelError
from im2cube.inputs.shapes import channel_axis, class_count
from im2cube.model import Model

METADATA_KEY = "im2cube.preprocessing"
# Version 1 has no `letterbox`.
_FORMAT = DocumentFormat("usable", 2, ModelError, needs_version=False)
INTERPOLATIONS = ("bilinear", "bicubic")
SMALLEST_CROP = 0.01
LARGEST_VALUE = 10  # a mean or std beyond this was meant for pixels in 0–255
# What `--preprocess` names: the settings in which each differs from the model's own.
PRESETS: dict[str, dict[str, Any]] = {
    "imagenet": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "tensorflow": {"mean": (0.5,), "std": (0.5,)},
    "ultralytics": {"mean": (0.0,), "std": (1.0,), "crop": None, "letterbox": True},
    "raw": {"mean": (0.0,), "std": (1 / 255,)},
}
_CHOICES = (
    "the model does not say how a photo's pixels are scaled. Give --preprocess imagenet (as in"
    " torchvision and timm), --preprocess tensorflow (-1 to 1), --preprocess ultralytics (0 to 1,"
    " in a letterbox) or --preprocess raw (0 to 255, as in YOLOX); or both --mean and --std."
    " In Python, pass such a name as `preprocessing`."
)


@dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes a tensor.

    It is resized and cropped, its pixels are scaled to 0–1, and they become (x − mean) / std.
    `mean` and `std` hold one value, or one each for red, green and blue. None is for a value
    that nobody has given: a photo can then become bytes, but not floats.
    """

    mean: tuple[float, ...] | None = PRESETS["imagenet"]["mean"]
    std: tuple[float, ...] | None = PRESETS["imagenet"]["std"]
    crop: float | None = 0.875  # the share of the shorter side to keep; None stretches
    interpolation: str = "bilinear"
    bgr: bool = False
    letterbox: bool = False  # keep the whole photo and its proportions, between grey bars

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            if getattr(self, name) is None:
                continue
            values = tuple(getattr(self, name))  # JSON and TOML give lists
            if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
                raise InputError(f"{name} must be one or three finite numbers; got {list(values)}")
            if max(map(abs, values)) > LARGEST_VALUE:
                raise InputError(
                    f"{name} applies to pixels in 0-1, so divide it by 255; got {list(values)}"
                )
            object.__setattr__(self, name, values)
        for name in ("bgr", "letterbox"):
            object.__setattr__(self, name, switch(name, getattr(self, name)))
        if self.std and min(self.std) <= 0:
            raise InputError(f"std must be above 0; got {list(self.std)}")
        if self.crop is not None and not SMALLEST_CROP <= self.crop <= 1:
            raise InputError(f"crop must be from {SMALLEST_CROP} to 1; got {self.crop}")
        if self.letterbox and self.crop is not None:
            raise InputError(f"a letterbox keeps the whole photo; got a crop of {self.crop}")
        if self.interpolation not in INTERPOLATIONS:
            expected = " or ".join(INTERPOLATIONS)
            raise InputError(f"interpolation must be {expected}; got {self.interpolation!r}")

    @classmethod
    def of(cls, model: Model) -> Self:
        """The settings in the model's metadata, or else no scaling, and a crop for classifiers."""
        if METADATA_KEY not in model.metadata:
            plain = cls() if class_count(model) else cls(crop=None)
            takes_floats = any(is_float(i.dtype) and channel_axis(i) for i in model.inputs)
            return replace(plain, mean=None, std=None) if takes_floats else plain
        name = f"the model's {METADATA_KEY} metadata"
        with _FORMAT.parse(model.metadata[METADATA_KEY], name) as settings:
            del settings["format_version"]
            return cls(**settings)

    def with_preset(self, name: str) -> Self:
        """These settings, with the scaling that a name in `PRESETS` stands for."""
        if name not in PRESETS:
            raise InputError(f"--preprocess must be one of {', '.join(PRESETS)}; got {name!r}")
        return replace(self, **PRESETS[name])

    @property
    def has_scaling(self) -> bool:
        return self.mean is not None and self.std is not None

    def check_scaling(self) -> None:
        """Refuse to go on without a scaling, since a wrong guess gives plausible, wrong results."""
        if not self.has_scaling:
            raise InputError(_CHOICES)

    def scale_and_shift(self, channels: int) -> tuple[Array, Array]:
        """What to multiply pixels in 0–255 by, and then to add: one value, or R, G and B."""
        self.check_scaling()
        mean, std = np.array(self.mean), np.array(self.std)
        if channels == 1:
            mean, std = mean.mean(keepdims=True), std.mean(keepdims=True)
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)

    def as_metadata(self) -> dict[str, str]:
        self.check_scaling()  # a reader takes a missing value for ImageNet's
        settings = {"format_version": _FORMAT.version, **asdict(self)}
        return {METADATA_KEY: json.dumps(settings)}
