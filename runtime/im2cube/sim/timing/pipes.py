"""One core: the scalar unit issues in program order, and the pipes run side by side."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from im2cube.a2.target.cycles import CycleModel
from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Pipe
from im2cube.sim.timing.costs import Cost, Kind
from im2cube.sim.timing.cross_core import CrossCoreSync
from im2cube.sim.timing.memory import GlobalMemory
from im2cube.sim.timing.scalar import DataCache, issue_cycles
from im2cube.sim.trace import Stream


class Phase(NamedTuple):
    end: float
    busy: list[float]  # for each pipe, cycles with an instruction under way


class Interval(NamedTuple):
    phase: int
    instruction: int
    start: float
    end: float


class Pipes:
    def __init__(self, stream: Stream, model: CycleModel, *, timeline: bool) -> None:
        self.core = stream.core
        self.phases: list[Phase] = []
        self.intervals: list[Interval] | None = [] if timeline else None
        self._stream, self._model = stream, model

    def run(
        self, costs: Sequence[Cost], flat: Array, memory: GlobalMemory, sync: CrossCoreSync
    ) -> Iterator[float | deque[float]]:
        """Time the stream. Yields the start of each GM transfer, and any counter it must wait on.

        Every record of a launch passes through this loop, so it is kept flat.
        """
        core, intervals, flag_latency = self.core, self.intervals, self._model.flag_latency
        depth = int(self._model.queue_depth)
        work, transfer, set_flag, wait_flag, drain, scalar, *_ = Kind
        clock = issued = 0.0  # the scalar unit's time, and how much of it went on issuing
        free = [0.0] * len(Pipe)  # when each pipe can start an instruction
        done = [0.0] * len(Pipe)  # when all that it has started is finished
        busy = [0.0] * len(Pipe)
        queues = [deque([0.0] * depth, depth) for _ in Pipe]  # when each queued instruction started
        flags: defaultdict[object, deque[float]] = defaultdict(deque)
        cache, stream = DataCache(self._model), self._stream
        records = stream.ids, stream.gm, issue_cycles(stream, flat, self._model)

        for index, address, issue in zip(*(each.tolist() for each in records), strict=True):
            kind, pipe, _, cycles, latency, after, detail = costs[index]
            queue = queues[pipe]
            clock = (clock if clock > queue[0] else queue[0]) + issue
            issued += issue
            start = clock if clock > free[pipe] else free[pipe]
            if kind is work or kind is transfer:
                for other in after:
                    start = max(start, done[other])
                if kind is transfer:
                    yield start
                    until, latency = memory.move(detail, address, start, core, len(self.phases))
                    cycles = max(cycles, until - start)
                free[pipe], end = start + cycles, start + cycles + latency
                if intervals is not None:
                    intervals.append(Interval(len(self.phases), index, start, free[pipe]))
                if end > done[pipe]:
                    busy[pipe] += end - (start if start > done[pipe] else done[pipe])
                    done[pipe] = end
            elif kind is set_flag:
                flags[detail].append((start if start > done[pipe] else done[pipe]) + flag_latency)
            elif kind is wait_flag:
                free[pipe] = start = max(start, flags[detail].popleft())
                if not pipe:
                    clock = start
            elif kind is drain:
                free[pipe] = start = max(start, done[pipe])
            elif kind is scalar:
                continue
            elif kind is Kind.DRAIN_ALL:
                clock = max(clock, *free, *done)
            elif kind is Kind.CROSS_SET:
                mode, flag = detail
                sync.set(core, mode, flag, max(start, done[pipe]))
            elif kind is Kind.CROSS_WAIT:
                if not (counter := sync.counter(core, detail)):
                    yield counter
                clock = max(clock, counter.popleft())
            elif kind is Kind.SCALAR_LOAD or kind is Kind.PRELOAD:
                start = clock
                clock = (cache.preload if kind is Kind.PRELOAD else cache.load)(address, clock)
                issued += clock - start
            else:
                self.phases.append(Phase(max(clock, *done), [issued, *busy[1:]]))
                issued, busy = 0.0, [0.0] * len(Pipe)
            queue.append(start)
        self.phases.append(Phase(max(clock, *free, *done), [issued, *busy[1:]]))
