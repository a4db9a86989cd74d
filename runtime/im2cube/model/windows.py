"""The sliding windows of convs and pools, for any number of spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import Array, Shape
from im2cube.errors import ModelError
from im2cube.model import NodeContext

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """A sliding window. Pairs are (height, width); pads are (top, bottom, left, right)."""

    kernel: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)

    @property
    def title(self) -> str:
        """The kernel and strides as reports show them, such as "3×3/2"."""
        strides = "×".join(str(stride) for stride in dict.fromkeys(self.strides))
        return f"{self.kernel[0]}×{self.kernel[1]}" + ("" if strides == "1" else f"/{strides}")

    @property
    def span(self) -> Pair:
        """Rows and columns that one dilated window covers."""
        (kh, kw), (dh, dw) = self.kernel, self.dilations
        return (kh - 1) * dh + 1, (kw - 1) * dw + 1

    def covers(self, plane: Sequence[int], counts: Sequence[int]) -> bool:
        """Whether every pixel of a plane is under one of so many windows down and across."""
        taps = self._taps(counts)
        return all(np.isin(range(size), each).all() for size, each in zip(plane, taps, strict=True))

    def reaches(self, counts: Sequence[int], plane: Sequence[int]) -> bool:
        """Whether each of so many windows down and across has a tap inside a plane."""
        pairs = zip(plane, self._taps(counts), strict=True)
        return all(((each >= 0) & (each < size)).any(axis=1).all() for size, each in pairs)

    def _taps(self, counts: Sequence[int]) -> list[Array]:
        """For the rows and the columns, the position of each tap of each window."""
        axes = zip(counts, self.strides, self.kernel, self.dilations, self.pads[::2], strict=True)
        return [
            np.add.outer(np.arange(count) * stride, np.arange(kernel) * dilation) - before
            for count, stride, kernel, dilation, before in axes
        ]

    def output_size(self, height: int, width: int) -> Pair:
        top, bottom, left, right = self.pads
        return (
            (height + top + bottom - self.span[0]) // self.strides[0] + 1,
            (width + left + right - self.span[1]) // self.strides[1] + 1,
        )


@dataclass(frozen=True)
class Slide:
    """A window along one axis."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    count: int = 1  # the output's size

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def padded(self, before: int, after: int, count: int) -> Self:
        return type(self)(self.kernel, self.stride, self.dilation, before, after, count)


def to_window(slides: list[Slide]) -> Window:
    rows, columns = [Slide(), *slides][-2:]
    return Window(
        (rows.kernel, columns.kernel),
        (rows.stride, columns.stride),
        (rows.dilation, columns.dilation),
        (rows.before, rows.after, columns.before, columns.after),
    )


def attributes(slides: Sequence[Slide]) -> dict[str, list[int]]:
    """The attributes of an ONNX node whose window has these slides."""
    return {
        "kernel_shape": [slide.kernel for slide in slides],
        "strides": [slide.stride for slide in slides],
        "dilations": [slide.dilation for slide in slides],
        "pads": [slide.before for slide in slides] + [slide.after for slide in slides],
    }


def same_pads(size: int, span: int, stride: int) -> tuple[int, int]:
    """Pads that give ceil(size / stride) outputs. The odd pixel goes after."""
    total = max((-(-size // stride) - 1) * stride + span - size, 0)
    return total // 2, total - total // 2


def conv_groups(context: NodeContext) -> int:
    """The group count of a Conv, DepthwiseConv or ConvTranspose whose operands agree."""
    shape, weight = context.shape(0), context.shape(1)
    if len(shape) < 3 or len(weight) != len(shape):
        raise ModelError(
            f"the input and the weight must have one rank, of 3 or more; "
            f"got {list(shape)} and {list(weight)}"
        )
    depthwise = context.node.op_type == "DepthwiseConv"
    groups: int = context.attribute("group", shape[1] if depthwise else 1)
    if depthwise and groups != shape[1]:
        raise ModelError(f"group must be the channel count, {shape[1]}; got {groups}")
    if groups < 1 or weight[0] % groups:
        raise ModelError(f"group must divide the weight's {weight[0]} channels; got {groups}")
    inputs, outputs = weight[1] * groups, weight[0]
    if context.node.op_type == "ConvTranspose":
        inputs, outputs = outputs, inputs
    if shape[1] != inputs:
        raise ModelError(
            f"the input has {shape[1]} channels, but the weight {list(weight)} "
            f"in {groups} group(s) expects {inputs}"
        )
    if context.has(2) and context.shape(2) != (outputs,):
        raise ModelError(f"the bias must have shape [{outputs}]; got {list(context.shape(2))}")
    return groups


def conv_slides(context: NodeContext) -> list[Slide]:
    return _fit(context, _declared(context, _weight_kernel(context)), ceil=False)


def pool_slides(context: NodeContext) -> list[Slide]:
    if context.node.op_type.startswith("Global"):
        return [Slide(size) for size in context.shape()[2:]]
    slides = _declared(context, context.attribute("kernel_shape"))
    return _fit(context, slides, ceil=bool(context.attribute("ceil_mode", 0)))


def transposed_slides(context: NodeContext) -> list[Slide]:
    """A ConvTranspose's window along each axis.

    The pads are what is cropped from the full result, which zeros extend up to `count`.
    """
    sizes, auto_pad = context.shape()[2:], _auto_pad(context)
    extras = _per_axis(context, "output_padding", len(sizes), 0)
    targets = context.attribute("output_shape", [])[-len(sizes) :]
    slides = []
    for axis, slide in enumerate(_declared(context, _weight_kernel(context))):
        full = (sizes[axis] - 1) * slide.stride + slide.span
        before, count = slide.before, full + extras[axis] - slide.before - slide.after
        if targets or auto_pad.startswith("SAME"):
            count = targets[axis] if targets else sizes[axis] * slide.stride
            total = max(full + extras[axis] - count, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        if count < 1:
            raise ModelError(f"the pads leave no output for an input of size {list(sizes)}")
        slides.append(slide.padded(before, max(full - before - count, 0), count))
    return slides


def _weight_kernel(context: NodeContext) -> Shape:
    kernel = context.shape(1)[2:]
    if (declared := tuple(context.attribute("kernel_shape", kernel))) != kernel:
        raise ModelError(f"kernel_shape is {list(declared)}, but the weight's is {list(kernel)}")
    return kernel


def _auto_pad(context: NodeContext) -> str:
    auto_pad: str = context.attribute("auto_pad", "") or "NOTSET"
    if auto_pad not in _AUTO_PADS:
        raise ModelError(f"auto_pad must be one of {', '.join(_AUTO_PADS)}; got {auto_pad!r}")
    return auto_pad


def _per_axis(context: NodeContext, name: str, length: int, least: int) -> list[int]:
    values: list[int] = context.attribute(name, []) or [least] * length
    if len(values) != length or not all(isinstance(v, int) and v >= least for v in values):
        raise ModelError(f"{name} must be {length} whole numbers of {least} or more; got {values}")
    return values


def _declared(context: NodeContext, kernel: Shape) -> list[Slide]:
    rank = len(context.shape()) - 2
    if len(kernel) != rank or min(kernel) < 1:
        raise ModelError(
            f"the kernel {list(kernel)} does not suit the input {list(context.shape())}"
        )
    strides, dilations = (_per_axis(context, name, rank, 1) for name in ("strides", "dilations"))
    pads = (
        _per_axis(context, "pads", 2 * rank, 0)
        if _auto_pad(context) == "NOTSET"
        else [0] * 2 * rank
    )
    return list(map(Slide, kernel, strides, dilations, pads[:rank], pads[rank:]))


def _fit(context: NodeContext, slides: list[Slide], *, ceil: bool) -> list[Slide]:
    sizes, auto_pad = context.shape()[2:], _auto_pad(context)
    fitted = []
    for size, slide in zip(sizes, slides, strict=True):
        before, after = slide.before, slide.after
        if auto_pad.startswith("SAME"):
            before, after = same_pads(size, slide.span, slide.stride)
            if auto_pad == "SAME_LOWER":
                before, after = after, before
        steps, rest = divmod(size + before + after - slide.span, slide.stride)
        if ceil:
            steps += rest > 0
            steps -= steps * slide.stride >= size + before  # no window starts past the image
        if steps < 0:
            raise ModelError(
                f"the input {list(context.shape())} is too small: "
                f"a window spans {slide.span}, and the padded size is {size + before + after}"
            )
        fitted.append(slide.padded(before, after, steps + 1))
    return fitted
