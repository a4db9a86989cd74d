"""Ways to divide a tensor among the groups of cores, each a Cube core and its two Vector cores.

Where one layer writes a tensor under the split that the next reads it under, no data crosses
between groups, and the barrier among all cores can be left out.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from im2cube.a2.stages import Stored
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.cycles import Numbers
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.common.integers import ceil_div
from im2cube.common.options import Options


@dataclass(frozen=True)
class Split:
    """A division of a tensor: group g owns the indices from g·size up to (g + 1)·size.

    A batch is only ever split by images.
    """

    by: Literal["images", "planes", "pixels"]
    size: int


def by_planes(desc: TensorDesc, chip: Chip) -> Split:
    return Split("planes", ceil_div(desc.c1, chip.cube_cores))


def is_vector(desc: TensorDesc) -> bool:
    """Whether a tensor is one planar image of one pixel, such as a classifier's scores."""
    return desc.layout is Layout.PLANAR and desc.nchw[0] == desc.pixels == 1


def output_splits(result: TensorDesc, chip: Chip) -> list[Split]:
    batch, _, height, width = result.nchw
    if batch > 1:
        return [Split("images", ceil_div(batch, chip.cube_cores))]
    rows = ceil_div(height, chip.cube_cores)
    return [by_planes(result, chip), Split("pixels", rows * width)]


def prefetch_cycles(split: Split | None, chip: Chip, options: Options) -> float:
    """How long a stage's weights are sure to load before it may start: the barrier among all cores.

    A stage that reads its input under a `split` may have none before it.
    """
    return options.barrier_us * chip.mhz if options.fuse and split is None else 0.0


def buffer_splits(*uses: tuple[Stored | None, Split | None]) -> dict[Stored, Hashable]:
    """A stage's `splits`. Slices from different planes of a buffer divide it differently."""
    found: dict[Stored, Hashable] = {}
    for tensor, split in uses:
        if tensor:
            owners = (split, tensor.offset) if split and split.by == "planes" else split
            found[tensor] = owners if found.get(tensor, owners) == owners else None
    return found


@dataclass(frozen=True)
class Items:
    """A kernel's work for one image: bands of pixels times panels of planes."""

    bands: Numbers
    band_pixels: Numbers
    panels: Numbers
    panel_planes: Numbers

    def for_each_group(self, split: Split | None, batch: int, chip: Chip) -> Numbers:
        """How many consecutive items each group takes, or 0 if no count matches the split.

        Under a split by planes the items must be numbered panel by panel; under any other, band
        by band.
        """
        if split is None:
            return ceil_div(batch * self.bands * self.panels, chip.cube_cores)
        if split.by == "images":
            return split.size * self.bands * self.panels
        is_planes = split.by == "planes"
        size, others = (
            (self.panel_planes, self.bands) if is_planes else (self.band_pixels, self.panels)
        )
        return np.where(split.size % size == 0, split.size // size * others, 0)
