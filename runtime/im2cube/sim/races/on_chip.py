"""Checks one core's flags and every access to its own memories, with footprints as bit sets."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from im2cube.a2.target.sizes import DATABLOCK
from im2cube.common.arrays import Shape
from im2cube.common.integers import ceil_div
from im2cube.sim.instructions.base import Access, Instruction, KernelFault, Memory, Mode, Pipe
from im2cube.sim.instructions.cube import RESULT_FRACTAL, UNIT_FLAG_PASSES, Mmad
from im2cube.sim.instructions.fixpipe import Fixpipe
from im2cube.sim.instructions.sync import CrossCoreSetFlag, PipeBarrier, SetFlag, WaitFlag
from im2cube.sim.trace import Stream, Trace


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


class AccessRole(NamedTuple):
    """The properties that decide whether two accesses to the same bytes need ordering."""

    memory: Memory
    pipe: Pipe
    writes: bool
    unit_flag: bool
    orders_itself: bool

    def clashes_with(self, later: "AccessRole") -> bool:
        if self.memory is not later.memory or not (self.writes or later.writes):
            return False
        if self.memory is Memory.SPR:  # only the scalar unit can be too early for a register
            return self.writes and later.pipe is Pipe.S
        if self.pipe is later.pipe:
            return not self.orders_itself
        return not (self.unit_flag and later.unit_flag)


def role(instruction: Instruction, access: Access) -> AccessRole:
    result = access.memory is Memory.L0C
    # CANN's own Fixpipe overwrites the parameters of the store before it, with no barrier.
    reads_parameters = access.memory is Memory.FB and access.mode is Mode.READ
    return AccessRole(
        access.memory,
        instruction.pipe,
        access.mode is not Mode.READ,
        result and isinstance(instruction, Mmad | Fixpipe) and instruction.unit_flag != 0,
        reads_parameters
        or instruction.pipe is Pipe.S
        or (result and isinstance(instruction, Mmad) and instruction.orders_itself),
    )


@dataclass(frozen=True, slots=True)
class Effect:
    """What the check needs to know of one instruction.

    Datablocks are bit sets; roles are numbered.
    """

    pipe: int
    reads: list[tuple[Memory, int]]  # for each buffer
    writes: list[tuple[Memory, int]]
    roles: list[tuple[int, int]]  # role and datablocks
    rivals: list[tuple[int, int, int]]  # an earlier role that clashes, its pipe, and the datablocks
    in_global_memory: bool
    with_unit_flag: Mmad | Fixpipe | None


class Effects:
    """The `Effect` of each distinct instruction of a trace, and the roles that they have."""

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
        roles: dict[AccessRole, int] = defaultdict(int)
        for access in on_chip:
            datablocks = bit_set(access, DATABLOCK)
            buffers[access.memory, access.mode, access.limit] |= datablocks
            roles[role(instruction, access)] |= datablocks
        return Effect(
            int(instruction.pipe),
            [
                (memory, datablocks)
                for (memory, mode, _), datablocks in buffers.items()
                if mode != Mode.WRITE
            ],
            [
                (memory, datablocks)
                for (memory, mode, _), datablocks in buffers.items()
                if mode != Mode.READ
            ],
            [(self.roles[own], datablocks) for own, datablocks in roles.items()],
            [
                (*rival, datablocks)
                for own, datablocks in roles.items()
                for rival in self._rivals[own]
            ],
            len(on_chip) < len(instruction.accesses),
            instruction
            if isinstance(instruction, Mmad | Fixpipe) and instruction.unit_flag
            else None,
        )


PIPES = int(Pipe.ALL)

Clock: TypeAlias = list[int]  # never changed in place


def _latest(one: Sequence[int], other: Sequence[int]) -> Clock:
    return [a if a > b else b for a, b in zip(one, other, strict=True)]


class CoreChecker:
    """Walks one core's stream, and keeps a vector clock for each of its pipes."""

    def __init__(self, trace: Trace, stream: Stream, effects: Effects) -> None:
        self.global_clocks = array("i")  # the clock at each access to global memory
        self.sent: dict[int, Clock] = {}  # the clock at each cross-core set, by position
        self.filler: dict[int, None] = {}  # instructions that read some unwritten datablocks
        self._trace, self._stream, self._effects = trace, stream, effects
        self._clocks: list[Clock] = [[0] * PIPES] * PIPES  # each pipe's vector clock
        self._fences = [-1] * PIPES  # each pipe's last set or barrier
        self._raised: dict[tuple[Pipe, Pipe, int], tuple[int, Clock]] = {}
        # For each role, [first position, datablocks touched] of the accesses between two fences.
        self._history: list[list[list[int]]] = [[] for _ in effects.roles]
        self._written = [0] * len(Memory)
        self._seen: set[int] = set()
        self._learned: Sequence[int] = ()
        self._full = 0  # fractals of L0C that unit flags have passed to Fixpipe
        self._last_passed = 0

    def learn(self, clock: Sequence[int]) -> None:
        """Advance every pipe's clock, after a wait that stalls the whole core."""
        if clock != self._learned:
            self._learned, self._clocks = clock, [_latest(own, clock) for own in self._clocks]

    def run(self, start: int, stop: int) -> None:
        instructions, effects = self._trace.instructions, self._effects.of
        for position, index in enumerate(self._stream.ids[start:stop].tolist(), start):
            instruction = instructions[index]
            if type(instruction) is SetFlag:
                self._set(position, instruction)
            elif type(instruction) is WaitFlag:
                self._wait(position, instruction)
            elif effect := effects[index]:
                if index not in self._seen:
                    self._first_sight(position, index, effect)
                self._access(position, effect)
            elif isinstance(instruction, PipeBarrier):
                self._barrier(position, instruction.drained)
            elif isinstance(instruction, CrossCoreSetFlag):
                self.sent[position] = [position, *self._drain(position, instruction.source)[1:]]

    def finish(self) -> None:
        for position, _ in self._raised.values():
            raise self._fault(position, "the flag is still raised when the kernel ends")
        if self._full:
            raise self._fault(self._last_passed, "no Fixpipe takes what the unit flag passes on")

    def _fault(self, position: int, text: str) -> KernelFault:
        return self._trace.fault(self._stream, position, text)

    def _drain(self, position: int, pipe: int) -> Clock:
        """The pipe's clock once its own earlier work has finished."""
        self._fences[pipe] = position
        clock = self._clocks[pipe].copy()
        clock[pipe] = position
        return clock

    def _set(self, position: int, flag: SetFlag) -> None:
        if (key := flag.key) in self._raised:
            earlier = self._trace.instruction(self._stream, self._raised[key][0])
            raise self._fault(position, f"flag {flag.label} is already raised, by {earlier}")
        self._raised[key] = position, self._drain(position, flag.source)

    def _wait(self, position: int, flag: WaitFlag) -> None:
        if (raised := self._raised.pop(flag.key, None)) is None:
            raise self._fault(position, f"deadlock: nothing before it raises flag {flag.label}")
        if flag.target is Pipe.S:
            self.learn(raised[1])
        else:
            self._clocks[flag.target] = _latest(self._clocks[flag.target], raised[1])

    def _barrier(self, position: int, pipe: Pipe) -> None:
        if pipe is Pipe.ALL:
            self._clocks, self._fences = [[position] * PIPES] * PIPES, [position] * PIPES
            self._history = [[] for _ in self._history]
        else:
            self._clocks[pipe] = self._drain(position, pipe)

    def _first_sight(self, position: int, index: int, effect: Effect) -> None:
        """Check for reads of unwritten memory. If the first run passes, later ones do too."""
        self._seen.add(index)
        for memory, datablocks in effect.reads:
            if not (written := self._written[memory] & datablocks):
                raise self._fault(position, f"it reads {memory.name} that nothing has written")
            if written != datablocks:
                self.filler[index] = None
        for memory, datablocks in effect.writes:
            self._written[memory] |= datablocks

    def _access(self, position: int, effect: Effect) -> None:
        history, clock, fence = self._history, self._clocks[effect.pipe], self._fences[effect.pipe]
        for rival, pipe, touched in effect.rivals:
            if (past := history[rival]) and past[-1][0] >= clock[pipe]:
                for first, datablocks in reversed(past):
                    if first < clock[pipe]:
                        break
                    if datablocks & touched:
                        self._check_bytes(position, first, clock)
        for own, touched in effect.roles:
            if (past := history[own]) and past[-1][0] > fence:
                past[-1][1] |= touched
            else:
                past.append([position, touched])
        if effect.in_global_memory:
            self.global_clocks.extend(clock)
        if effect.with_unit_flag:
            self._pass_tile(position, effect.with_unit_flag)

    def _check_bytes(self, position: int, since: int, clock: Clock) -> None:
        """Looks for an unordered instruction that shares bytes, not only datablocks, with this."""
        later = self._trace.instruction(self._stream, position)
        for before in range(position - 1, since - 1, -1):
            earlier = self._trace.instruction(self._stream, before)
            if (
                earlier.accesses
                and before >= clock[earlier.pipe]
                and (text := _race(earlier, later))
            ):
                raise self._fault(position, text)

    def _pass_tile(self, position: int, instruction: Mmad | Fixpipe) -> None:
        """Follows a unit flag, with which Mmad waits for empty fractals and Fixpipe for full."""
        result = next(access for access in instruction.accesses if access.memory is Memory.L0C)
        tile, fills = bit_set(result, RESULT_FRACTAL), isinstance(instruction, Mmad)
        if tile & (self._full if fills else ~self._full):
            state = "emptied" if fills else "filled"
            raise self._fault(position, f"deadlock: its unit flag waits for L0C to be {state}")
        if instruction.unit_flag == UNIT_FLAG_PASSES:
            self._full ^= tile
            self._last_passed = position if fills else self._last_passed


def _race(earlier: Instruction, later: Instruction) -> str | None:
    for old in earlier.accesses:
        for new in later.accesses:
            if old.memory is Memory.GM or not role(earlier, old).clashes_with(role(later, new)):
                continue
            if shared := bit_set(old, 1) & bit_set(new, 1):
                byte = (shared & -shared).bit_length() - 1
                verb, other = (
                    "reads" if each.mode is Mode.READ else "writes" for each in (new, old)
                )
                source, target = earlier.pipe.name, later.pipe.name
                cure = (
                    f"PipeBarrier<PIPE_{source}>" if source == target else f"{source}_{target} flag"
                )
                return (
                    f"race: it {verb} byte {byte} of {new.memory.name}, which {earlier} {other}, "
                    f"with no {cure} between them"
                )
    return None
