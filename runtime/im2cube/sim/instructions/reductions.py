"""Sums and maxima over each datablock or repeat. A sum is a binary tree, rounded at each add."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from im2cube.a2.target.layouts import c0_of
from im2cube.common.arrays import FLOAT16, FLOAT32, Array
from im2cube.sim import numerics
from im2cube.sim.instructions.base import Access, Breaches, Mode, Operand, one_of
from im2cube.sim.instructions.vector import REPEAT_DATABLOCKS, Masked


class ReduceOrder(IntEnum):
    VALUE_INDEX = 0
    INDEX_VALUE = 1
    ONLY_VALUE = 2
    ONLY_INDEX = 3


@dataclass(eq=False)
class Reduction(Masked):
    """A sum or a maximum of lanes. Its footprint is the source's pieces, and then the results."""

    @property
    def result_bytes(self) -> int:
        """The bytes that one repeat writes: the unit of the target's stride and alignment."""
        raise NotImplementedError

    def results(self) -> list[Access]:
        raise NotImplementedError

    def alignment(self, operand: Operand) -> int:
        return self.result_bytes if operand is self.dst else super().alignment(operand)

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the type", self.dst.dtype, (FLOAT16, FLOAT32))

    def footprint(self) -> list[Access]:
        source = [
            piece.access(self.sources[0], Mode.READ, self.layouts[1]) for piece in self.pieces
        ]
        return source + self.results()

    def result(self, repeat: int, repeats: int, first: int, count: int) -> Access:
        size, stride = self.dst.dtype.itemsize, self.repeat_strides[0] * self.result_bytes
        offset = repeat * stride + first * size
        return self.dst.access(Mode.WRITE, (repeats, count), (stride, size), offset=offset)

    def values(self, views: tuple[Array, ...]) -> Array:
        """Every lane of every repeat, with a neutral value where the mask is off."""
        neutral = 0 if self.name.endswith("Sum") else -np.inf
        values = np.full((self.repeats, self.lanes), neutral, self.dst.dtype)
        for piece, view in zip(self.pieces, views, strict=False):
            values[piece.repeat : piece.repeat + piece.repeats, piece.lanes] = view
        return values

    def reduce(self, values: Array, width: int) -> Array:
        combine = np.add if self.name.endswith("Sum") else np.maximum
        while values.shape[1] > width:
            values = combine(values[:, ::2], values[:, 1::2])
        return values


@dataclass(eq=False)
class DatablockReduction(Reduction):
    """A reduction of each datablock. One with no active lane leaves its result as it was."""

    calls = ("BlockReduceSum", "BlockReduceMax")

    @property
    def result_bytes(self) -> int:
        return REPEAT_DATABLOCKS * self.dst.dtype.itemsize

    @cached_property
    def _active(self) -> list[tuple[int, int, int]]:
        return sorted(
            {
                (piece.repeat, piece.repeats, datablock)
                for piece in self.pieces
                for datablock in (piece.lanes.ravel() // c0_of(self.dst.dtype)).tolist()
            }
        )

    def results(self) -> list[Access]:
        return [self.result(*active, 1) for active in self._active]

    def execute(self, *views: Array) -> None:
        reduced = self.reduce(self.values(views), REPEAT_DATABLOCKS)
        targets = views[len(self.pieces) :]
        for (repeat, repeats, datablock), target in zip(self._active, targets, strict=True):
            target[:, 0] = reduced[repeat : repeat + repeats, datablock]


@dataclass(eq=False)
class WholeReduction(Reduction):
    calls = ("WholeReduceSum", "WholeReduceMax")

    @property
    def order(self) -> ReduceOrder:
        return ReduceOrder.ONLY_VALUE if self.name.endswith("Sum") else ReduceOrder(self.option)

    @property
    def result_bytes(self) -> int:
        size = self.dst.dtype.itemsize
        return {ReduceOrder.ONLY_VALUE: size, ReduceOrder.ONLY_INDEX: 4}.get(self.order, 2 * size)

    def results(self) -> list[Access]:
        return [self.result(0, self.repeats, 0, self.result_bytes // self.dst.dtype.itemsize)]

    def execute(self, *views: Array) -> None:
        values, target = self.values(views), numerics.bits(views[-1])
        value = numerics.bits(self.reduce(values, 1))[:, 0]
        if self.order is ReduceOrder.ONLY_VALUE:
            target[:, 0] = value
        elif self.order is ReduceOrder.ONLY_INDEX:
            target.view(np.uint32)[:, 0] = values.argmax(axis=1)
        else:
            target[:, self.order] = value
            target[:, 1 - self.order] = values.argmax(axis=1)
