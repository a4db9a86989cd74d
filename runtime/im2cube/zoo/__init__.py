"""Models by name: the zoo's own, and any ONNX file on the Hugging Face hub."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from im2cube.common.files import bundled
from im2cube.errors import InputError, ModelError

if TYPE_CHECKING:
    from onnx import ModelProto

HUB_PREFIX = "hf:"
NAME = re.compile(r"[\w-]+")
Source = TypeVar("Source")


def names() -> list[str]:
    return sorted(path.stem for path in bundled("models").glob("*.toml"))


def sample_photo() -> Path:
    """A cup of espresso, ImageNet's class 967."""
    return bundled("models") / "coffee.png"


def resolve(
    model: Source, *, weights: Path | None = None, untrained: bool = False
) -> Source | Path | ModelProto:
    """Build a zoo model or download an `hf:` file. Anything else comes back unchanged."""
    if isinstance(model, str) and model in names():
        from im2cube.zoo.build import build_model

        return build_model(model, weights, untrained)
    if weights is not None or untrained:
        raise InputError(f"--weights and --untrained are for zoo models: {', '.join(names())}")
    if isinstance(model, str) and model.startswith(HUB_PREFIX):
        from im2cube.zoo.hub import download_onnx

        return download_onnx(model.removeprefix(HUB_PREFIX))
    if isinstance(model, str) and NAME.fullmatch(model) and not os.path.lexists(model):
        raise ModelError(f"{model} is neither a file nor one of {', '.join(names())}")
    return model
