"""Times one core: the scalar unit issues in program order, and the pipes run side by side."""

from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from im2cube.a2.target.cycles import CycleModel
from im2cube.a2.target.sizes import CACHE_LINE, DATA_CACHE_BYTES
from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Pipe
from im2cube.sim.schedule import participants
from im2cube.sim.timing.banks import L1Banks
from im2cube.sim.timing.costs import CostKind, InstructionCost
from im2cube.sim.timing.critical_path import Cause, Delays, Moment, stretches
from im2cube.sim.timing.memory import GlobalMemory
from im2cube.sim.trace import Core, Stream


class CrossCoreSync:
    """The counters of the cross-core flags, with the time at which each set arrives."""

    def __init__(self, cores: Sequence[Core], barrier_cycles: float, pair_cycles: float) -> None:
        self.barriers: list[tuple[float, float]] = []  # among all cores: last arrival, release
        self.last_sets: dict[float, tuple[Moment, Cause]] = {}  # by the time of the release
        self._cores = cores
        self._barrier_cycles, self._pair_cycles = barrier_cycles, pair_cycles
        self._participants = cache(partial(participants, cores))
        self._rounds: defaultdict[tuple[Core, int, int], int] = defaultdict(int)
        self._arrivals: defaultdict[tuple[int, int, int, int], list[Moment]] = defaultdict(list)
        self._counters: defaultdict[tuple[Core, int], deque[float]] = defaultdict(deque)
        self._changed = False

    def take_changed(self) -> bool:
        """Whether any counter has risen since the last call."""
        changed, self._changed = self._changed, False
        return changed

    def counter(self, core: Core, flag: int) -> deque[float]:
        """A flag's counter on one core: the arrival time of each set not yet waited for."""
        return self._counters[core, flag]

    def set(self, core: Core, mode: int, flag: int, moment: Moment) -> None:
        senders, receivers = self._participants(core, mode)
        self._rounds[core, mode, flag] += 1
        key = senders[0], mode, flag, self._rounds[core, mode, flag]
        self._arrivals[key].append(moment)
        if len(self._arrivals[key]) < len(senders):
            return
        delay = self._pair_cycles if mode else self._barrier_cycles
        last = max(self._arrivals.pop(key), key=lambda each: each.time)
        released = last.time + delay
        self.last_sets.setdefault(released, (last, Cause.LATENCY if mode else Cause.BARRIER))
        if mode == 0:
            self.barriers.append((released - delay, released))
        for receiver in receivers:
            self._counters[self._cores[receiver], flag].append(released)
        self._changed = True


def issue_cycles(stream: Stream, flat: Array, model: CycleModel) -> Array:
    """The scalar unit's cycles from each record's predecessor to it.

    A kernel whose scalar work was not counted takes `flat`, a cost for each distinct instruction.
    """
    if (work := stream.scalar) is None:
        cycles: Array = flat[stream.ids]
    else:
        cycles = model.counted(work["operations"], work["divisions"], work["stack"])
        cycles = cycles + work["first_run"] * model.first_run_operation
    return cycles


class DataCache:
    """A scalar unit's data cache.

    It starts each launch empty, and drops its oldest line if full.
    """

    def __init__(self, model: CycleModel) -> None:
        self._latency: float = model.latency(bool(model.scalar_reads_hbm))
        self._arrivals: dict[int, float] = {}  # by line
        self._preloads = deque([0.0], int(model.preloads_in_flight))  # their arrivals

    def load(self, address: int, clock: float) -> float:
        """Reads a line, and returns when the scalar unit goes on. It waits for one at a time."""
        line = address // CACHE_LINE
        if line not in self._arrivals:
            if len(self._arrivals) == DATA_CACHE_BYTES // CACHE_LINE:
                del self._arrivals[next(iter(self._arrivals))]
            self._arrivals[line] = clock + self._latency
        return max(clock, self._arrivals[line])

    def preload(self, address: int, clock: float) -> float:
        """Starts a read. Returns when the scalar unit goes on: now, unless too many are open."""
        if len(self._preloads) == self._preloads.maxlen:
            clock = max(clock, self._preloads[0])
        self._preloads.append(self.load(address, clock))
        return clock


class Phase(NamedTuple):
    end: Moment
    busy: list[float]  # for each pipe, cycles with an instruction under way


class Interval(NamedTuple):
    phase: int
    instruction: int
    start: float
    end: float


class CoreTimer:
    def __init__(self, stream: Stream, model: CycleModel, *, timeline: bool) -> None:
        self.core = stream.core
        self.phases: list[Phase] = []
        self.intervals: list[Interval] | None = [] if timeline else None
        self._stream, self._model = stream, model

    def issuing(self) -> Iterator[tuple[int, float, float]]:
        """Each stretch in which the scalar unit never waits: its phase, its start and its end."""
        known = 0
        for phase, (last, _) in enumerate(self.phases):
            yield from (
                (phase, *each) for each in stretches(last.delays[known : last.known], Pipe.S)
            )
            known = last.known

    def run(
        self,
        costs: Sequence[InstructionCost],
        flat: Array,
        memory: GlobalMemory,
        sync: CrossCoreSync,
    ) -> Iterator[float | deque[float]]:
        """Time the stream. Yields the start of each GM transfer, and any counter it must wait on.

        Every record of a launch passes through this loop, so it is kept flat.
        """
        core, intervals, flag_latency = self.core, self.intervals, self._model.flag_latency
        depth = int(self._model.queue_depth)
        work, transfer, set_flag, wait_flag, drain, scalar, *_ = CostKind
        delays: Delays = array("d")
        note, late = delays.fromlist, float(Cause.LATENCY)
        clock = issued = 0.0  # the scalar unit's time, and how much of it went on issuing
        free = [0.0] * len(Pipe)  # when each pipe can start an instruction
        done = [0.0] * len(Pipe)  # when all that it has started is finished
        busy = [0.0] * len(Pipe)
        queues = [deque([0.0] * depth, depth) for _ in Pipe]  # when each queued instruction started
        flags: defaultdict[object, deque[float]] = defaultdict(deque)
        cache, use_l1, stream = DataCache(self._model), L1Banks(self._model).use, self._stream
        records = stream.ids, stream.gm, issue_cycles(stream, flat, self._model)

        for index, address, issue in zip(*(each.tolist() for each in records), strict=True):
            kind, pipe, _, cycles, latency, after, detail, l1 = costs[index]
            queue = queues[pipe]
            start = clock if clock > queue[0] else queue[0]
            clock = start + issue
            note([clock, start, 0.0])
            issued += issue
            start = clock if clock > free[pipe] else free[pipe]
            if kind is work or kind is transfer:
                for other in after:
                    start = max(start, done[other])
                cause: float = pipe
                if kind is transfer:
                    yield start
                    until, latency, held = memory.move(
                        detail, address, start, core, len(self.phases)
                    )
                    cause = held if held and until - start > cycles else pipe
                    cycles = max(cycles, until - start)
                if l1 is not None and cycles:
                    cycles += use_l1(l1, pipe, start, cycles)
                free[pipe], end = start + cycles, start + cycles + latency
                note([free[pipe], start, cause, end, free[pipe], late])
                if intervals is not None:
                    intervals.append(Interval(len(self.phases), index, start, free[pipe]))
                if end > done[pipe]:
                    busy[pipe] += end - (start if start > done[pipe] else done[pipe])
                    done[pipe] = end
            elif kind is set_flag:
                end = start if start > done[pipe] else done[pipe]
                flags[detail].append(end + flag_latency)
                note([end + flag_latency, end, late])
            elif kind is wait_flag:
                free[pipe] = start = max(start, flags[detail].popleft())
                if not pipe:
                    clock = start
            elif kind is drain:
                free[pipe] = start = max(start, done[pipe])
            elif kind is scalar:
                continue
            elif kind is CostKind.DRAIN_ALL:
                clock = max(clock, *free, *done)
            elif kind is CostKind.CROSS_SET:
                mode, flag = detail
                sync.set(core, mode, flag, Moment(max(start, done[pipe]), delays, len(delays)))
            elif kind is CostKind.CROSS_WAIT:
                if not (counter := sync.counter(core, detail)):
                    yield counter
                if (end := counter.popleft()) > clock:
                    clock = end
                    note([end, end, Cause.OTHER_CORE])
            elif kind is CostKind.SCALAR_LOAD or kind is CostKind.PRELOAD:
                start = clock
                clock = (cache.preload if kind is CostKind.PRELOAD else cache.load)(address, clock)
                issued += clock - start
                note([clock, start, late])
            else:
                last = Moment(max(clock, *done), delays, len(delays))
                self.phases.append(Phase(last, [issued, *busy[1:]]))
                issued, busy = 0.0, [0.0] * len(Pipe)
            queue.append(start)
        last = Moment(max(clock, *free, *done), delays, len(delays))
        self.phases.append(Phase(last, [issued, *busy[1:]]))
