"""A program for the native library: layers cut into pieces, tasks and stages."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from im2cube.common.arrays import FLOAT32, UINT8, Array, DType
from im2cube.cpu import abi

Range: TypeAlias = tuple[int, int]  # the end is not included
# A layer, and the range of rows and of columns to compute. Each kernel says what those are.
Piece: TypeAlias = tuple[int, Range, Range]


@dataclass(eq=False)
class CpuBuffer:
    """Memory whose address is settled when the program runs."""

    size: int  # bytes
    data: Array | None = None  # of a constant
    per_thread: bool = False
    # A buffer that begins `offset` bytes into another has no memory of its own.
    parent: "CpuBuffer | None" = None
    offset: int = 0
    # A line buffer holds a part of its tensor: for each band, from the byte that `origins` gives.
    origins: "CpuBuffer | None" = None
    whole_size: int = 0

    @property
    def root(self) -> "CpuBuffer":
        return self.parent or self


@dataclass(frozen=True)
class Image:
    """Pixels of float32 with their channels last, `pitch` floats apart."""

    buffer: CpuBuffer
    pitch: int = 0
    pixels: int = 1
    channels: int = 1

    dtype: ClassVar[DType] = FLOAT32

    def slice(self, first: int, channels: int) -> "Image":
        """A view of some of the channels. Most kernels need both numbers to be whole vectors."""
        whole = self.buffer.root
        offset = self.buffer.offset + first * self.dtype.itemsize
        buffer = CpuBuffer(whole.size - offset, parent=whole, offset=offset)
        return type(self)(buffer, self.pitch, self.pixels, channels)


class ByteImage(Image):
    """The image of an 8-bit tensor. Its bytes are unsigned: an int8 has its top bit flipped."""

    dtype = UINT8


NO_BUFFER = CpuBuffer(0)
NO_IMAGE = Image(NO_BUFFER)


@dataclass(frozen=True, eq=False)
class CpuStage:
    """Tasks that may run on several threads at once. The next stage waits for them all."""

    tasks: Sequence[Sequence[tuple[int, ...]]]  # each piece has the fields of a native Piece
    buffers: Set[CpuBuffer]  # that its layers use


class CpuProgram:
    """The layers, buffers and stages that the native library runs.

    Stages run in order, a stage's tasks on any threads, and a task's pieces in order on one.
    """

    def __init__(self) -> None:
        self._layers = bytearray()  # each layer's kernel number and arguments
        self._uses: dict[int, set[CpuBuffer]] = {}  # of each layer
        self.layer_steps: dict[int, int] = {}
        self.stages: list[CpuStage] = []
        self.steps = [0]  # the first stage of each step, and then the number of stages
        self.buffers: dict[CpuBuffer, int] = {}  # numbered in order of first use
        self.lifetimes: dict[CpuBuffer, tuple[int, int]] = {}  # first and last step

    def add_layer(self, kernel: str, **fields: Any) -> int:
        """Fills the kernel's struct by field name. Returns the number that its pieces carry."""
        layer, uses, no_buffer = len(self._layers) // 8, set(), abi.constants()["kNoBuffer"]

        def resolve(value: object) -> Any:
            """A field's native value: a buffer's number, or the fields of an Image or a slide."""
            if value is NO_BUFFER:
                return no_buffer
            if isinstance(value, CpuBuffer):
                uses.add(value)
                return self.use(value)
            return getattr(value, "__dict__", value)

        self._layers += abi.kernel_code(kernel) + abi.headers().pack(kernel, fields, resolve)
        self._uses[layer], self.layer_steps[layer] = uses, len(self.steps) - 1
        return layer

    def add_stage(self, tasks: Iterable[Iterable[Piece]]) -> CpuStage:
        """Appends a stage, unless it has no tasks, and returns it."""
        pieces = [[(layer, *rows, *columns, 0) for layer, rows, columns in task] for task in tasks]
        layers = {piece[0] for task in pieces for piece in task}
        stage = CpuStage(pieces, {buffer for layer in layers for buffer in self._uses[layer]})
        self.stages += [stage] if pieces else []
        return stage

    def end_step(self) -> None:
        """Ends a step. A caller may stop here, and read every buffer that the step used."""
        self.steps.append(len(self.stages))

    def step_of(self, stage: int) -> int:
        return bisect.bisect_right(self.steps, stage) - 1

    def replace_stages(self, first: int, count: int, stage: CpuStage) -> None:
        """Puts one stage in place of `count` stages from `first` on.

        It runs in the earliest of their steps, whose buffers all live throughout.
        """
        begin, end = self.step_of(first), self.step_of(first + count - 1)
        self.stages[first : first + count] = [stage]
        self.steps = [at if at <= first else max(at - count, first) + 1 for at in self.steps]
        for buffer, (born, last) in self.lifetimes.items():
            if born <= end and last >= begin:
                self.lifetimes[buffer] = min(born, begin), max(last, end)

    def make_line_buffer(self, buffer: CpuBuffer, size: int, origins: Array) -> None:
        buffer.whole_size, buffer.size, buffer.per_thread = buffer.size, size, True
        buffer.origins = CpuBuffer(origins.nbytes, origins)
        self.buffers[buffer.origins] = len(self.buffers)

    def origins(self, buffer: CpuBuffer) -> int:
        """The number of the buffer that holds a line buffer's origins, or -1 for any other."""
        return self.buffers[origins] if (origins := buffer.root.origins) else -1

    def use(self, buffer: CpuBuffer) -> int:
        """Keeps a buffer alive through this step, and returns its number."""
        step = len(self.steps) - 1
        if buffer.parent:
            self.use(buffer.parent)
        else:
            self.lifetimes[buffer] = self.lifetimes.get(buffer, (step,))[0], step
        return self.buffers.setdefault(buffer, len(self.buffers))

    def tables(self) -> list[Array]:
        """The arrays that the native Program points to."""
        tasks = [task for stage in self.stages for task in stage.tasks]
        fields = np.array([piece for task in tasks for piece in task], np.int64).reshape(-1, 6).T
        names = "layer", "begin", "end", "first_column", "last_column", "band"
        return [
            np.frombuffer(self._layers, np.int64),
            abi.table("Piece", **dict(zip(names, fields, strict=True))),
            np.cumsum([0, *map(len, tasks)], dtype=np.int64),
            np.cumsum([0, *(len(stage.tasks) for stage in self.stages)], dtype=np.int64),
        ]


@dataclass(frozen=True)
class RowAccess:
    """A window that slides down a buffer's lines as a stage goes through its rows.

    Each image of the batch has `lines` lines, and the stage has `rows` rows for it.
    """

    buffer: CpuBuffer
    line: int  # bytes
    lines: int = 1
    rows: int = 1
    stride: int = 1
    span: int = 1
    pad: int = 0
    width: float = math.inf  # bytes of each pixel, if the buffer is a slice of the channels
    listed: Sequence[Range] = ()  # the lines that each row reads, if no window describes them

    @classmethod
    def pixels(cls, image: Image, count: int = 1, **window: Any) -> "RowAccess":
        """The access of a stage that takes `count` pixels of an image for each row."""
        size = image.dtype.itemsize
        return cls(image.buffer, count * image.pitch * size, width=image.channels * size, **window)

    @classmethod
    def windows(cls, image: Image, slide: SimpleNamespace) -> "RowAccess":
        """The access of a sliding window to its source, where a row is one row of outputs."""
        span = (slide.kernel_height - 1) * slide.dilation_y + 1
        sizes = {"lines": slide.height, "rows": slide.out_height, "stride": slide.stride_y}
        return cls.pixels(image, slide.width, **sizes, span=span, pad=slide.top)

    def in_tiles(self, side: int) -> "RowAccess":
        """This access for a stage that takes `side` rows at a time, and counts them as one."""
        if side == 1:
            return self
        span = self.span + (side - 1) * self.stride
        return replace(self, rows=-(-self.rows // side), stride=side * self.stride, span=span)

    def begin(self, row: int) -> int:
        """The first byte that a row touches."""
        image, row = divmod(row, self.rows)
        line = self.listed[row][0] if self.listed else row * self.stride - self.pad
        return self._byte(image, line)

    def end(self, row: int) -> int:
        image, row = divmod(row, self.rows)
        line = self.listed[row][1] if self.listed else row * self.stride - self.pad + self.span
        return self._byte(image, line)

    def row_at(self, byte: int) -> int:
        """The row that writes a byte. The rows of a write do not overlap."""
        image, line = divmod(byte // self.line, self.lines)
        return image * self.rows + line // self.stride

    def overlaps(self, other: "RowAccess") -> bool:
        ours, theirs = self.buffer, other.buffer
        return (
            ours.root is theirs.root
            and ours.offset < theirs.offset + other.width
            and theirs.offset < ours.offset + self.width
        )

    def _byte(self, image: int, line: int) -> int:
        if not 0 <= line <= self.lines:  # in the padding
            line = 0 if line < 0 else self.lines
        return (image * self.lines + line) * self.line


@dataclass(frozen=True)
class Rowwise:
    """A stage that can run any range of its rows. What it reads otherwise must be complete."""

    rows: int
    # The pieces for a range, given whether the same thread has just run the rows before it.
    pieces: Callable[[Range, bool], Iterable[Piece]]
    write: RowAccess | None  # None if it is not in order of rows, so no stage can follow it closely
    reads: Sequence[RowAccess]
    least: int = 1  # rows at a time, for its kernel to be efficient
