"""Vector instructions that write or read a bit for each lane. The first lane is the lowest bit."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import DATABLOCK, UB_BYTES, WHOLE_UB_BYTES
from im2cube.common.arrays import FLOAT16, FLOAT32, Array
from im2cube.common.integers import ceil_div
from im2cube.sim import numerics
from im2cube.sim.instructions.base import (
    BYTE,
    Access,
    BadData,
    Breaches,
    Memory,
    Mode,
    Operand,
    multiple_of,
    one_of,
)
from im2cube.sim.instructions.elementwise import Elementwise
from im2cube.sim.instructions.shuffles import Shuffle
from im2cube.sim.instructions.vector import KEPT_COUNT, REPEAT, VectorInstruction

RELATIONS = (np.less, np.greater, np.equal, np.less_equal, np.greater_equal, np.not_equal)
# CANN's Select overwrites this part of UB in the modes that it cannot keep in a register.
_SCRATCH = Operand(Memory.UB, BYTE, UB_BYTES, WHOLE_UB_BYTES)


def _unpacked(bits: Array) -> Array:
    return np.unpackbits(bits, axis=-1, bitorder="little").view(bool)


@dataclass(eq=False)
class Compare(VectorInstruction):
    """A comparison with a tensor or a scalar. It takes every lane, whatever the mask."""

    calls = ("Compare",)

    left: Operand
    right: Operand
    relation: int
    with_scalar: bool
    scalar_bits: int
    repeat_times: int
    strides: tuple[int, ...]  # datablock and repeat stride of each source in turn

    @property
    def operands(self) -> list[Operand]:
        return [self.dst] * (self.dst.memory is not Memory.SPR) + [self.left, self.right]

    @property
    def repeats(self) -> int:
        return self.repeat_times

    def rules(self) -> Breaches:
        yield from super().rules()
        integers = [numerics.INT32] * (RELATIONS[self.relation] is np.equal)
        yield from one_of("the type", self.left.dtype, (FLOAT16, FLOAT32, *integers))
        yield from one_of("the target's type", self.dst.dtype, (numerics.UINT8, numerics.INT8))
        if not all(0 <= stride <= 255 for stride in self.strides):
            yield f"strides must be from 0 to 255; got {self.strides}"

    def footprint(self) -> list[Access]:
        nbytes = REPEAT // self.left.dtype.itemsize // 8
        return [
            self.dst.access(Mode.WRITE, (self.repeats, nbytes), (nbytes, 1), BYTE),
            self.datablocks(self.left, Mode.READ, *self.strides[:2]),
            self.datablocks(self.right, Mode.READ, *self.strides[2:]),
        ]

    def execute(self, *views: Array) -> None:
        target, left, right = views
        other = numerics.from_bits(self.scalar_bits, left.dtype) if self.with_scalar else right
        holds = RELATIONS[self.relation](left, other).reshape(self.repeats, -1)
        target[...] = np.packbits(holds, axis=1, bitorder="little")


@dataclass(eq=False)
class GetCmpMask(VectorInstruction):
    calls = ("GetCmpMask",)

    register: Operand

    @property
    def operands(self) -> list[Operand]:
        return [self.dst]

    def footprint(self) -> list[Access]:
        target = self.dst._replace(dtype=BYTE)
        return [target.span(Mode.WRITE, 16), self.register.span(Mode.READ, 16)]

    def execute(self, *views: Array) -> None:
        np.copyto(views[0], views[1])


class SelectMode(IntEnum):
    SAME_BITS = 0  # every repeat uses the bits of the first
    SCALAR = 1
    TENSOR = 2


@dataclass(eq=False)
class Select(Elementwise):
    """Takes the first source where a bit is set, and elsewhere the second or the scalar."""

    calls = ("Select",)

    def __post_init__(self) -> None:
        self.bits = self.sources[-1]._replace(dtype=BYTE)
        self.sources = self.sources[: 1 if self.option == SelectMode.SCALAR else 2]
        self.strides = self.strides[: 2 * len(self.operands)]

    def rules(self) -> Breaches:
        yield from one_of("the type", self.dst.dtype, (FLOAT16, FLOAT32))
        yield from one_of("the memory of the bits", self.bits.memory, [Memory.UB])
        yield from multiple_of("the address of the bits", self.bits.address, DATABLOCK)
        yield from super().rules()

    def footprint(self) -> list[Access]:
        count = 1 + max(int(self._positions(index).max()) for index in range(len(self.pieces)))
        scratch = [_SCRATCH.span(Mode.WRITE, 2 * DATABLOCK)] * (self.option != SelectMode.SAME_BITS)
        return [*self.lane_accesses, self.bits.span(Mode.READ, ceil_div(count, 8)), *scratch]

    def _positions(self, index: int) -> Array:
        """Which bit each lane of a piece reads."""
        piece = self.pieces[index]
        return piece.lanes[None] if self.option == SelectMode.SAME_BITS else self.numbers(piece)

    def execute(self, *views: Array) -> None:
        width, (bits, *scratch) = len(self.operands), views[len(self.lane_accesses) :]
        for part in scratch:
            numerics.poison(part)
        chosen, scalar = _unpacked(bits), numerics.from_bits(self.scalar_bits, self.dst.dtype)
        for index in range(len(self.pieces)):
            target, first, *second = views[index * width : (index + 1) * width]
            target[...] = np.where(chosen[self._positions(index)], first, *(second or [scalar]))


@dataclass(eq=False)
class GatherByBits(Shuffle):
    """GatherMask with a tensor for its pattern. It counts as writing all that it could."""

    calls = ("GatherByBits",)

    pattern: Operand
    lanes: int
    repeat_times: int
    block_stride: int
    repeat_stride: int
    pattern_stride: int

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, self.src, self.pattern]

    @property
    def repeats(self) -> int:
        return self.repeat_times if self.lanes else 0

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from self.within(0, 255, "block_stride", "pattern_stride")
        yield from self.within(0, 65535, "repeat_times", "repeat_stride")

    def footprint(self) -> list[Access]:
        room = (min(self.dst.limit, WHOLE_UB_BYTES) - self.dst.address) // self.dst.dtype.itemsize
        count = ceil_div(self.lanes, c0_of(self.src.dtype))
        bits = (self.repeats, ceil_div(self.lanes, 8)), (self.pattern_stride * DATABLOCK, 1)
        return [
            self.dst.span(Mode.WRITE, max(1, min(room, self.repeats * self.lanes))),
            self.datablocks(self.src, Mode.READ, self.block_stride, self.repeat_stride, count),
            self.pattern.access(Mode.READ, *bits, BYTE),
            KEPT_COUNT.span(Mode.WRITE, 1),
        ]

    def execute(self, *views: Array) -> None:
        target, source, bits, count = views
        lanes = np.s_[:, : self.lanes]
        kept = source.reshape(self.repeats, -1)[lanes][_unpacked(bits)[lanes]]
        if len(kept) > len(target):
            raise BadData(f"it keeps {len(kept)} elements, and its target holds {len(target)}")
        target[: len(kept)], count[0] = kept, len(kept)
