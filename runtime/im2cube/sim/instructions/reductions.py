"""Sums, maxima and minima of lanes. A sum is a binary tree, rounded at each add."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.common.arrays import FLOAT16, FLOAT32, Array
from im2cube.sim import numerics
from im2cube.sim.instructions.base import Access, Breaches, Mode, Operand, Unsimulated, one_of
from im2cube.sim.instructions.vector import REPEAT, REPEAT_DATABLOCKS, SUM_REGISTER, Masked

# By the end of a call's name: how it joins two values, what it takes for a lane that is off, and
# how it finds the first lane that holds the result.
_KINDS = {
    "Sum": (np.add, 0, np.argmax),
    "Max": (np.maximum, -np.inf, np.argmax),
    "Min": (np.minimum, np.inf, np.argmin),
}


class ReduceOrder(IntEnum):
    VALUE_INDEX = 0
    INDEX_VALUE = 1
    ONLY_VALUE = 2
    ONLY_INDEX = 3


@dataclass(eq=False)
class Reduction(Masked):
    """A reduction of lanes. Its footprint is the source's pieces, and then the results."""

    @property
    def result_bytes(self) -> int:
        """The bytes that one repeat writes: the unit of the target's stride and alignment."""
        raise NotImplementedError

    def results(self) -> list[Access]:
        raise NotImplementedError

    def alignment(self, operand: Operand) -> int:
        return min(self.result_bytes, DATABLOCK) if operand is self.dst else DATABLOCK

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
        _, neutral, _ = _KINDS[self.name[-3:]]
        values = np.full((self.repeats, self.lanes), neutral, self.dst.dtype)
        for piece, view in zip(self.pieces, views, strict=False):
            values[piece.repeat : piece.repeat + piece.repeats, piece.lanes] = view
        return values

    def reduce(self, values: Array, width: int) -> Array:
        combine, _, _ = _KINDS[self.name[-3:]]
        while values.shape[1] > width:
            values = combine(values[:, ::2], values[:, 1::2])
        return values

    def position(self, values: Array) -> Array:
        _, _, find = _KINDS[self.name[-3:]]
        return np.asarray(find(values, axis=1))


@dataclass(eq=False)
class GroupReduction(Reduction):
    """A reduction of each datablock or pair. One with no active lane leaves its result alone."""

    calls = ("BlockReduceSum", "BlockReduceMax", "BlockReduceMin", "PairReduceSum")

    @property
    def group(self) -> int:
        return 2 if self.name.startswith("Pair") else c0_of(self.dst.dtype)

    @property
    def result_bytes(self) -> int:
        return REPEAT // self.group

    @cached_property
    def _active(self) -> list[tuple[int, int, int]]:
        return sorted(
            {
                (piece.repeat, piece.repeats, group)
                for piece in self.pieces
                for group in (piece.lanes.ravel() // self.group).tolist()
            }
        )

    def results(self) -> list[Access]:
        return [self.result(*active, 1) for active in self._active]

    def execute(self, *views: Array) -> None:
        reduced = self.reduce(self.values(views), self.lanes // self.group)
        targets = views[len(self.pieces) :]
        for (repeat, repeats, group), target in zip(self._active, targets, strict=True):
            target[:, 0] = reduced[repeat : repeat + repeats, group]


@dataclass(eq=False)
class WholeReduction(Reduction):
    calls = ("WholeReduceSum", "WholeReduceMax", "WholeReduceMin")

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
            target.view(np.uint32)[:, 0] = self.position(values)
        else:
            target[:, self.order] = value
            target[:, 1 - self.order] = self.position(values)


@dataclass(eq=False)
class TensorReduction(Reduction):
    """A reduction of all repeats to one value, which CANN builds from several instructions.

    The second source is room to work in, which ends up undefined. `option` asks for the index too.
    """

    calls = ("ReduceSum", "ReduceMax", "ReduceMin")
    most_repeats = 4095

    @property
    def accumulates(self) -> bool:
        """Whether it adds the repeats in turn, in a register: the count form of the sum."""
        return self.name == "ReduceSum" and bool(self.scalar_bits)

    @property
    def result_bytes(self) -> int:
        return self.dst.dtype.itemsize

    def rules(self) -> Breaches:
        yield from super().rules()
        if self.option and self.repeats > 1 and self.repeat_strides[1] != REPEAT_DATABLOCKS:
            yield Unsimulated("an index among repeats that are not contiguous")

    def results(self) -> list[Access]:
        work = self.sources[1].span(Mode.WRITE, self.repeats * (1 + (self.name != "ReduceSum")))
        register = SUM_REGISTER._replace(dtype=self.dst.dtype).span(Mode.WRITE, 1)
        return [register if self.accumulates else work, self.dst.span(Mode.WRITE, 1 + self.option)]

    def execute(self, *views: Array) -> None:
        values, (other, target) = self.values(views), views[-2:]
        repeats = self.reduce(values, 1).T
        if self.accumulates:
            other[0] = target[0] = np.add.accumulate(repeats[0])[-1]
            return
        numerics.poison(other)
        _, neutral, _ = _KINDS[self.name[-3:]]
        spare = (1 << (self.repeats - 1).bit_length()) - self.repeats
        padded = np.pad(repeats, ((0, 0), (0, spare)), constant_values=neutral)
        target[0] = self.reduce(padded, 1)[0, 0]
        if self.option:
            numerics.bits(target)[1:] = self.position(values.reshape(1, -1))
