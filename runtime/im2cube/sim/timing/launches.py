"""Times one launch, and a whole Program.

The cores of a launch advance together, so that their GM transfers start in time order.
"""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from im2cube.a2.program import Program
from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array
from im2cube.common.options import Options
from im2cube.execution.device import Profile, Span, StepTime
from im2cube.sim.instructions.base import Pipe
from im2cube.sim.timing.costs import cost_of
from im2cube.sim.timing.critical_path import Cause, critical_path
from im2cube.sim.timing.memory import Cache, GlobalMemory
from im2cube.sim.timing.pipes import CoreTimer, CrossCoreSync
from im2cube.sim.trace import Trace

MSPROF_NAMES: dict[int, str] = {
    Pipe.M: "mac",
    Pipe.MTE1: "mte1",
    Pipe.MTE2: "mte2",
    Pipe.MTE3: "mte3",
    Pipe.FIX: "fixpipe",
    Pipe.V: "vec",
    Pipe.S: "scalar",
}
# What a step's own time can go on. Barriers are counted apart, as its wait.
_OWN_CAUSES = {**MSPROF_NAMES, Cause.LATENCY: "latency", Cause.MEMORY: "memory"}


@dataclass(frozen=True)
class LaunchTime:
    """A kernel's time, without the cost of launching it. The last phase follows the last Reset."""

    phase_us: Array  # each phase's length; a phase ends when its last core is done
    busy_us: Array  # [phase][Vector cores, Cube cores][pipe]: the mean over the launched cores
    critical_us: Array  # [phase][pipe or cause]: on the phase's critical path
    mean_core_us: float
    spans: list[tuple[int, Span]]  # each with its phase
    barriers_us: list[tuple[float, float]]  # each all-core barrier's last arrival and release

    @property
    def us(self) -> float:
        return float(self.phase_us.sum())

    @property
    def pipes(self) -> dict[str, float]:
        """Each pipe's busy time divided by the mean time of a core, as msprof gives it."""
        return busy_ratios(self.busy_us.sum(axis=0), self.mean_core_us)


def busy_ratios(busy_us: Array, us: float) -> dict[str, float]:
    """Each pipe's busy share of `us`. For a pipe on both kinds of core, the higher share."""
    return {
        name: min(float(busy_us[:, pipe].max()) / us, 1.0) if us else 0.0
        for pipe, name in MSPROF_NAMES.items()
    }


def time_trace(
    trace: Trace,
    chip: Chip,
    barrier_us: float,
    *,
    cache: Cache | None = None,
    timeline: bool = False,
) -> LaunchTime:
    """Time a trace that has passed the race check. L2 starts empty unless a `cache` is given."""
    model = chip.model
    costs = [cost_of(instruction, model) for instruction in trace.instructions]
    memory = GlobalMemory(cache or Cache(chip.l2_bytes), chip)
    cores = [CoreTimer(stream, model, timeline=timeline) for stream in trace.streams]
    sync = CrossCoreSync(
        [each.core for each in cores], barrier_us * chip.mhz, model.pair_flag_latency
    )
    flat = np.array([cost.issue for cost in costs])
    runs = [core.run(costs, flat, memory, sync) for core in cores]

    ready = [(0.0, number) for number in range(len(runs))]
    waiting: dict[int, deque[float]] = {}
    while ready:
        _, number = heapq.heappop(ready)
        pause = next(runs[number], None)
        if isinstance(pause, deque):
            waiting[number] = pause
        elif pause is not None:
            heapq.heappush(ready, (pause, number))
        if sync.take_changed():
            for released in [each for each, counter in waiting.items() if counter]:
                heapq.heappush(ready, (waiting.pop(released)[0], released))
    if waiting:
        raise ValueError(f"{cores[min(waiting)].core} waits for a flag that nothing sets")
    return _summarise(trace, cores, sync, chip.mhz)


def _summarise(trace: Trace, cores: list[CoreTimer], sync: CrossCoreSync, mhz: int) -> LaunchTime:
    lasts = [
        max((phase.end for phase in alike if phase), key=lambda end: end.time)
        for alike in zip_longest(*(each.phases for each in cores))
    ]
    ends = np.maximum.accumulate([last.time for last in lasts])
    starts = [0.0, *ends[:-1].tolist()]
    critical = [critical_path(*each, sync.last_sets) for each in zip(lasts, starts, strict=True)]
    busy = np.zeros((len(ends), 2, len(Pipe)))
    cubes = sum(each.core.cube for each in cores)
    spans = []
    for each in cores:
        count, peers = len(each.phases), cubes if each.core.cube else len(cores) - cubes
        busy[:count, int(each.core.cube)] += np.array([phase.busy for phase in each.phases]) / peers
        for phase, index, start, end in each.intervals or ():
            instruction = trace.instructions[index]
            where = str(each.core), MSPROF_NAMES[instruction.pipe], instruction.name
            spans.append((phase, Span(*where, start / mhz, (end - start) / mhz)))
        for phase, start, end in () if each.intervals is None else each.issuing():
            where = str(each.core), MSPROF_NAMES[Pipe.S], "issue"
            spans.append((phase, Span(*where, start / mhz, (end - start) / mhz)))
    mean_core = sum(each.phases[-1].end.time for each in cores) / len(cores)
    barriers = [(start / mhz, end / mhz) for start, end in sync.barriers]
    return LaunchTime(
        (ends - starts) / mhz,
        busy / mhz,
        np.array(critical) / mhz,
        mean_core / mhz,
        spans,
        barriers,
    )


# Assumptions for a blocking copy between host and device, over PCIe 4.0 × 16.
_COPY_US = 10.0
_COPY_BYTES_PER_US = 20_000


def copy_us(size: int) -> float:
    """The time to copy so many bytes between host and device."""
    return _COPY_US + size / _COPY_BYTES_PER_US


@dataclass
class _Tally:
    """A step's phases, laid end to end."""

    us: float = 0.0
    launches: int = 0
    busy_us: Array = field(default_factory=lambda: np.zeros((2, len(Pipe))))
    critical_us: Array = field(default_factory=lambda: np.zeros(Cause.OTHER_CORE))
    spans: list[Span] = field(default_factory=list)
    waits: list[tuple[float, float]] = field(default_factory=list)

    def step_time(self, launch_us: float) -> StepTime:
        own = {name: float(self.critical_us[cause]) for cause, name in _OWN_CAUSES.items()}
        return StepTime(
            (self.us,),
            self.launches * launch_us,
            self.launches,
            busy_ratios(self.busy_us, self.us),
            tuple(self.spans),
            wait_us=min(sum((us for _, us in self.waits), 0.0), self.us),
            waits=tuple(self.waits) if self.spans else (),
            critical_path={name: us / sum(own.values()) for name, us in own.items() if us},
        )


def profile(
    program: Program, traces: Sequence[Trace], chip: Chip, options: Options, *, timeline: bool
) -> Profile:
    """Times a whole Program from the traces of its launches.

    L2 starts empty, and is carried from each launch to the next.
    """
    cache = Cache(chip.l2_bytes)
    tallies = [_Tally() for _ in program.steps]
    now = 0.0
    for launch, trace in zip(program.launches, traces, strict=True):
        timed = time_trace(trace, chip, options.barrier_us, cache=cache, timeline=timeline)
        last = len(launch.steps) - 1
        owners = [tallies[launch.steps[min(phase, last)]] for phase in range(len(timed.phase_us))]
        owners[0].launches += 1
        start, shifts = 0.0, []  # from the launch's clock to the owner's, for each phase
        for phase, (owner, us) in enumerate(zip(owners, timed.phase_us.tolist(), strict=True)):
            shifts.append(owner.us - start)
            for arrival, release in timed.barriers_us:
                if start < release <= start + us and release > arrival:
                    begin = max(arrival, start)
                    owner.waits.append((begin + shifts[-1], release - begin))
            owner.us += us
            owner.busy_us += timed.busy_us[phase]
            owner.critical_us += timed.critical_us[phase]
            start += us
        for phase, span in timed.spans:
            owners[phase].spans.append(replace(span, start_us=span.start_us + shifts[phase]))
        now += options.launch_us + timed.us
    steps = tuple(tally.step_time(options.launch_us) for tally in tallies)
    copies = {
        name: copy_us(placed.region.size)
        for name, placed in (*program.inputs.items(), *program.outputs.items())
    }
    return Profile("modelled", (now,), steps, chip.peaks(options.precision), copies_us=copies)
