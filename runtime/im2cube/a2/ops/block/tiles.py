"""One way to cut a block, or many at once: with arrays for fields, each element is a candidate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from im2cube.a2.ops.block.problem import BlockProblem
from im2cube.a2.ops.conv.problem import column_bytes
from im2cube.a2.target import sizes
from im2cube.a2.target.abi import constant
from im2cube.a2.target.cycles import Numbers
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL, FRACTAL_ROWS
from im2cube.common.integers import ceil_div, round_up

BIAS_PITCH = constant("FILTER_BIAS_PITCH")
_SUM_FRACTAL = FRACTAL_ROWS * FRACTAL_ROWS * 4
_MAX_LOAD3D_PIXELS = 32767
_MAX_BURSTS = constant("MAX_BURSTS")
_MOST_SUMMED = 128  # planes of a Vector core, so that their sums leave room in UB


@dataclass(frozen=True)
class BlockTiles:
    """A block's tiling. Its fields are chosen, and each tile is then as large as fits."""

    problem: BlockProblem
    buffers: int
    rows: Numbers  # of a band
    slice_planes: Numbers
    chunk_planes: Numbers
    shares_rows: Numbers  # whether the depthwise conv unfolds each input row once
    splits_taps: Numbers  # whether it then does so for one column of the window at a time
    is_late: Numbers  # whether the projection's weights load behind the first band
    images: Numbers  # of an item: 2 if they are paired
    core_items: Numbers

    @property
    def items(self) -> Numbers:
        """The number of bands in the batch, each of which every slice computes."""
        return self.problem.batch // self.images * ceil_div(self.problem.y.out_size, self.rows)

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
        return self.inner_rows * self.problem.x.size * self.images

    @property
    def input_pixels(self) -> Numbers:
        y, x = self.problem.input_y, self.problem.input_x
        return np.minimum(y.extent(self.inner_rows), y.size) * x.size * self.images

    @property
    def input_bytes(self) -> Numbers:
        problem = self.problem
        channels = (
            problem.input_channels if problem.input_planes else self.slice_planes * problem.c0
        )
        return round_up(self.input_pixels * channels * problem.itemsize, DATABLOCK)

    @property
    def band_fractals(self) -> Numbers:
        """The fractals in one plane of a band of the depthwise conv's result."""
        return self.rows * self.problem.pitch // FRACTAL_ROWS

    @property
    def weight_fractals(self) -> Numbers:
        problem = self.problem
        each = (problem.expand_depth + problem.taps) * problem.c0 + problem.columns
        return (
            self.slice_planes * each // FRACTAL_ROWS
            + sum(problem.rest_fractals)
            + self.epilogue_fractals
        )

    @property
    def early_fractals(self) -> Numbers:
        projection = self.slice_planes * self.problem.columns // FRACTAL_ROWS
        return self.weight_fractals - self.is_late * (projection + self.epilogue_fractals)

    @property
    def epilogue_fractals(self) -> int:
        problem = self.problem
        return problem.epilogue_parts * (1 + problem.has_residual) * problem.plane_fractals

    @property
    def epilogue_columns(self) -> int:
        return max(self.problem.columns, BIAS_PITCH) if self.problem.epilogue_parts else 0

    @property
    def bias_size(self) -> Numbers:
        inner = self.slice_planes * (self.problem.c0 + BIAS_PITCH)
        return inner + self.problem.columns + self.epilogue_columns

    @cached_property
    def sum_fractals(self) -> Numbers:
        """The fractals of sums that a buffer of L0C holds, beside the projection."""
        projection = np.maximum(self.band_fractals * self.problem.columns // FRACTAL_ROWS, 1)
        return (sizes.L0C_BYTES // _SUM_FRACTAL - projection) // self.buffers

    @property
    def sum_rows(self) -> Numbers:
        """The fractals of rows that a buffer of L0C holds, if each is a plane wide."""
        return self.sum_fractals // self.problem.plane_fractals

    @property
    def operand_fractals(self) -> int:
        """The fractals that a buffer of L0A or L0B holds."""
        return sizes.L0A_BYTES // FRACTAL // self.buffers

    @property
    def table_size(self) -> int:
        return sizes.BIAS_TABLE_BYTES // 4 // self.buffers

    @cached_property
    def expand_fractals(self) -> Numbers:
        """The fractals of pixels in a tile of the expanding conv."""
        most = self.operand_fractals // max(self.problem.expand_depth, 1)
        if self.problem.is_stem and self.problem.x.size % FRACTAL_ROWS == 0:
            most = min(most, self.problem.x.size // FRACTAL_ROWS)  # Load3D is quickest in one row
        pixels = ceil_div(self.inner_pixels, FRACTAL_ROWS)
        return _even(pixels, most, self.sum_rows // self.chunk_planes)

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
    def step_taps(self) -> Numbers:
        """The taps of the depthwise conv that one Load3D unfolds, and one Mmad sums."""
        return np.where(self.splits_taps, 1, self.load_taps * self.problem.x.kernel)

    @property
    def row_fractals(self) -> Numbers:
        """The fractals that one Load3D of the depthwise conv moves."""
        return self.problem.pitch // FRACTAL_ROWS * self.step_taps

    @property
    def step_fractals(self) -> Numbers:
        """The fractals of weights that one plane needs for a step of the depthwise conv."""
        return sum(self.passes) * self.step_taps * self.problem.plane_fractals

    def held_rows(self, rows: Numbers) -> Numbers:
        """The number of Load3Ds for so many output rows of a plane."""
        return sum((passes > 0) * (rows + passes - 1) for passes in self.passes)

    @cached_property
    def filter_rows(self) -> Numbers:
        first = self.held_rows(1)
        each = self.held_rows(2) - first
        most = (self.operand_fractals // self.row_fractals - first) // each + 1
        return _even(self.rows, most, self.sum_rows * FRACTAL_ROWS // self.problem.pitch)

    @cached_property
    def filter_planes(self) -> Numbers:
        """The planes of one store. If a step has all rows of the band, several steps share it."""
        stored = _even(self.chunk_planes, self.sum_rows // self.band_fractals)
        is_whole = (self.filter_rows == self.rows) & (self.step_planes > 0)
        return np.where(is_whole, stored, self.step_planes)

    @cached_property
    def step_planes(self) -> Numbers:
        rows = np.maximum(self.filter_rows, 1)
        return _even(
            self.chunk_planes,
            self.operand_fractals // (self.held_rows(rows) * self.row_fractals),
            self.operand_fractals // self.step_fractals,
            self.sum_rows * FRACTAL_ROWS // (rows * self.problem.pitch),
            self.table_size // BIAS_PITCH,
        )

    @cached_property
    def project_planes(self) -> Numbers:
        widest = np.maximum(self.band_fractals, self.problem.columns // FRACTAL_ROWS)
        return _even(self.chunk_planes, self.operand_fractals // widest)

    @cached_property
    def epilogue_planes(self) -> Numbers:
        most = np.minimum(self.operand_fractals // (1 + self.problem.has_residual), self.sum_rows)
        planes = self.problem.columns // self.problem.c0 or self.chunk_planes
        return _even(planes, most // self.band_fractals) if self.problem.epilogue_parts else planes

    @property
    def summed_planes(self) -> Numbers:
        """The planes that a Vector core averages. Each stays with one core."""
        return self.problem.averages * ceil_div(self.slice_planes * self.images, 2)

    @property
    def l1_bytes(self) -> Numbers:
        problem = self.problem
        has_epilogue, plane = problem.epilogue_parts > 0, self.band_fractals * FRACTAL
        result = plane * (problem.columns // problem.c0)
        expanded = self.chunk_planes * self.inner_pixels * DATABLOCK * (problem.input_planes > 0)
        filtered = self.chunk_planes * plane * (problem.columns > 0 or has_epilogue)
        # A tensor that the block lacks still has one datablock.
        chunk = np.maximum(expanded, DATABLOCK) + np.maximum(filtered, DATABLOCK)
        ends = sum(
            np.maximum(result * has, DATABLOCK) for has in (has_epilogue, problem.has_residual)
        )
        constants = self.weight_fractals * FRACTAL + self.bias_size * column_bytes(problem.itemsize)
        inputs = self.input_bytes * (1 if problem.input_planes else self.buffers)
        return constants + inputs + self.buffers * chunk + ends

    def is_valid(self) -> Numbers:
        """Whether the tiles fit the chip and satisfy the kernel's assumptions."""
        problem, y = self.problem, self.problem.y
        tiles = (self.filter_rows, self.filter_planes, self.project_planes, self.epilogue_planes)
        pixels = (self.input_pixels, self.inner_pixels, y.extent(self.rows) * problem.pitch)
        return (
            (_least(self.expand_fractals, *tiles) > 0)
            & (np.max(pixels, axis=0) <= _MAX_LOAD3D_PIXELS)
            & (self.l1_bytes <= sizes.L1_BYTES)
            & (self.chunk_planes <= self.slice_planes)
            & (
                self.chunk_planes * problem.expand_depth * problem.plane_fractals
                <= self.operand_fractals
            )
            & (np.maximum(self.chunk_planes * problem.c0, problem.columns) <= self.table_size)
            & ((self.shares_rows == 0) | (y.kernel > 1 and y.stride <= 2 and y.dilation == 1))
            & (self.splits_taps <= self.shares_rows * (problem.x.kernel > 1))
            & (self.summed_planes <= _MOST_SUMMED)
            & ((self.images == 1) | self._can_pair())
        )

    def _can_pair(self) -> Numbers:
        problem, y = self.problem, self.problem.y
        return (
            (self.shares_rows == 1)
            & (self.rows == y.out_size)
            & ((problem.input_planes or self.slice_planes) * y.size <= _MAX_BURSTS)
        )


def _least(*values: Numbers) -> Numbers:
    return np.min(np.broadcast_arrays(*values), axis=0)


def _even(size: Numbers, *limits: Numbers) -> Numbers:
    """The length of the fewest equal pieces that are within all limits, or 0 if none can be."""
    most = _least(*limits)
    return (most > 0) * ceil_div(size, ceil_div(size, np.maximum(most, 1)))
