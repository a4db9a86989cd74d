"""Sorting, in descending order and stable. A record is a score and an index, in 4 bytes each."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import FLOAT16, FLOAT32, Array
from im2cube.sim.instructions.base import (
    Access,
    BadData,
    Breaches,
    Mode,
    Operand,
    Unsimulated,
    one_of,
)
from im2cube.sim.instructions.vector import VectorInstruction
from im2cube.sim.numerics import UINT32, UINT64, bits

_RUN = 32


@dataclass(eq=False)
class Sort(VectorInstruction):
    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the type", self.dst.dtype, (FLOAT16, FLOAT32))
        yield from self.within(0, 255, "repeats")
        if not self.idle and any(map(self.accesses[0].overlaps, self.accesses[1:])):
            yield "a source and the target overlap"


@dataclass(eq=False)
class Sort32(Sort):
    calls = ("Sort32",)

    scores: Operand
    indices: Operand
    repeat_times: int

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, self.scores, self.indices]

    @property
    def repeats(self) -> int:
        return self.repeat_times

    def footprint(self) -> list[Access]:
        records = self.dst._replace(dtype=UINT32).span(Mode.WRITE, self.repeats, _RUN, 2)
        return [records, *(each.span(Mode.READ, self.repeats, _RUN) for each in self.operands[1:])]

    def execute(self, *views: Array) -> None:
        target, scores, indices = views
        order = np.argsort(-scores, axis=1, kind="stable")
        for field, values in enumerate((bits(scores), indices)):
            target[..., field] = np.take_along_axis(values, order, axis=1)


@dataclass(eq=False)
class MrgSort(Sort):
    """Merges two to four sorted lists of records."""

    calls = ("MrgSort",)

    lists: tuple[Operand, ...]
    stops_early: bool
    valid_bits: int
    repeat_times: int
    lengths: tuple[int, ...]

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, *self.lists[: self.valid_bits.bit_length()]]

    @property
    def repeats(self) -> int:
        return self.repeat_times if self.records else 0

    @property
    def records(self) -> int:
        """The records that one repeat merges."""
        return sum(self.lengths[: len(self.operands) - 1])

    def alignment(self, operand: Operand) -> int:
        return super().alignment(operand) if operand is self.dst else UINT64.itemsize

    def rules(self) -> Breaches:
        if self.stops_early:
            yield Unsimulated("a merge that stops when one list is exhausted")
        yield from one_of("validBit", self.valid_bits, (3, 7, 15))
        if max(self.lengths) > 4095:
            yield f"a list has at most 4095 records; got {self.lengths}"
        starts = [self.lists[0].address + 8 * self.lengths[0] * index for index in range(4)]
        in_a_row = starts == [each.address for each in self.operands[1:]]
        if self.repeats > 1 and not (in_a_row and len(set(self.lengths)) == 1):
            yield "to repeat, it needs four lists of one length, one after another"
        yield from super().rules()

    def footprint(self) -> list[Access]:
        strides = 8 * self.records, 8
        parts = zip(self.operands, (self.records, *self.lengths), strict=False)
        return [
            each.access(Mode.READ if index else Mode.WRITE, (self.repeats, length), strides, UINT64)
            for index, (each, length) in enumerate(parts)
            if length
        ]

    def execute(self, *views: Array) -> None:
        def scores(records: Array) -> Array:
            return records.astype(f"u{self.dst.dtype.itemsize}").view(self.dst.dtype)

        if any((np.diff(scores(each)) > 0).any() for each in views[1:]):
            raise BadData("one of its lists is not sorted")
        joined = np.hstack(views[1:])
        order = np.argsort(-scores(joined), axis=1, kind="stable")
        views[0][...] = np.take_along_axis(joined, order, axis=1)
