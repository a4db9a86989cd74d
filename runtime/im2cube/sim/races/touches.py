"""Each instruction's on-chip footprint as bit sets, and which kinds of access can clash."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from im2cube.a2.target.sizes import DATABLOCK
from im2cube.common.arrays import Shape
from im2cube.common.integers import ceil_div
from im2cube.sim.instructions.base import Access, Instruction, Memory, Mode, Pipe
from im2cube.sim.instructions.cube import Mmad
from im2cube.sim.instructions.fixpipe import Fixpipe
from im2cube.sim.trace import Trace


@lru_cache(maxsize=8192)
def _pattern(shape: Shape, strides: Shape, length: int, unit: int) -> int:
    steps = list(zip(shape, strides, strict=True))
    length += sum((count - 1) * stride for count, stride in steps if stride % unit)
    pattern = (1 << ceil_div(length, unit)) - 1
    for count, stride in steps:
        done = 1
        while done < count and not stride % unit:
            more = min(done, count - done)
            pattern |= pattern << more * stride // unit
            done += more
    return pattern


def bit_set(access: Access, unit: int) -> int:
    """A bit for each `unit` bytes that an access touches. Unaligned strides count as dense."""
    first, skipped = divmod(access.address, unit)
    return _pattern(access.shape, access.strides, skipped + access.dtype.itemsize, unit) << first


class Role(NamedTuple):
    """The properties that decide whether two accesses to the same bytes need ordering."""

    memory: Memory
    pipe: Pipe
    writes: bool
    unit_flag: bool
    orders_itself: bool

    def clashes_with(self, later: "Role") -> bool:
        if self.memory is not later.memory or not (self.writes or later.writes):
            return False
        if self.pipe is later.pipe:
            return not self.orders_itself
        return not (self.unit_flag and later.unit_flag)


def role(instruction: Instruction, access: Access) -> Role:
    result = access.memory is Memory.L0C
    # CANN's own Fixpipe overwrites the parameters of the store before it, with no barrier.
    reads_parameters = access.memory is Memory.FB and access.mode is Mode.READ
    return Role(
        access.memory,
        instruction.pipe,
        access.mode is not Mode.READ,
        result and isinstance(instruction, Mmad | Fixpipe) and instruction.unit_flag != 0,
        reads_parameters
        or (result and isinstance(instruction, Mmad) and instruction.orders_itself),
    )


@dataclass(frozen=True, slots=True)
class Effect:
    """What a check needs of one instruction. Blocks are bit sets, and roles are numbered."""

    pipe: int
    reads: list[tuple[Memory, int]]  # for each buffer
    writes: list[tuple[Memory, int]]
    roles: list[tuple[int, int]]  # role and blocks
    rivals: list[tuple[int, int, int]]  # an earlier role that clashes, its pipe, and the blocks
    in_global_memory: bool
    with_unit_flag: Mmad | Fixpipe | None


class Touches:
    def __init__(self, trace: Trace) -> None:
        self.roles = {
            each: number
            for number, each in enumerate(
                {
                    role(item, access): None
                    for item in trace.instructions
                    for access in item.accesses
                }
            )
        }
        self._rivals = {
            later: [
                (number, int(each.pipe))
                for each, number in self.roles.items()
                if each.clashes_with(later)
            ]
            for later in self.roles
        }
        self.of = [self._effect(item) if item.accesses else None for item in trace.instructions]

    def _effect(self, instruction: Instruction) -> Effect:
        on_chip = [access for access in instruction.accesses if access.memory is not Memory.GM]
        buffers: dict[tuple[Memory, Mode, int], int] = defaultdict(int)
        roles: dict[Role, int] = defaultdict(int)
        for access in on_chip:
            blocks = bit_set(access, DATABLOCK)
            buffers[access.memory, access.mode, access.limit] |= blocks
            roles[role(instruction, access)] |= blocks
        return Effect(
            int(instruction.pipe),
            [
                (memory, blocks)
                for (memory, mode, _), blocks in buffers.items()
                if mode != Mode.WRITE
            ],
            [
                (memory, blocks)
                for (memory, mode, _), blocks in buffers.items()
                if mode != Mode.READ
            ],
            [(self.roles[own], blocks) for own, blocks in roles.items()],
            [(*rival, blocks) for own, blocks in roles.items() for rival in self._rivals[own]],
            len(on_chip) < len(instruction.accesses),
            instruction
            if isinstance(instruction, Mmad | Fixpipe) and instruction.unit_flag
            else None,
        )
