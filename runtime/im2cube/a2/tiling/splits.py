"""Ways to divide a tensor among the groups of cores, each a Cube core and its two Vector cores.

Where one layer writes a tensor under the split that the next reads it under, no data crosses
between groups, and the barrier among all cores can be left out.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from im2cube.a2.stages import Stored
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.cycles import Numbers
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import FRACTAL_ROWS
from im2cube.common.arrays import Shape
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.options import Options


@dataclass(frozen=True)
class Split:
    """A division of a tensor: group g owns the indices from g·size up to (g + 1)·size.

    A batch of images is only ever split by images. The rows of a plain tensor are the indices of
    its first axis, or of all its axes but the last.
    """

    by: Literal["images", "planes", "pixels", "rows"]
    size: int
    rows: int = 0  # of the whole tensor, in a split by them

    def of_rows(self, rows: int) -> "Split":
        """The same split by rows, for the tensor seen as a multiple of them."""
        return Split("rows", self.size * rows // self.rows, rows)


def by_planes(desc: TensorDesc, chip: Chip) -> Split:
    return Split("planes", ceil_div(desc.c1, chip.cube_cores))


def by_rows(shape: Shape, chip: Chip) -> Split:
    """The split of a plain tensor. Many rows are shared in round numbers, which tiles divide."""
    rows = math.prod(shape[:-1])
    size = ceil_div(rows, chip.cube_cores)
    unit = 1 << max(size.bit_length() - 4, size > 8)
    return Split("rows", round_up(size, unit), rows)


def row_splits(shape: Shape, chip: Chip) -> list[Split]:
    """A plain tensor's splits: the finest, and one by its first axis, which attention keeps."""
    by_items = [by_rows((shape[0], 1), chip)] if len(shape) > 2 and shape[0] > 1 else []
    return list(dict.fromkeys((by_rows(shape, chip), *by_items)))


def is_vector(desc: TensorDesc) -> bool:
    """Whether a tensor is one planar image of one pixel, such as a classifier's scores."""
    return desc.layout is Layout.PLANAR and desc.nchw[0] == desc.pixels == 1


def output_splits(result: TensorDesc, chip: Chip, cuts_row: bool = False) -> list[Split]:
    """The splits of a planar result. With `cuts_row`, a kernel can share an image's only row."""
    batch, _, height, width = result.nchw
    if batch > 1 and result.pixels == 1:  # the rows of a matrix
        return [Split("images", by_rows(result.nchw[:2], chip).size)]
    if batch > 1:
        return [Split("images", ceil_div(batch, chip.cube_cores))]
    pixels = ceil_div(height, chip.cube_cores) * width
    if height == 1 and cuts_row:
        pixels = min(round_up(ceil_div(width, chip.cube_cores), FRACTAL_ROWS), width)
    return [by_planes(result, chip), Split("pixels", pixels)]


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
            owners = split and _owners(tensor, split)
            found[tensor] = owners if found.get(tensor, owners) == owners else None
    return found


def _owners(tensor: Stored, split: Split) -> Hashable:
    """What is equal for two uses of the same bytes only if the same groups own them."""
    if split.by == "rows":
        return split.size * tensor.desc.nbytes // split.rows, tensor.offset
    if split.by == "images":
        within_image = tensor.offset % tensor.image_pitch if tensor.whole_planes else 0
        return split.size * tensor.image_pitch, tensor.offset - within_image
    return (split, tensor.offset) if split.by == "planes" else split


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
