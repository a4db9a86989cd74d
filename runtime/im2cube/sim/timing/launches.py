"""Times one launch. Its cores advance together, so that their GM transfers start in time order."""

import heapq
from collections import deque
from dataclasses import dataclass

import numpy as np

from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array
from im2cube.execution.device import Span
from im2cube.sim.instructions.base import Pipe
from im2cube.sim.timing.costs import cost_of
from im2cube.sim.timing.cross_core import CrossCoreSync
from im2cube.sim.timing.memory import Cache, GlobalMemory
from im2cube.sim.timing.pipes import Pipes
from im2cube.sim.trace import Trace

MSPROF_NAMES = {
    Pipe.M: "mac",
    Pipe.MTE1: "mte1",
    Pipe.MTE2: "mte2",
    Pipe.MTE3: "mte3",
    Pipe.FIX: "fixpipe",
    Pipe.V: "vec",
    Pipe.S: "scalar",
}


@dataclass(frozen=True)
class LaunchTime:
    """Kernel time, without the launch cost. The last phase is what follows the last Reset."""

    phase_us: Array  # each phase's length; a phase ends when its last core is done
    busy_us: Array  # [phase][Vector cores, Cube cores][pipe]: the mean over the launched cores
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
    cores = [Pipes(stream, model, timeline=timeline) for stream in trace.streams]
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


def _summarise(trace: Trace, cores: list[Pipes], sync: CrossCoreSync, mhz: int) -> LaunchTime:
    ends = np.zeros(max(len(each.phases) for each in cores))
    busy = np.zeros((len(ends), 2, len(Pipe)))
    cubes = sum(each.core.cube for each in cores)
    spans = []
    for each in cores:
        count, peers = len(each.phases), cubes if each.core.cube else len(cores) - cubes
        ends[:count] = np.maximum(ends[:count], [phase.end for phase in each.phases])
        busy[:count, int(each.core.cube)] += np.array([phase.busy for phase in each.phases]) / peers
        for phase, index, start, end in each.intervals or ():
            instruction = trace.instructions[index]
            where = str(each.core), MSPROF_NAMES[instruction.pipe], instruction.name
            spans.append((phase, Span(*where, start / mhz, (end - start) / mhz)))
    phases = np.diff(np.maximum.accumulate(ends), prepend=0)
    mean_core = sum(each.phases[-1].end for each in cores) / len(cores)
    barriers = [(start / mhz, end / mhz) for start, end in sync.barriers]
    return LaunchTime(phases / mhz, busy / mhz, mean_core / mhz, spans, barriers)
