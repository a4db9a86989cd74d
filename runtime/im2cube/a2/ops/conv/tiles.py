"""One way to cut a conv, or many at once: with arrays for fields, each element is a candidate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Self

from im2cube.a2.ops.conv.problem import MAX_BAND_DEPTH, MAX_BAND_PIXELS, ConvProblem, column_bytes
from im2cube.a2.target import sizes
from im2cube.a2.target.cycles import Numbers
from im2cube.a2.tiling.splits import Items
from im2cube.common.integers import ceil_div, round_up


@dataclass(frozen=True)
class ConvTiles:
    """The fields mean what they do in `conv/tiling.h`."""

    band_rows: Numbers
    band_columns: Numbers
    panel_groups: Numbers
    panel_columns: Numbers
    panels_outer: Numbers
    band_planes: Numbers
    panel_depth: Numbers
    m: Numbers
    n: Numbers
    k: Numbers
    m_unfold: Numbers
    buffers: Numbers
    l0c_buffers: Numbers
    core_items: Numbers = 0  # 0 for an even share

    def select(self, index: Any) -> Self:
        """Some of the candidates."""
        return type(self)(*(field[index] for field in np.broadcast_arrays(*vars(self).values())))

    def bands(self, problem: ConvProblem) -> Numbers:
        rows = ceil_div(problem.y.out_size, self.band_rows)
        return problem.batch * rows * ceil_div(problem.x.out_size, self.band_columns)

    def panels(self, problem: ConvProblem) -> Numbers:
        last_columns = problem.columns - (problem.groups - 1) * problem.group_columns
        each = ceil_div(problem.group_columns, self.panel_columns)
        whole = ceil_div(problem.groups, self.panel_groups) - 1
        return whole * each + ceil_div(last_columns, self.panel_columns)

    def items(self, problem: ConvProblem) -> Items:
        planes = self.panel_groups * self.panel_columns // problem.out_c0
        bands = self.bands(problem) // problem.batch
        return Items(bands, self.band_rows * self.band_columns, self.panels(problem), planes)

    def band_size(self, problem: ConvProblem) -> tuple[Numbers, Numbers]:
        """Rows and columns of input that L1 holds."""
        y, x = problem.y, problem.x
        columns = np.where(self.band_columns == x.out_size, x.size, x.extent(self.band_columns))
        return np.minimum(y.extent(self.band_rows), y.size), np.minimum(columns, x.size)

    def band_bytes(self, problem: ConvProblem) -> Numbers:
        rows, columns = self.band_size(problem)
        planes = self.panel_groups * self.band_planes
        return round_up(planes * rows * columns * problem.pixel_bytes, sizes.DATABLOCK)

    def panel_bytes(self, problem: ConvProblem) -> Numbers:
        return self.panel_groups * self.panel_columns * self.panel_depth * problem.itemsize

    def chunk(self, problem: ConvProblem) -> Numbers:
        """The depth that is multiplied between two loads from GM."""
        return np.minimum(self.panel_depth, self.band_planes * problem.plane_depth)

    def memory(self, problem: ConvProblem) -> dict[str, Numbers]:
        """Bytes used of each on-chip memory."""
        bias = self.panel_groups * self.panel_columns * column_bytes(problem.itemsize)
        return {
            "L1": self.buffers * (self.band_bytes(problem) + self.panel_bytes(problem) + bias),
            "L0A": self.buffers * self.m * self.k * problem.itemsize,
            "L0B": self.buffers * self.n * self.k * problem.itemsize,
            "L0C": self.l0c_buffers * self.m * self.n * 4,
        }

    def is_whole(self, problem: ConvProblem) -> Numbers:
        """Whether L1 holds the full depth of both a band and a panel."""
        return (self.band_planes == problem.group_planes) & (self.panel_depth == problem.depth)

    def is_valid(self, problem: ConvProblem) -> Numbers:
        """Whether the tiles fit the chip and satisfy the kernel's assumptions."""
        used = self.memory(problem)
        two_tables_fit = 2 * self.n * 4 <= sizes.BIAS_TABLE_BYTES
        groups_are_whole = self.is_whole(problem) & (self.panel_columns == problem.group_columns)
        return (
            (used["L1"] <= sizes.L1_BYTES)
            & (used["L0A"] <= sizes.L0A_BYTES)
            & (used["L0B"] <= sizes.L0B_BYTES)
            & (used["L0C"] <= sizes.L0C_BYTES)
            & (self.n * 4 <= sizes.BIAS_TABLE_BYTES)
            & (two_tables_fit | (self.buffers == 1) | (self.k < problem.last_depth))
            & (self.band_rows * self.band_columns <= MAX_BAND_PIXELS)
            & (self.band_planes * problem.plane_depth <= MAX_BAND_DEPTH)
            & ((self.band_rows == 1) | (self.band_columns == problem.x.out_size))
            & ((self.panel_groups == 1) | groups_are_whole)
            & ((self.panel_depth == problem.depth) | (self.panel_columns == self.n))
        )
