"""How a stage's rows map to the bytes that it reads and writes, so that stages can interleave."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace

from im2cube.cpu.plan.program import Buffer, Image, Piece, Range


@dataclass(frozen=True)
class Access:
    """A window that slides down a buffer's lines as a stage goes through its rows.

    Each image of the batch has `lines` lines, and the stage has `rows` rows for it.
    """

    buffer: Buffer
    line: int  # bytes
    lines: int = 1
    rows: int = 1
    stride: int = 1
    span: int = 1
    pad: int = 0
    width: float = math.inf  # bytes of each pixel, if the buffer is a slice of the channels

    @classmethod
    def pixels(cls, image: Image, count: int = 1) -> "Access":
        """Each row is `count` pixels."""
        size = image.dtype.itemsize
        return cls(image.buffer, count * image.pitch * size, width=image.channels * size)

    @classmethod
    def windows(cls, image: Image, slide: SimpleNamespace) -> "Access":
        """Each row is an output row of the sliding window."""
        span = (slide.kernel_height - 1) * slide.dilation_y + 1
        sizes = {"lines": slide.height, "rows": slide.out_height, "stride": slide.stride_y}
        return replace(cls.pixels(image, slide.width), **sizes, span=span, pad=slide.top)

    def in_tiles(self, side: int) -> "Access":
        """Each row stands for `side` of those before."""
        span = self.span + (side - 1) * self.stride
        return replace(self, rows=-(-self.rows // side), stride=side * self.stride, span=span)

    def begin(self, row: int) -> int:
        """The first byte that a row touches."""
        return self._byte(row, 0)

    def end(self, row: int) -> int:
        return self._byte(row, self.span)

    def row_at(self, byte: int) -> int:
        """The row that writes a byte. The rows of a write do not overlap."""
        image, line = divmod(byte // self.line, self.lines)
        return image * self.rows + line // self.stride

    def overlaps(self, other: "Access") -> bool:
        ours, theirs = self.buffer, other.buffer
        return (
            ours.root is theirs.root
            and ours.offset < theirs.offset + other.width
            and theirs.offset < ours.offset + self.width
        )

    def _byte(self, row: int, tap: int) -> int:
        image, row = divmod(row, self.rows)
        line = min(max(row * self.stride - self.pad + tap, 0), self.lines)
        return (image * self.lines + line) * self.line


@dataclass(frozen=True)
class Rowwise:
    """A stage that can run any range of its rows. What it reads otherwise must be complete."""

    rows: int
    # The pieces for a range, given whether the same thread has just run the rows before it.
    pieces: Callable[[Range, bool], Iterable[Piece]]
    write: Access | None  # None if it is not in order of rows, so no stage can follow it closely
    reads: Sequence[Access]
    least: int = 1  # rows at a time, for its kernel to be efficient
