"""One way to cut a block, or many at once: with arrays for fields, each element is a candidate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from im2cube.a2.ops.block.problem import BlockProblem
from im2cube.a2.target import sizes
from im2cube.a2.target.abi import constant
from im2cube.a2.target.cycles import Numbers
from im2cube.a2.target.sizes import BLOCK, FRACTAL, FRACTAL_ROWS
from im2cube.common.integers import ceil_div, round_up

BIAS_PITCH = constant("FILTER_BIAS_PITCH")
_SUM_FRACTAL = FRACTAL_ROWS * FRACTAL_ROWS * 4
_MAX_LOAD3D_PIXELS = 32767


@dataclass(frozen=True)
class BlockTiles:
    """The first fields are chosen. Every tile is then as large as fits, and evenly cut."""

    problem: BlockProblem
    buffers: int
    rows: Numbers  # of a band
    slice_planes: Numbers
    chunk_planes: Numbers
    shares_rows: Numbers  # whether the depthwise conv unfolds each input row once
    core_items: Numbers

    @property
    def items(self) -> Numbers:
        """Of each slice."""
        return self.problem.batch * ceil_div(self.problem.y.out_size, self.rows)

    @property
    def slice_cores(self) -> Numbers:
        return ceil_div(self.items, self.core_items)

    @property
    def cores(self) -> Numbers:
        return self.slice_cores * ceil_div(self.problem.planes, self.slice_planes)

    @property
    def inner_rows(self) -> Numbers:
        return np.minimum(self.problem.y.extent(self.rows), self.problem.y.size)

    @property
    def inner_pixels(self) -> Numbers:
        return self.inner_rows * self.problem.x.size

    @property
    def input_pixels(self) -> Numbers:
        y, x = self.problem.input_y, self.problem.input_x
        return np.minimum(y.extent(self.inner_rows), y.size) * x.size

    @property
    def input_bytes(self) -> Numbers:
        problem = self.problem
        channels = (
            problem.input_channels if problem.input_planes else self.slice_planes * problem.c0
        )
        return round_up(self.input_pixels * channels * problem.itemsize, BLOCK)

    @property
    def band_fractals(self) -> Numbers:
        """Of one plane of the depthwise conv's result."""
        return self.rows * self.problem.pitch // FRACTAL_ROWS

    @property
    def weight_fractals(self) -> Numbers:
        problem = self.problem
        each = problem.expand_depth + problem.taps + problem.columns // FRACTAL_ROWS
        return self.slice_planes * each + 2

    @property
    def bias_size(self) -> Numbers:
        return self.slice_planes * (self.problem.c0 + BIAS_PITCH) + self.problem.columns

    @cached_property
    def sum_fractals(self) -> Numbers:
        """What a buffer of L0C holds, beside the projection."""
        projection = np.maximum(self.band_fractals * self.problem.columns // FRACTAL_ROWS, 1)
        return (sizes.L0C_BYTES // _SUM_FRACTAL - projection) // self.buffers

    @property
    def operand_fractals(self) -> int:
        """What a buffer of L0A or L0B holds."""
        return sizes.L0A_BYTES // FRACTAL // self.buffers

    @property
    def table_size(self) -> int:
        return sizes.BIAS_TABLE_BYTES // 4 // self.buffers

    @cached_property
    def expand_fractals(self) -> Numbers:
        """Of pixels, in a tile."""
        most = self.operand_fractals // max(self.problem.expand_depth, 1)
        if self.problem.is_stem and self.problem.x.size % FRACTAL_ROWS == 0:
            most = min(most, self.problem.x.size // FRACTAL_ROWS)  # Load3D is quickest in one row
        pixels = ceil_div(self.inner_pixels, FRACTAL_ROWS)
        return _even(pixels, most, self.sum_fractals // self.chunk_planes)

    @cached_property
    def passes(self) -> tuple[Numbers, Numbers]:
        """The depthwise conv's Mmads on even input rows, and on odd ones."""
        y = self.problem.y
        odd = self.shares_rows * (y.kernel // 2 if y.stride > 1 else 0)
        return np.where(self.shares_rows, y.kernel - odd, 1), odd

    @property
    def load_taps(self) -> Numbers:
        return np.where(self.shares_rows, 1, self.problem.y.kernel)

    @property
    def row_fractals(self) -> Numbers:
        """What one Load3D of the depthwise conv moves."""
        return self.problem.pitch // FRACTAL_ROWS * self.load_taps * self.problem.x.kernel

    def held_rows(self, rows: Numbers) -> Numbers:
        """The Load3Ds for so many output rows of a plane."""
        return sum((passes > 0) * (rows + passes - 1) for passes in self.passes)

    @cached_property
    def filter_rows(self) -> Numbers:
        first = self.held_rows(1)
        each = self.held_rows(2) - first
        most = (self.operand_fractals // self.row_fractals - first) // each + 1
        return _even(self.rows, most, self.sum_fractals * FRACTAL_ROWS // self.problem.pitch)

    @cached_property
    def filter_planes(self) -> Numbers:
        rows = np.maximum(self.filter_rows, 1)
        return _even(
            self.chunk_planes,
            self.operand_fractals // (self.held_rows(rows) * self.row_fractals),
            self.operand_fractals // self.problem.taps,
            self.sum_fractals * FRACTAL_ROWS // (rows * self.problem.pitch),
            self.table_size // BIAS_PITCH,
        )

    @cached_property
    def project_planes(self) -> Numbers:
        widest = np.maximum(self.band_fractals, self.problem.columns // FRACTAL_ROWS)
        return _even(self.chunk_planes, self.operand_fractals // widest)

    @cached_property
    def epilogue_planes(self) -> Numbers:
        most = np.minimum(
            self.operand_fractals // (1 + self.problem.has_residual), self.sum_fractals
        )
        planes = self.problem.columns // self.problem.c0 or self.chunk_planes
        return _even(planes, most // self.band_fractals)

    @property
    def l1_bytes(self) -> Numbers:
        problem = self.problem
        expanded = self.chunk_planes * self.inner_pixels * BLOCK if problem.input_planes else BLOCK
        chunk = expanded + self.chunk_planes * self.band_fractals * FRACTAL
        result = np.maximum(self.band_fractals * (problem.columns // problem.c0) * FRACTAL, BLOCK)
        constants = self.weight_fractals * FRACTAL + 4 * self.bias_size
        addend = result if problem.has_residual else BLOCK
        return constants + self.input_bytes + self.buffers * chunk + result + addend

    def is_valid(self) -> Numbers:
        """Whether the tiles fit the chip and satisfy the kernel's assumptions."""
        problem, y = self.problem, self.problem.y
        tiles = (self.filter_rows, self.filter_planes, self.project_planes, self.epilogue_planes)
        pixels = (self.input_pixels, self.inner_pixels, y.extent(self.rows) * problem.pitch)
        return (
            (np.min([self.expand_fractals, *tiles], axis=0) > 0)
            & (np.max(pixels, axis=0) <= _MAX_LOAD3D_PIXELS)
            & (self.l1_bytes <= sizes.L1_BYTES)
            & (self.chunk_planes <= self.slice_planes)
            & (self.chunk_planes * problem.expand_depth <= self.operand_fractals)
            & (np.maximum(self.chunk_planes * problem.c0, problem.columns) <= self.table_size)
            & ((self.shares_rows == 0) | (y.kernel > 1 and y.stride <= 2 and y.dilation == 1))
        )


def _even(size: Numbers, *limits: Numbers) -> Numbers:
    """The length of the fewest equal pieces that are within all limits, or 0 if none can be."""
    most = np.min(np.broadcast_arrays(*limits), axis=0)
    return (most > 0) * ceil_div(size, ceil_div(size, np.maximum(most, 1)))
