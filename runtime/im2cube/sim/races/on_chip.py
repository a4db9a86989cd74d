"""Walks one core's stream, checking its flags and every access to its own memories."""

from array import array
from collections.abc import Sequence
from typing import TypeAlias

from im2cube.sim.instructions.base import Instruction, Memory, Mode, Pipe
from im2cube.sim.instructions.cube import RESULT_FRACTAL, UNIT_FLAG_PASSES, Mmad
from im2cube.sim.instructions.fixpipe import Fixpipe
from im2cube.sim.instructions.sync import CrossCoreSetFlag, PipeBarrier, SetFlag, WaitFlag
from im2cube.sim.races.touches import Effect, Touches, bit_set, role
from im2cube.sim.trace import KernelFault, Stream, Trace

PIPES = int(Pipe.ALL)

Clock: TypeAlias = list[int]  # never changed in place


def _latest(one: Sequence[int], other: Sequence[int]) -> Clock:
    return [a if a > b else b for a, b in zip(one, other, strict=True)]


class CoreChecker:
    def __init__(self, trace: Trace, stream: Stream, touches: Touches) -> None:
        self.global_clocks = array("i")  # the clock at each access to global memory
        self.sent: dict[int, Clock] = {}  # the clock at each cross-core set, by position
        self.filler: dict[int, None] = {}  # instructions that read some unwritten blocks
        self._trace, self._stream, self._touches = trace, stream, touches
        self._clocks: list[Clock] = [[0] * PIPES] * PIPES  # each pipe's vector clock
        self._fences = [-1] * PIPES  # each pipe's last set or barrier
        self._raised: dict[tuple[Pipe, Pipe, int], tuple[int, Clock]] = {}
        # For each role, [first position, blocks touched] of the accesses between two fences.
        self._history: list[list[list[int]]] = [[] for _ in touches.roles]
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
        instructions, effects = self._trace.instructions, self._touches.of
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
        for memory, blocks in effect.reads:
            if not (written := self._written[memory] & blocks):
                raise self._fault(position, f"it reads {memory.name} that nothing has written")
            if written != blocks:
                self.filler[index] = None
        for memory, blocks in effect.writes:
            self._written[memory] |= blocks

    def _access(self, position: int, effect: Effect) -> None:
        history, clock, fence = self._history, self._clocks[effect.pipe], self._fences[effect.pipe]
        for rival, pipe, touched in effect.rivals:
            if (past := history[rival]) and past[-1][0] >= clock[pipe]:
                for first, blocks in reversed(past):
                    if first < clock[pipe]:
                        break
                    if blocks & touched:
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
        """Blocks overlap, so look for an unordered instruction that shares bytes too."""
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
        """With unit flags, Mmad waits for empty fractals and Fixpipe for full ones."""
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
