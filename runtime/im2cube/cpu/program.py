"""A program for the native library: layers cut into pieces, tasks and stages."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from im2cube.common.arrays import FLOAT32, UINT8, Array, DType
from im2cube.cpu import abi

Range: TypeAlias = tuple[int, int]  # the end is not included
# A layer, and the range of rows and of columns to compute. Each kernel says what those are.
Piece: TypeAlias = tuple[int, Range, Range]


@dataclass(eq=False)
class Buffer:
    """Memory whose address is settled when the program runs."""

    size: int  # bytes
    data: Array | None = None  # of a constant
    per_thread: bool = False
    # A buffer that begins `offset` bytes into another has no memory of its own.
    parent: "Buffer | None" = None
    offset: int = 0


@dataclass(frozen=True)
class Image:
    """Pixels of float32 with their channels last, `pitch` floats apart."""

    buffer: Buffer
    pitch: int = 0
    pixels: int = 1
    channels: int = 1

    dtype: ClassVar[DType] = FLOAT32

    def slice(self, first: int, channels: int) -> "Image":
        """Some of its channels. Most kernels need both numbers to be whole vectors."""
        whole = self.buffer.parent or self.buffer
        offset = self.buffer.offset + first * self.dtype.itemsize
        buffer = Buffer(whole.size - offset, parent=whole, offset=offset)
        return type(self)(buffer, self.pitch, self.pixels, channels)


class ByteImage(Image):
    """Of an 8-bit tensor. Its bytes are unsigned: an int8 has its top bit flipped."""

    dtype = UINT8


NO_BUFFER = Buffer(0)
NO_IMAGE = Image(NO_BUFFER)


class Program:
    """Stages run in order, a stage's tasks on any threads, and a task's pieces in order on one."""

    def __init__(self) -> None:
        self._layers = bytearray()  # each layer's kernel number and arguments
        self._pieces: list[tuple[int, ...]] = []
        self.tasks = [0]  # the first piece of each task, and then the number of pieces
        self.stages = [0]  # the first task of each stage, and then the number of tasks
        self.steps = [0]  # the first stage of each step, and then the number of stages
        self.buffers: dict[Buffer, int] = {}  # numbered in order of first use
        self.lifetimes: dict[Buffer, tuple[int, int]] = {}  # first and last step

    def add_layer(self, kernel: str, **fields: Any) -> int:
        """Fills the kernel's struct by field name. Returns the number that its pieces carry."""
        start = len(self._layers) // 8
        self._layers += abi.kernel_code(kernel) + abi.headers().pack(kernel, fields, self._resolve)
        return start

    def add_stage(self, tasks: Iterable[Iterable[Piece]]) -> None:
        for task in tasks:
            self._pieces += [(layer, *rows, *columns) for layer, rows, columns in task]
            self.tasks.append(len(self._pieces))
        if len(self.tasks) - 1 > self.stages[-1]:
            self.stages.append(len(self.tasks) - 1)

    def end_step(self) -> None:
        """Between steps, a caller may stop and read every buffer that the last one used."""
        self.steps.append(len(self.stages) - 1)

    def use(self, buffer: Buffer) -> int:
        """Keeps a buffer alive through this step, and returns its number."""
        step = len(self.steps) - 1
        if buffer.parent:
            self.use(buffer.parent)
        else:
            self.lifetimes[buffer] = self.lifetimes.get(buffer, (step,))[0], step
        return self.buffers.setdefault(buffer, len(self.buffers))

    def tables(self) -> list[Array]:
        """The arrays that the native Program points to."""
        layer, begin, end, first, last = np.array(self._pieces, np.int64).reshape(-1, 5).T
        pieces = abi.table(
            "Piece", layer=layer, begin=begin, end=end, first_column=first, last_column=last
        )
        layers = np.frombuffer(self._layers, np.int64)
        return [layers, pieces, np.array(self.tasks, np.int64), np.array(self.stages, np.int64)]

    def _resolve(self, value: object) -> Any:
        """A buffer becomes its number, and an Image or a slide its fields."""
        if isinstance(value, Buffer):
            return abi.constants()["kNoBuffer"] if value is NO_BUFFER else self.use(value)
        return getattr(value, "__dict__", value)
