"""What Vector instructions share: repeats of eight datablocks, their strides, and the mask.

A lane is the position of one element within a repeat. The mask has a bit for each lane.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple

import numpy as np

from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import DATABLOCK, WHOLE_UB_BYTES
from im2cube.common.arrays import Array
from im2cube.common.integers import ceil_div
from im2cube.sim.instructions.base import (
    Access,
    Breaches,
    Control,
    Instruction,
    Memory,
    Mode,
    Operand,
    Pipe,
    one_of,
)

REPEAT_DATABLOCKS = 8
REPEAT = REPEAT_DATABLOCKS * DATABLOCK
# Registers, at the addresses that the recorder reads. The first datablock is a comparison's bits.
SUM_REGISTER = Operand(Memory.SPR, np.dtype(np.float32), DATABLOCK, 2 * DATABLOCK)
KEPT_COUNT = Operand(Memory.SPR, np.dtype(np.uint64), 2 * DATABLOCK, 3 * DATABLOCK)


@dataclass(eq=False)
class VectorInstruction(Instruction):
    dst: Operand

    @property
    def pipe(self) -> Pipe:
        return Pipe.V

    @property
    def repeats(self) -> int:
        return 1

    @property
    def idle(self) -> bool:
        return not self.repeats

    def rules(self) -> Breaches:
        for operand in self.operands:
            yield from one_of("an operand's memory", operand.memory, [Memory.UB])

    def datablocks(
        self, operand: Operand, mode: Mode, block: int, repeat: int, count: int = REPEAT_DATABLOCKS
    ) -> Access:
        """An access to `count` whole datablocks in each repeat. Strides are in datablocks."""
        strides = repeat * DATABLOCK, block * DATABLOCK, operand.dtype.itemsize
        return operand.access(mode, (self.repeats, count, c0_of(operand.dtype)), strides)


class LaneLayout(NamedTuple):
    """Where an operand's lanes lie. Strides are in datablocks."""

    size: int
    block_stride: int
    repeat_stride: int

    def offset(self, lane: int) -> int:
        datablock, byte = divmod(lane * self.size, DATABLOCK)
        return datablock * self.block_stride * DATABLOCK + byte


class LanePiece(NamedTuple):
    """Active lanes that form one strided array in every operand: [repeats, groups, length]."""

    repeat: int
    repeats: int
    lane: int
    groups: int
    step: int  # lanes from one group to the next
    length: int

    @property
    def lanes(self) -> Array:
        return self.lane + np.arange(self.groups)[:, None] * self.step + np.arange(self.length)

    def access(self, operand: Operand, mode: Mode, layout: LaneLayout) -> Access:
        first, repeat = layout.offset(self.lane), layout.repeat_stride * DATABLOCK
        strides = (repeat, layout.offset(self.lane + self.step) - first, layout.size)
        shape = (self.repeats, self.groups, self.length)
        return operand.access(mode, shape, strides, offset=self.repeat * repeat + first)


@lru_cache(maxsize=4096)
def _lane_groups(mask: int, layouts: tuple[LaneLayout, ...]) -> list[tuple[int, int, int, int]]:
    """Merge a mask's lanes into evenly spaced runs: (first lane, runs, step, run length)."""
    runs: list[list[int]] = []
    for lane in (lane for lane in range(mask.bit_length()) if mask >> lane & 1):
        adjacent = all(each.offset(lane) - each.offset(lane - 1) == each.size for each in layouts)
        if adjacent and runs and sum(runs[-1]) == lane:
            runs[-1][1] += 1
        else:
            runs.append([lane, 1])
    merged: list[tuple[int, int, int, int]] = []
    for lane, length in runs:
        if merged and merged[-1][3] == length:
            first, groups, step, _ = merged[-1]
            step = step or lane - first
            gaps = [(each.offset(first + step) - each.offset(first), each) for each in layouts]
            if lane == first + groups * step and all(
                gap >= 0 and each.offset(lane) == each.offset(first) + groups * gap
                for gap, each in gaps
            ):
                merged[-1] = (first, groups + 1, step, length)
                continue
        merged.append((lane, 1, 0, length))
    return merged


@dataclass(eq=False)
class Masked(VectorInstruction):
    """A Vector instruction whose mask chooses the lanes that it works on."""

    most_repeats: ClassVar[int] = 255

    sources: tuple[Operand, ...]
    control: Control
    counter_mode: bool  # the mask is a count of elements, which sets the repeats
    mask_low: int
    mask_high: int
    repeat_times: int
    scalar_bits: int
    option: int
    strides: tuple[int, ...]  # datablock and repeat stride of each operand in turn

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, *self.sources]

    @property
    def block_strides(self) -> tuple[int, ...]:
        return self.strides[::2]

    @property
    def repeat_strides(self) -> tuple[int, ...]:
        return self.strides[1::2]

    @property
    def largest_strides(self) -> tuple[int, int]:
        """The largest block stride and repeat stride that the instruction can encode."""
        return 65535, 65535

    @cached_property
    def lanes(self) -> int:
        return REPEAT // max(operand.dtype.itemsize for operand in self.operands)

    @property
    def mask(self) -> int:
        return self.mask_high % 2**64 << 64 | self.mask_low % 2**64

    @property
    def repeats(self) -> int:
        if self.counter_mode:
            return ceil_div(self.mask_low, self.lanes)
        return self.repeat_times if self.mask else 0

    @cached_property
    def layouts(self) -> tuple[LaneLayout, ...]:
        sizes = [operand.dtype.itemsize for operand in self.operands]
        return tuple(map(LaneLayout, sizes, self.block_strides, self.repeat_strides))

    @cached_property
    def pieces(self) -> Sequence[LanePiece]:
        full = (1 << self.lanes) - 1
        if self.counter_mode:
            whole, rest = divmod(self.mask_low, self.lanes)
            parts = [(0, whole, full), (whole, 1, (1 << rest) - 1)]
        else:
            parts = [(0, self.repeat_times, self.mask & full)]
        return [
            LanePiece(first, repeats, *group)
            for first, repeats, mask in parts
            if repeats
            for group in _lane_groups(mask, self.layouts)
        ]

    def numbers(self, piece: LanePiece) -> Array:
        """The position of each of a piece's lanes among those of all repeats."""
        repeats = piece.repeat + np.arange(piece.repeats)
        return repeats[:, None, None] * self.lanes + piece.lanes

    def rules(self) -> Breaches:
        yield from super().rules()
        if not self.counter_mode:
            yield from self.within(0, self.most_repeats, "repeat_times")
        elif not 0 <= self.mask_low <= WHOLE_UB_BYTES * REPEAT:
            yield f"the count is out of range; got {self.mask_low}"
        kinds = {"block": self.block_strides, "repeat": self.repeat_strides}
        for (kind, strides), most in zip(kinds.items(), self.largest_strides, strict=True):
            if not all(0 <= stride <= most for stride in strides):
                yield f"{kind} strides must be from 0 to {most}; got {strides}"
