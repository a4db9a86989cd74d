"""A zoo model's recipe, read from its TOML file in `models/`."""

from dataclasses import dataclass, replace
from typing import Any

import tomli

from im2cube.common.files import bundled
from im2cube.inputs.preprocessing import Preprocessing

UNTRAINED_KEY = "im2cube.untrained"  # in the metadata of a model with seeded weights


@dataclass(frozen=True)
class BlockRecipe:
    kind: str
    out: int  # channels
    activation: str
    mid: int = 0  # channels inside the block, where it widens or narrows
    kernel: int = 3
    stride: int = 1
    squeeze: int = 0  # channels inside its squeeze-and-excite, where it has one


@dataclass(frozen=True)
class Architecture:
    family: str
    activation: str
    stem: int  # channels; `head` and `pooled_head` are channels too
    stages: list[list[BlockRecipe]]
    head: int = 0  # a pointwise conv before the global pool
    pooled_head: int = 0  # or one after it


@dataclass(frozen=True)
class Recipe:
    hub: str  # the repository of its weights
    architecture: Architecture
    preprocessing: Preprocessing


def read_recipe(name: str) -> Recipe:
    recipe = tomli.loads((bundled("models") / f"{name}.toml").read_text(encoding="utf-8"))
    layout = recipe["architecture"]
    stages = [
        [block for entry in stage for block in _blocks(layout["activation"], entry)]
        for stage in layout["stages"]
    ]
    architecture = Architecture(**layout | {"stages": stages})
    preprocessing = Preprocessing(**recipe["preprocessing"])
    return Recipe(recipe["hub"], architecture, preprocessing)


def _blocks(activation: str, entry: dict[str, Any]) -> list[BlockRecipe]:
    """Expand an entry's `repeat`. Only the first block has the stride."""
    repeat: int = entry.pop("repeat", 1)
    entry.setdefault("activation", activation)
    first = BlockRecipe(**entry)
    return [first] + [replace(first, stride=1)] * (repeat - 1)
