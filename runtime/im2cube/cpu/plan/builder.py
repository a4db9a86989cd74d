"""Builds a program: makes buffers, and divides each layer's work among the threads."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from im2cube.common.arrays import FLOAT32, QUANTIZED_TYPES, Array, DType, StridedAxis, coalesce
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.memo import once
from im2cube.cpu.plan.program import (
    ByteImage,
    CpuBuffer,
    CpuProgram,
    CpuStage,
    Image,
    Piece,
    Range,
    RowAccess,
    Rowwise,
)
from im2cube.cpu.target import CACHE_LINE, Target, WeightStore

TASK_ELEMENTS = 4096  # less work takes less time than handing it to another thread
TASKS_PER_THREAD = 4  # so that a fast thread can take over tasks from a slow one
MOST_STRIPS = 16_384  # of one copy: each is a row of the program's table


def cut(size: int, parts: int, unit: int = 1) -> list[Range]:
    """At most `parts` ranges that cover `size` evenly, and begin on multiples of `unit`."""
    if parts <= 1:
        return [(0, size)] if size > 0 else []
    units = ceil_div(size, unit)
    parts = max(1, min(parts, units))
    bounds = [min(size, ceil_div(units * part, parts) * unit) for part in range(parts + 1)]
    return [(begin, end) for begin, end in itertools.pairwise(bounds) if begin < end]


def chunks(begin: int, end: int, size: int) -> list[Range]:
    return [(start, min(start + size, end)) for start in range(begin, end, size)]


@dataclass(frozen=True)
class StridedRows:
    """Strided arrays of one shape, with axes merged to make their rows as long as possible."""

    axes: dict[str, Any]  # the fields of a RowAxes
    arrays: list[dict[str, Any]]  # the fields of a Strided for each
    count: int
    length: int

    @classmethod
    def of(cls, shape: Sequence[int], *arrays: tuple[CpuBuffer, Sequence[int]]) -> "StridedRows":
        """The rows of arrays, each a buffer and its strides. The last gets contiguous rows."""
        axes = coalesce(shape, *(strides for _, strides in arrays))
        has_rows = axes and axes[-1].strides[-1] == 1
        length, steps = axes.pop() if has_rows else StridedAxis(1, (1,) * len(arrays))
        outer = axes or [StridedAxis(1, (0,) * len(arrays))]
        # With its contiguous axis innermost, the first array is read a square at a time.
        outer.sort(key=lambda axis: axis.strides[0] == 1)
        sizes = [size for size, _ in outer]
        strided = [
            {"buffer": buffer, "step": steps[i], "strides": [strides[i] for _, strides in outer]}
            for i, (buffer, _) in enumerate(arrays)
        ]
        return cls({"rank": len(sizes), "shape": sizes}, strided, math.prod(sizes), length)


class CpuBuilder:
    """Adds buffers, layers and stages to one program."""

    def __init__(self, target: Target, weight_bytes: int = 0) -> None:
        self.target = target
        self.lanes = target.instruction_set.lanes
        self.threads = target.threads
        self.program = CpuProgram()
        self.layer = self.program.add_layer
        self.rowwise: dict[CpuStage, Rowwise] = {}  # the stages that can interleave with others
        self._weights = WeightStore(target.weights, weight_bytes)

    def padded(self, channels: int) -> int:
        return round_up(channels, self.lanes)

    def image(
        self, pixels: int, channels: int, dtype: DType = FLOAT32, *, per_thread: bool = False
    ) -> Image:
        """A new image: of bytes for an 8-bit type, and of float32 for any other."""
        kind = ByteImage if dtype in QUANTIZED_TYPES else Image
        pitch = channels = self.padded(channels)
        size = kind.dtype.itemsize
        # Pixels an even number of lines apart compete for a part of the L1 cache's sets. Outside a
        # band, a gap after only two lines costs more than that.
        if pixels > 1 and pitch * size % ((2 if per_thread else 4) * CACHE_LINE) == 0:
            pitch += CACHE_LINE // size
        return kind(
            CpuBuffer(pixels * pitch * size, per_thread=per_thread), pitch, pixels, channels
        )

    def constant(self, array: Array) -> CpuBuffer:
        array = np.asarray(array, order="C")
        return CpuBuffer(array.nbytes, array if array.flags.aligned else array.copy())

    def weights(self, owner: Hashable, packed: Array) -> CpuBuffer:
        return self.constant(self._weights.store(owner, packed))

    def packed(self, owner: Hashable, pack: Callable[..., Array], *arguments: object) -> CpuBuffer:
        """The `weights` that `pack(*arguments)` gives, made once for the plans of all shapes."""
        return self.constant(once(pack, *arguments, keep=partial(self._weights.store, owner)))

    def task_count(self, elements: int) -> int:
        """How many tasks to divide work into. Its cost is given as a number of floats moved."""
        wanted = elements // TASK_ELEMENTS
        if self.threads == 1 or wanted < self.threads:
            return max(1, min(wanted, self.threads))
        return min(wanted // self.threads, TASKS_PER_THREAD) * self.threads

    def add_stage(self, tasks: Iterable[Iterable[Piece]], rowwise: Rowwise | None = None) -> None:
        stage = self.program.add_stage(tasks)
        if rowwise:
            self.rowwise[stage] = rowwise

    def spread(
        self,
        layer: int,
        rows: int,
        columns: int = 1,
        *,
        cost: int = 1,
        strip: int | None = None,
        rowwise: Rowwise | None = None,
    ) -> None:
        """Adds a stage that runs one layer. Each of its rows × columns cells moves `cost` floats.

        Columns are cut only when rows are too few. A piece has at most `strip` columns.
        """
        tasks = self.task_count(rows * columns * cost)
        column_parts = 1 if rows >= 2 * tasks else tasks // math.gcd(rows, tasks)
        pieces = (
            [(layer, row_range, part) for part in chunks(first, last, strip or columns)]
            for row_range in cut(rows, tasks // column_parts)
            for first, last in cut(columns, column_parts, CACHE_LINE)
        )
        self.add_stage(pieces, rowwise)

    def spread_rows(
        self,
        layer: int,
        rows: int,
        columns: int,
        write: RowAccess,
        *reads: RowAccess,
        cost: int = 1,
    ) -> None:
        """Adds a stage as `spread` does, and lets it interleave with its neighbours in bands.

        The layer's rows must go through its target and these sources in order.
        """
        rowwise = Rowwise(rows, lambda part, _: [(layer, part, (0, columns))], write, reads)
        self.spread(layer, rows, columns, cost=cost, rowwise=rowwise)

    def map(self, kernel: str, source: Image, target: Image, **fields: Any) -> None:
        """Adds a stage that turns each element of one image into the same element of another."""
        layer = self.layer(kernel, source=source, target=target, **fields)
        if target.pixels == 1 or source is target:
            self.spread(layer, target.pixels, target.channels)
        else:
            accesses = map(RowAccess.pixels, (target, source))
            self.spread_rows(layer, target.pixels, target.channels, *accesses)

    def copy(
        self,
        shape: Sequence[int],
        source: tuple[CpuBuffer, Sequence[int]],
        target: tuple[CpuBuffer, Sequence[int]],
        size: int = FLOAT32.itemsize,  # of an element
    ) -> None:
        """Copies between strided arrays. The target's strides must be in descending order."""
        rows = StridedRows.of(shape, source, target)
        read, written = rows.arrays
        # A transposition reads a cache line for each column. Narrow strips keep those lines cached.
        strip = 128 * ceil_div(rows.length, 128 * MOST_STRIPS) if read["step"] > 1 else None
        layer = self.layer("Copy", axes=rows.axes, source=read, target=written, element_size=size)
        rowwise = None
        reach = np.dot(np.subtract(rows.axes["shape"], 1), read["strides"])
        if source[0].offset // size + reach < read["step"]:
            # Each column is one pixel of the source.
            rowwise = Rowwise(
                rows.length,
                lambda part, _: [(layer, (0, rows.count), each) for each in chunks(*part, 128)],
                None,
                [RowAccess(source[0], read["step"] * size)],
                least=CACHE_LINE,
            )
        self.spread(layer, rows.count, rows.length, strip=strip, rowwise=rowwise)
