"""An order in which the cores of a launch can run, given their cross-core flags."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from im2cube.sim.instructions.sync import CrossCoreFlag, CrossCoreSetFlag
from im2cube.sim.trace import Core, Trace

# The CrossCoreSetFlag calls that together raise a counter by one, each as (segment, position).
Signal: TypeAlias = tuple[tuple[int, int], ...]
# The simulator's own modes, for polling: this, plus the index of the one core that is released.
TO_ONE_CORE = 256


class Segment(NamedTuple):
    """A stretch of one core's stream, from its start or from a cross-core wait, to the next."""

    stream: int
    start: int
    stop: int
    signal: Signal  # the sets that release its opening wait


def schedule(trace: Trace) -> list[Segment]:
    """Segments in an order that satisfies every wait. Raises on a deadlock or an unused set."""
    return _Scheduler(trace).run()


def participants(cores: Sequence[Core], own: Core, mode: int) -> tuple[list[int], list[int]]:
    """The indices of the cores that must set a flag with `own`, and of those that it releases."""
    if mode >= TO_ONE_CORE:
        return [cores.index(own)], [mode - TO_ONE_CORE]
    near = [index for index, core in enumerate(cores) if mode == 0 or core.group == own.group]
    alike = [index for index in near if cores[index].cube == own.cube]
    unlike = [index for index in near if cores[index].cube != own.cube]
    return alike, unlike if mode == 2 else alike


class _Scheduler:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        crossing = trace.is_a(CrossCoreFlag)
        self.flags = [deque(np.flatnonzero(crossing[each.ids]).tolist()) for each in trace.streams]
        self.segments: list[Segment] = []
        self.counters: dict[tuple[int, int], deque[Signal]] = defaultdict(deque)  # by stream, flag
        # Sets that still lack other cores' sets, by mode, flag and first participating stream.
        self.gathering: dict[tuple[int, int, int], dict[int, deque[tuple[int, int]]]] = {}
        cores = [stream.core for stream in trace.streams]
        self.participants = cache(lambda index, mode: participants(cores, cores[index], mode))

    def run(self) -> list[Segment]:
        for index in range(len(self.flags)):
            self._advance(index, 0, ())
        while waiting := [index for index, flags in enumerate(self.flags) if flags]:
            before = len(self.segments)
            for index in waiting:
                while self.flags[index] and (
                    counter := self.counters[index, self._next(index).flag]
                ):
                    self._advance(index, self.flags[index].popleft(), counter.popleft())
            if len(self.segments) == before:
                index = waiting[0]
                text = f"deadlock: cross-core flag {self._next(index).flag} is never raised"
                raise self.trace.fault(self.trace.streams[index], self.flags[index][0], text)
        self._check_nothing_is_left()
        return self.segments

    def _next(self, index: int) -> CrossCoreFlag:
        instruction = self.trace.instruction(self.trace.streams[index], self.flags[index][0])
        assert isinstance(instruction, CrossCoreFlag)
        return instruction

    def _advance(self, index: int, start: int, signal: Signal) -> None:
        flags = self.flags[index]
        while flags and isinstance(instruction := self._next(index), CrossCoreSetFlag):
            self._set(index, instruction, (len(self.segments), flags.popleft()))
        stop = flags[0] if flags else len(self.trace.streams[index].ids)
        self.segments.append(Segment(index, start, stop, signal))

    def _set(self, index: int, instruction: CrossCoreSetFlag, where: tuple[int, int]) -> None:
        senders, receivers = self.participants(index, instruction.mode)
        key = (instruction.mode, instruction.flag, senders[0])
        sets = self.gathering.setdefault(key, defaultdict(deque))
        sets[index].append(where)
        if all(sets[sender] for sender in senders):
            signal = tuple(sets[sender].popleft() for sender in senders)
            for receiver in receivers:
                self.counters[receiver, instruction.flag].append(signal)

    def _check_nothing_is_left(self) -> None:
        left = [signal[0] for counter in self.counters.values() for signal in counter]
        left += [
            where for sets in self.gathering.values() for own in sets.values() for where in own
        ]
        for segment, position in left:
            stream = self.trace.streams[self.segments[segment].stream]
            raise self.trace.fault(stream, position, "no core waits for this cross-core flag")
