"""A conv as the Cube sees it, one matrix product for each merged group, and a way to cut it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Self

from im2cube.a2.ops.conv.integers import integer_epilogue, weight_parts
from im2cube.a2.target import sizes
from im2cube.a2.target.cycles import Numbers
from im2cube.a2.target.layouts import Layout, TensorDesc, c0_of
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL_ROWS, L1_BYTES
from im2cube.a2.tiling.epilogue import Quantizing
from im2cube.a2.tiling.splits import Items, Split
from im2cube.a2.tiling.windows import Axis, window_axes
from im2cube.common.arrays import DType, Shape
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph.ops.conv import Conv
from im2cube.model.windows import Window

# The ranges of Load3D's and ND2NZ's fields.
MAX_BAND_PIXELS = 16384
MAX_BAND_DEPTH = 65535
_MAX_STRIDE = 63
_MAX_FIELD = 255
_MAX_PITCH = 65535


@dataclass(frozen=True)
class ConvProblem:
    """The sizes of a conv, which decide its tiles. They mean what they do in `conv/tiling.h`."""

    source: str  # a `ConvSource`
    itemsize: int  # of the input and the weights
    out_itemsize: int
    batch: int
    y: Axis
    x: Axis
    planes: int
    columns: int
    groups: int
    group_planes: int
    group_columns: int
    parts: int = 1
    adds: bool = False  # whether the Cube adds a residual

    @property
    def c0(self) -> int:
        return DATABLOCK // self.itemsize

    @property
    def out_c0(self) -> int:
        return DATABLOCK // self.out_itemsize

    @property
    def pixel_bytes(self) -> int:
        """The bytes of one pixel in one input plane."""
        return 4 * self.itemsize if self.source == "four_channels" else DATABLOCK

    @property
    def plane_depth(self) -> int:
        return self.y.kernel * self.x.kernel * self.pixel_bytes // self.itemsize

    @property
    def part_depth(self) -> int:
        """The depth of a group's matrix product, rounded up to whole fractals."""
        return round_up(self.group_planes * self.plane_depth, self.c0)

    @property
    def depth(self) -> int:
        return self.parts * self.part_depth

    @property
    def column_unit(self) -> int:
        return column_unit(self.out_c0)

    @property
    def last_depth(self) -> int:
        return (self.planes - (self.groups - 1) * self.group_planes) * self.plane_depth


def fits_load3d(window: Window) -> bool:
    """Whether the instruction's fields, and L1, can hold one window of one plane."""
    return (
        math.prod(window.span) * DATABLOCK <= L1_BYTES // 4
        and max(window.strides) <= _MAX_STRIDE
        and max(*window.kernel, *window.dilations, *window.pads) <= _MAX_FIELD
    )


def column_unit(c0: int) -> int:
    """The columns that tiles are a multiple of: whole fractals, and whole planes for Fixpipe."""
    return max(FRACTAL_ROWS, c0)


def column_bytes(itemsize: int) -> int:
    """The bytes of a column's bias, and of its scale if the conv is quantized."""
    return 12 if itemsize == 1 else 4


def merged_groups(conv: Conv, c0: int) -> int:
    """How many groups share a block-diagonal matrix, so that each starts on a plane and a tile."""
    outputs, inputs = conv.weight.shape[0] // conv.groups, conv.weight.shape[1]
    unit = column_unit(c0)
    aligned = math.lcm(c0 // math.gcd(inputs, c0), unit // math.gcd(outputs, unit))
    return min(aligned, conv.groups)


def conv_problem(
    conv: Conv, source: TensorDesc, result: TensorDesc, as_matrix: bool = True, adds: bool = False
) -> ConvProblem:
    """A conv's sizes. With `as_matrix`, a batch of one-pixel images becomes one matrix's rows."""
    batch = source.nchw[0]
    y, x = window_axes(conv.window, source.nchw[2:], result.nchw[2:])
    merged = merged_groups(conv, c0_of(source.dtype))
    columns = result.c1 * result.c0
    kind = "four_channels" if source.layout is Layout.C04 else "planes"
    if x == Axis(1, 1) and kind == "planes":
        y, x = x, y  # a column lies in memory as a row does, and Load3D is quickest along rows
    if (y, x) == (Axis(y.size, y.size), Axis(x.size, x.size)):
        # Pointwise: one long row is Load3D's fastest case, and lets a band end anywhere.
        y, x = Axis(1, 1), Axis(source.pixels, source.pixels)
        is_matrix = source.pixels == 1 and batch > 1 and columns % FRACTAL_ROWS == 0
        # An epilogue's gains go by planes, which a matrix does not have.
        is_matrix &= not (
            isinstance(last := integer_epilogue(conv), Quantizing) and last.gains is not None
        )
        if as_matrix and is_matrix and source.c1 * source.c0 <= _MAX_PITCH:
            kind, x, batch = "matrix", Axis(batch, batch), 1
    return ConvProblem(
        source=kind,
        itemsize=source.dtype.itemsize,
        out_itemsize=result.dtype.itemsize,
        batch=batch,
        y=y,
        x=x,
        planes=source.c1,
        columns=columns,
        groups=ceil_div(conv.groups, merged),
        group_planes=ceil_div(merged * conv.weight.shape[1], source.c0),
        group_columns=round_up(
            merged * conv.weight.shape[0] // conv.groups, column_unit(result.c0)
        ),
        parts=len(weight_parts(conv)),
        adds=adds,
    )


def input_layout(conv: Conv, nchw: Shape, dtype: DType) -> Layout:
    """The layout that a conv reads: C04 for an RGB stem, and otherwise planar.

    C04 makes the stem's matrix several times less deep, but needs bands of whole rows.
    """
    _, channels, height, width = nchw
    is_stem = (
        channels <= 4
        and conv.groups == 1
        and dtype.itemsize <= 2
        and math.prod(conv.window.kernel) > 1
        and height * width > 1
        and (width + sum(conv.window.pads[2:])) * conv.window.span[0] <= MAX_BAND_PIXELS
    )
    return Layout.C04 if is_stem else Layout.PLANAR


def is_channelwise(conv: Conv) -> bool:
    """Whether a conv is depthwise. Unlike `Conv.is_depthwise`, one channel to one counts."""
    return conv.weight.shape[:2] == (conv.groups, 1)


def input_split(conv: Conv, split: Split | None) -> Split | None:
    """How a conv's input is split when its output has `split`. None if groups share input."""
    changes_planes = conv.dequantizes and not integer_epilogue(conv)  # from 32 channels to 16
    is_local = {
        "images": True,
        "planes": is_channelwise(conv) and not changes_planes,
        "pixels": conv.window == Window(),
    }
    return split if split and is_local[split.by] else None


@dataclass(frozen=True)
class ConvTiles:
    """A conv's tiling, or with arrays for fields, many candidates.

    The fields mean what they do in `conv/tiling.h`.
    """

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
        """The candidates at an index, or under a mask."""
        return type(self)(*(field[index] for field in np.broadcast_arrays(*vars(self).values())))

    def bands(self, problem: ConvProblem) -> Numbers:
        rows = ceil_div(problem.y.out_size, self.band_rows)
        return problem.batch * rows * ceil_div(problem.x.out_size, self.band_columns)

    def panels(self, problem: ConvProblem) -> Numbers:
        last_columns = problem.columns - (problem.groups - 1) * problem.group_columns
        each = ceil_div(problem.group_columns, self.panel_columns)
        whole = ceil_div(problem.groups, self.panel_groups) - 1
        return whole * each + ceil_div(last_columns, self.panel_columns)

    def shares(self, problem: ConvProblem, most_cores: int) -> tuple[int, int]:
        """The number of cores that have items, and the most items of one."""
        items = self.bands(problem) * self.panels(problem)
        core_items = self.core_items or ceil_div(items, most_cores)
        return ceil_div(items, core_items), core_items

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
        held = self.band_bytes(problem) + self.panel_bytes(problem) + bias
        addend = self.buffers * self.m * self.n * problem.itemsize
        return {
            "L1": self.buffers * held + problem.adds * addend + sizes.FRACTAL,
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
