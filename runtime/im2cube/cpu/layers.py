"""The arguments of each kernel, field for field as kernels/cpu/layers.h describes them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias, get_args

from im2cube.common.arrays import Array

MAX_RANK = 8


@dataclass(eq=False)
class Buffer:
    """Memory whose address is settled when the program runs."""

    size: int  # bytes
    data: Array | None = None  # of a constant
    per_thread: bool = False


Function = IntEnum(
    "Function",
    "identity clip hard_swish hard_sigmoid leaky_relu sigmoid silu gelu gelu_tanh",
    start=0,
)
Columns = IntEnum("Columns", "in_place from_pixels from_planes", start=0)
Reduction = IntEnum("Reduction", "max average average_with_padding", start=0)
Arithmetic = IntEnum("Arithmetic", "first add sub mul div prelu", start=0)
Conversion = IntEnum("Conversion", "from_half to_half from_bfloat to_bfloat", start=0)


class Image(NamedTuple):
    buffer: Buffer | None
    pitch: int
    pixels: int
    channels: int


NO_IMAGE = Image(None, 0, 1, 1)


class Slide(NamedTuple):
    height: int
    width: int
    out_height: int
    out_width: int
    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int
    bottom: int
    left: int
    right: int


class Activation(NamedTuple):
    function: Function = Function.identity
    alpha: float = 0.0
    beta: float = 0.0


class Finish(NamedTuple):
    bias: Buffer
    residual: Image
    activation: Activation


class Conv(NamedTuple):
    source: Image
    target: Image
    slide: Slide
    finish: Finish
    weights: Buffer
    group_inputs: int
    group_outputs: int
    columns: Columns
    block: int
    gathered: Buffer | None
    narrowed: Buffer | None


class Depthwise(NamedTuple):
    source: Image
    target: Image
    slide: Slide
    finish: Finish
    weights: Buffer


class Winograd(NamedTuple):
    source: Image
    target: Image
    slide: Slide
    finish: Finish
    weights: Buffer
    inputs: int
    spread: Image
    products: Image


class Col2im(NamedTuple):
    source: Image
    target: Image
    slide: Slide
    finish: Finish
    groups: int
    group_outputs: int


class Pool(NamedTuple):
    source: Image
    target: Image
    slide: Slide
    reduction: Reduction


class GlobalAverage(NamedTuple):
    source: Image
    target: Image
    plane: int


class Resize(NamedTuple):
    source: Image
    target: Image
    slide: Slide
    rows: Buffer
    columns: Buffer
    fill: float


class Pick(NamedTuple):
    source: Image
    target: Image
    runs: Buffer
    run_count: int


class Walk(NamedTuple):
    rank: int
    shape: tuple[int, ...]


class Strided(NamedTuple):
    buffer: Buffer
    step: int
    strides: tuple[int, ...]


class Binary(NamedTuple):
    walk: Walk
    left: Strided
    right: Strided
    target: Strided
    arithmetic: Arithmetic
    activation: Activation


class Softmax(NamedTuple):
    source: Buffer
    target: Buffer
    length: int
    inner: int


class Edge(NamedTuple):
    source: Buffer
    target: Buffer
    height: int
    width: int


class Copy(NamedTuple):
    walk: Walk
    source: Strided
    target: Strided
    element_size: int


class Cast(NamedTuple):
    source: Buffer
    target: Buffer
    conversion: Conversion


class Roll(NamedTuple):
    walk: Walk
    source: Strided
    target: Buffer
    length: int
    shift: int
    shifts: tuple[int, ...]


class Im2col(NamedTuple):
    source: Buffer
    target: Buffer
    slide: Slide
    element_size: int


class Peak(NamedTuple):
    target: Buffer
    bfloat: bool


Layer: TypeAlias = (
    Conv
    | Depthwise
    | Winograd
    | Col2im
    | Pool
    | GlobalAverage
    | Resize
    | Pick
    | Binary
    | Softmax
    | Edge
    | Copy
    | Cast
    | Roll
    | Im2col
    | Peak
)
KERNELS = get_args(Layer)  # in the order of kernels/cpu/kernels.cpp
