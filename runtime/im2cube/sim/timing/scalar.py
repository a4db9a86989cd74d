"""The scalar unit: its time up to each record, and its data cache."""

from collections import deque

from im2cube.a2.target.cycles import CycleModel
from im2cube.a2.target.sizes import KIB
from im2cube.common.arrays import Array
from im2cube.sim.trace import Stream

CACHE_LINE = 64
CACHE_LINES = 32 * KIB // CACHE_LINE


def issue_cycles(stream: Stream, flat: Array, model: CycleModel) -> Array:
    """For each record, the cycles since the last. `flat` is each instruction's, if uncounted."""
    if (work := stream.scalar) is None:
        cycles: Array = flat[stream.ids]
    else:
        cycles = model.counted(work["operations"], work["divisions"])
        cycles = cycles + work["first_run"] * model.first_run_operation
    return cycles


class DataCache:
    """One core's. It starts each launch empty, and drops its oldest line when full."""

    def __init__(self, model: CycleModel) -> None:
        self._latency: float = model.latency(bool(model.scalar_reads_hbm))
        self._arrivals: dict[int, float] = {}  # by line
        self._preloads = deque([0.0], int(model.preloads_in_flight))  # their arrivals

    def load(self, address: int, clock: float) -> float:
        """When the scalar unit goes on. It waits for one line at a time."""
        line = address // CACHE_LINE
        if line not in self._arrivals:
            if len(self._arrivals) == CACHE_LINES:
                del self._arrivals[next(iter(self._arrivals))]
            self._arrivals[line] = clock + self._latency
        return max(clock, self._arrivals[line])

    def preload(self, address: int, clock: float) -> float:
        """When the scalar unit goes on: at once, unless too many preloads are under way."""
        if len(self._preloads) == self._preloads.maxlen:
            clock = max(clock, self._preloads[0])
        self._preloads.append(self.load(address, clock))
        return clock
