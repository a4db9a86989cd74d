"""What all the conv kernels need: a conv's sizes, its packed weights and its epilogue."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import BFLOAT16, FLOAT32, Array, DType
from im2cube.common.integers import ceil_div
from im2cube.cpu import abi
from im2cube.cpu.ops import arguments
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import NO_IMAGE, CpuBuffer, Image, Piece, Range, RowAccess, Rowwise
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv
from im2cube.model.windows import Window

TILE_VECTORS = abi.constants()["kTileVectors"]  # the width of the micro-kernel's widest tile
TILE_ROWS = abi.constants()["kTileRows"]  # the height of its tallest
MIN_LINE = 10  # pixels; on a smaller plane, the border cuts most tiles of windows short


def pack(matrices: Array, lanes: int, dtype: DType = FLOAT32, in_pairs: bool = False) -> Array:
    """Turns [group, output, depth] into [group, vector of outputs, depth, lane].

    Padding is zero. In bfloat16, a lane holds two neighbours along the depth. `in_pairs`
    gives two neighbours a lane each, so a vector holds half as many outputs.
    """
    groups, outputs, depth = matrices.shape
    pair = 2 if dtype == BFLOAT16 or in_pairs else 1
    lanes //= 2 if in_pairs else 1
    matrices = matrices.astype(dtype, copy=False)
    if outputs % lanes or depth % pair:
        matrices = np.pad(matrices, [(0, 0), (0, -outputs % lanes), (0, -depth % pair)])
    return matrices.reshape(groups, -1, lanes, ceil_div(depth, pair), pair).swapaxes(2, 3)


def _live_taps(window: Window, axis: int, size: int, outputs: int) -> range:
    """The taps along an axis, from the first to the last that can fall on the image."""
    pad, dilation = window.pads[2 * axis], window.dilations[axis]
    first = ceil_div(pad - (outputs - 1) * window.strides[axis], dilation)
    return range(max(first, 0), min(ceil_div(pad + size, dilation), window.kernel[axis]))


@dataclass(frozen=True)
class Placement:
    """The pixel of a target that gets a conv's first output, and the steps to the others."""

    first: int
    image: int
    row: int
    column: int


@dataclass(frozen=True)
class CpuConv:
    """A conv at one input size, with the builder that its layers are added to."""

    builder: CpuBuilder
    op: Conv
    slide: SimpleNamespace
    batch: int
    step: Step
    residual: Image = NO_IMAGE
    phase: Placement | None = None  # where its outputs lie, if it is a phase of a ConvTranspose
    part: int = 0  # its number, if its step has several

    dtype: ClassVar[DType] = FLOAT32  # of its images

    @classmethod
    def of(cls, op: Conv, step: Step, tensors: Tensors) -> Self:
        source, target = tensors[step.inputs[0]], tensors[step.outputs[0]]
        residual = tensors.image(step.inputs[1]) if len(step.inputs) > 1 else NO_IMAGE
        slide = arguments.slide(op.window, source, target)
        return cls(tensors.builder, op, slide, target.nchw[0], step, residual)

    @property
    def group_outputs(self) -> int:
        """Output channels of one group, padded to whole vectors."""
        return self.builder.padded(len(self.op.weight) // self.op.groups)

    @property
    def is_lanewise(self) -> bool:
        """Whether each group keeps to a few lanes of one vector, as the depthwise kernel needs."""
        (outputs, inputs), lanes = self.op.weight.shape[:2], self.builder.lanes
        is_square = self.op.groups > 1 and outputs == self.op.groups * inputs
        return bool(is_square and inputs < lanes and lanes % inputs == 0)

    @property
    def placement(self) -> Placement:
        width = self.slide.out_width
        return self.phase or Placement(0, self.slide.out_height * width, width, 1)

    @property
    def outputs(self) -> int:
        """All output channels, with their padding."""
        if self.is_lanewise:
            return self.builder.padded(len(self.op.weight))
        return self.op.groups * self.group_outputs

    @property
    def pixels(self) -> int:
        return int(self.batch * self.slide.out_height * self.slide.out_width)

    @property
    def depth(self) -> int:
        return int(self.op.weight[0].size)

    def without_idle_taps(self) -> Self:
        """This conv without the outer taps that fall only on padding, as on a tiny image."""
        old, window = self.slide, self.op.window
        rows = _live_taps(window, 0, old.height, old.out_height)
        columns = _live_taps(window, 1, old.width, old.out_width)
        kernel = len(rows), len(columns)
        if kernel == window.kernel or not all(kernel):
            return self
        idle = rows[0], window.kernel[0] - rows.stop, columns[0], window.kernel[1] - columns.stop
        spared = np.multiply(idle, np.repeat(window.dilations, 2))
        top, bottom, left, right = np.subtract(window.pads, spared).tolist()
        window = replace(window, kernel=kernel, pads=(top, bottom, left, right))
        weight = self.op.weight[:, :, rows[0] : rows.stop, columns[0] : columns.stop]
        return self.with_op(replace(self.op, weight=weight, window=window))

    def with_op(self, op: Conv) -> Self:
        """Another conv between planes of the same sizes."""
        slide = SimpleNamespace(**vars(self.slide) | arguments.window_fields(op.window))
        return replace(self, op=op, slide=slide)

    def upright(self) -> Self:
        """This conv with each image row as an image one pixel wide, for `rowwise`.

        The window must be one row high.
        """
        old = self.slide
        slide = SimpleNamespace(width=1, out_width=1, height=old.width, out_height=old.out_width)
        slide.kernel_height, slide.top = old.kernel_width, old.left
        slide.stride_y, slide.dilation_y = old.stride_x, old.dilation_x
        return replace(self, slide=slide, batch=self.batch * old.out_height)

    def rowwise(
        self,
        pieces: Callable[[Range, bool], Iterable[Piece]],
        reads: Iterable[RowAccess],
        target: Image,
        least: int = 1,
        tile: int = 1,
    ) -> Rowwise:
        """Describes the conv's stage by rows, so that it can run in bands.

        Each of the kernel's rows is `tile` output rows. It needs `least` pixels at a time.
        """
        height, width = self.slide.out_height, self.slide.out_width
        write, *residual = (
            RowAccess.pixels(image, width, lines=height, rows=height).in_tiles(tile)
            for image in (target, self.residual)
            if image is not NO_IMAGE
        )
        reads = [*(read.in_tiles(tile) for read in reads), *residual]
        rows = self.batch * write.rows
        return Rowwise(rows, pieces, write, reads, ceil_div(least, tile * width))

    def fields(self, source: Image, target: Image, groups: int = 1) -> dict[str, Any]:
        """The fields that every conv kernel has. The bias is padded in each of `groups`."""
        bias = self.op.bias.reshape(groups, -1, 1)
        epilogue = {
            "bias": self.store(pack, bias, self.builder.lanes, role="bias"),
            "residual": self.residual,
            "activation": arguments.activation(self.op.activation),
        }
        return {"source": source, "target": target, "slide": self.slide, "epilogue": epilogue}

    def store(self, make: Callable[..., Array], *arguments: object, role: str = "") -> CpuBuffer:
        """The packed values `make(*arguments)` as a constant, which plans of all shapes share."""
        return self.builder.packed((self.step.nodes, self.part, role), make, *arguments)
