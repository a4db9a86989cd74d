"""A conv as the Cube sees it: one matrix product for each merged group."""

import math
from dataclasses import dataclass

from im2cube.a2.ops.conv.integers import weight_parts
from im2cube.a2.target.layouts import Layout, TensorDesc, c0_of
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL_ROWS, L1_BYTES
from im2cube.a2.tiling.splits import Split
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
    """The fields mean what they do in `conv/tiling.h`."""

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
    """Tiles are whole fractals wide, and Fixpipe stores whole planes."""
    return max(FRACTAL_ROWS, c0)


def column_bytes(itemsize: int) -> int:
    """Of a column's bias, and of its scale if the conv is quantized."""
    return 12 if itemsize == 1 else 4


def merged_groups(conv: Conv, c0: int) -> int:
    """How many groups share a block-diagonal matrix, so that each starts on a plane and a tile."""
    outputs, inputs = conv.weight.shape[0] // conv.groups, conv.weight.shape[1]
    unit = column_unit(c0)
    aligned = math.lcm(c0 // math.gcd(inputs, c0), unit // math.gcd(outputs, unit))
    return min(aligned, conv.groups)


def conv_problem(
    conv: Conv, source: TensorDesc, result: TensorDesc, as_matrix: bool = True
) -> ConvProblem:
    """With `as_matrix`, a batch of one-pixel images becomes the rows of one matrix."""
    batch = source.nchw[0]
    y, x = window_axes(conv.window, source.nchw[2:], result.nchw[2:])
    merged = merged_groups(conv, c0_of(source.dtype))
    columns = result.c1 * result.c0
    kind = "four_channels" if source.layout is Layout.C04 else "planes"
    if (y, x) == (Axis(y.size, y.size), Axis(x.size, x.size)):
        # Pointwise: one long row is Load3D's fastest case, and lets a band end anywhere.
        y, x = Axis(1, 1), Axis(source.pixels, source.pixels)
        is_matrix = source.pixels == 1 and batch > 1 and columns % FRACTAL_ROWS == 0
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
    )


def input_layout(conv: Conv, nchw: Shape, dtype: DType) -> Layout:
    """C04 makes an RGB stem's matrix several times less deep, but needs bands of whole rows."""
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
    """Like `Conv.is_depthwise`, but also true of a conv from one channel to one."""
    return conv.weight.shape[:2] == (conv.groups, 1)


def input_split(conv: Conv, split: Split | None) -> Split | None:
    """How a conv's input is split when its output has `split`. None if groups share input."""
    is_local = {
        "images": True,
        "planes": is_channelwise(conv),
        "pixels": conv.window == Window(),
    }
    return split if split and is_local[split.by] else None
