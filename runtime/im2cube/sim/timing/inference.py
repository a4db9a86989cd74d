"""Times a whole Program: launches one after another, with L2 carried from each to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from im2cube.a2.program import Program
from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array
from im2cube.common.options import Options
from im2cube.execution.device import Profile, Span, StepTime
from im2cube.sim.instructions.base import Pipe
from im2cube.sim.timing.launches import busy_ratios, time_trace
from im2cube.sim.timing.memory import Cache
from im2cube.sim.trace import Trace

# Assumptions for a blocking copy between host and device, over PCIe 4.0 × 16.
_COPY_US = 10.0
_COPY_BYTES_PER_US = 20_000


@dataclass
class _Tally:
    """A step's phases, laid end to end."""

    us: float = 0.0
    launches: int = 0
    busy_us: Array = field(default_factory=lambda: np.zeros((2, len(Pipe))))
    spans: list[Span] = field(default_factory=list)
    waits: list[tuple[float, float]] = field(default_factory=list)

    def step_time(self, launch_us: float) -> StepTime:
        return StepTime(
            (self.us,),
            self.launches * launch_us,
            self.launches,
            busy_ratios(self.busy_us, self.us),
            tuple(self.spans),
            wait_us=min(sum((us for _, us in self.waits), 0.0), self.us),
            waits=tuple(self.waits) if self.spans else (),
        )


def profile(
    program: Program, traces: Sequence[Trace], chip: Chip, options: Options, *, timeline: bool
) -> Profile:
    """`traces` are those of `program.launches`. The inference starts with an empty L2."""
    cache = Cache(chip.l2_bytes)
    tallies = [_Tally() for _ in program.steps]
    now = 0.0
    for launch, trace in zip(program.launches, traces, strict=True):
        timed = time_trace(trace, chip, options.barrier_us, cache=cache, timeline=timeline)
        last = len(launch.steps) - 1
        owners = [tallies[launch.steps[min(phase, last)]] for phase in range(len(timed.phase_us))]
        owners[0].launches += 1
        start, shifts = 0.0, []  # from the launch's clock to the owner's, for each phase
        for owner, us, busy_us in zip(owners, timed.phase_us.tolist(), timed.busy_us, strict=True):
            shifts.append(owner.us - start)
            for arrival, release in timed.barriers_us:
                if start < release <= start + us and release > arrival:
                    begin = max(arrival, start)
                    owner.waits.append((begin + shifts[-1], release - begin))
            owner.us += us
            owner.busy_us += busy_us
            start += us
        for phase, span in timed.spans:
            owners[phase].spans.append(replace(span, start_us=span.start_us + shifts[phase]))
        now += options.launch_us + timed.us
    steps = tuple(tally.step_time(options.launch_us) for tally in tallies)
    copies = {
        name: _COPY_US + placed.region.size / _COPY_BYTES_PER_US
        for name, placed in (*program.inputs.items(), *program.outputs.items())
    }
    return Profile("modelled", (now,), steps, chip.peaks(options.precision), copies_us=copies)
