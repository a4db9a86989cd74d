"""What lowerings build a program with: buffers, and work cut up for the threads."""

import itertools
import math
from collections.abc import Hashable, MutableMapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.common.integers import round_up
from im2cube.cpu import layers
from im2cube.cpu.layers import MAX_RANK, Buffer, Image, Layer
from im2cube.cpu.memory import CACHE_LINE, WeightStore
from im2cube.cpu.native import InstructionSet
from im2cube.cpu.program import Piece, Program

TASK_ELEMENTS = 16_384  # fewer are done sooner than another core could be told of them
TASKS_PER_THREAD = 4  # lets a quick thread relieve a slow one


@dataclass(frozen=True)
class Target:
    """What a program is built for."""

    instruction_set: InstructionSet
    threads: int
    precision: str = "fp32"
    weights: MutableMapping[Hashable, Array] = field(default_factory=WeakValueDictionary)


def cut(size: int, parts: int, unit: int = 1) -> list[tuple[int, int]]:
    """At most `parts` ranges that cover `size` evenly, and begin on multiples of `unit`."""
    units = -(-size // unit)
    parts = max(1, min(parts, units))
    bounds = [min(size, -(-units * part // parts) * unit) for part in range(parts + 1)]
    return [(begin, end) for begin, end in itertools.pairwise(bounds) if begin < end]


def chunks(begin: int, end: int, size: int) -> list[tuple[int, int]]:
    return [(start, min(start + size, end)) for start in range(begin, end, size)]


def per_axis(values: Sequence[int]) -> tuple[int, ...]:
    """A kernel's array of one value an axis."""
    return (*values, *[0] * (MAX_RANK - len(values)))


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Rows:
    """Strided arrays of one shape, as rows that are as few and as long as their strides allow."""

    walk: layers.Walk
    arrays: tuple[layers.Strided, ...]
    count: int
    length: int

    @classmethod
    def of(cls, shape: Sequence[int], *arrays: tuple[Buffer, Sequence[int]]) -> "Rows":
        """The rows of the last array are contiguous."""
        axes: list[tuple[int, list[int]]] = [(1, [1] * len(arrays))]  # innermost first
        for axis in reversed(range(len(shape))):
            size, strides = shape[axis], [strides[axis] for _, strides in arrays]
            inner, inner_strides = axes[-1]
            if size == 1:
                continue
            if inner == 1 and strides[-1] == 1:
                axes[-1] = size, strides
            elif strides == [inner * stride for stride in inner_strides]:
                axes[-1] = size * inner, inner_strides
            else:
                axes.append((size, strides))
        (length, steps), outer = axes[0], axes[:0:-1] or [(1, [0] * len(arrays))]
        sizes = [size for size, _ in outer]
        strided = [
            layers.Strided(buffer, steps[i], per_axis([strides[i] for _, strides in outer]))
            for i, (buffer, _) in enumerate(arrays)
        ]
        walk = layers.Walk(len(sizes), per_axis(sizes))
        return cls(walk, tuple(strided), math.prod(sizes), length)


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.lanes = target.instruction_set.lanes
        self.threads = target.threads
        self.program = Program()
        self._weights = WeightStore(target.weights)

    def padded(self, channels: int) -> int:
        return round_up(channels, self.lanes)

    def image(self, pixels: int, channels: int, *, per_thread: bool = False) -> Image:
        pitch = channels = self.padded(channels)
        if pixels > 1 and pitch % 128 == 0:
            # Pixels a large power of two apart would compete for a few sets of the L1 cache.
            pitch += CACHE_LINE // FLOAT32.itemsize
        buffer = Buffer(pixels * pitch * FLOAT32.itemsize, per_thread=per_thread)
        return Image(buffer, pitch, pixels, channels)

    def constant(self, array: Array) -> Buffer:
        return Buffer(array.nbytes, np.require(array, requirements=["C", "ALIGNED"]))

    def weights(self, owner: Hashable, packed: Array) -> Buffer:
        return self.constant(self._weights.store(owner, packed))

    def task_count(self, elements: int) -> int:
        """How many tasks to make of work that takes as long as moving so many floats."""
        wanted = elements // TASK_ELEMENTS
        if self.threads == 1 or wanted < self.threads:
            return max(1, min(wanted, self.threads))
        return min(wanted // self.threads, TASKS_PER_THREAD) * self.threads

    def spread(
        self, layer: Layer, rows: int, columns: int = 1, *, cost: int = 1, strip: int | None = None
    ) -> None:
        """A stage of one layer, whose rows × columns cells each touch `cost` elements.

        Columns are cut only when rows are too few. With `strip`, a task does that many at a time.
        """
        number = self.program.add_layer(layer)
        tasks = self.task_count(rows * columns * cost)
        column_parts = 1 if rows >= 2 * tasks else tasks // math.gcd(rows, tasks)
        self.program.add_stage(
            [Piece(number, *row_range, *part) for part in chunks(first, last, strip or columns)]
            for row_range in cut(rows, tasks // column_parts)
            for first, last in cut(columns, column_parts, CACHE_LINE)
        )

    def copy(
        self,
        shape: Sequence[int],
        source: tuple[Buffer, Sequence[int]],
        target: tuple[Buffer, Sequence[int]],
        element_size: int = FLOAT32.itemsize,
    ) -> None:
        """Copies between strided arrays. The target's strides fall from axis to axis."""
        rows = Rows.of(shape, source, target)
        source_rows, target_rows = rows.arrays
        # A transposition reads a cache line for each column, and the next row reads them again.
        strip = 128 if source_rows.step > 1 else None
        layer = layers.Copy(rows.walk, source_rows, target_rows, element_size)
        self.spread(layer, rows.count, rows.length, strip=strip)
