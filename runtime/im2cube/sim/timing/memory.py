"""What the cores share: the contents of L2, and the bandwidth of L2 and of HBM."""

from bisect import bisect_left
from collections import deque

import numpy as np

from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Mode
from im2cube.sim.timing.transfers import SECTOR, Transfer
from im2cube.sim.trace import Core


class Channel:
    """Shared bandwidth, reserved in the order of the calls, whose start times may be unsorted."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._starts: list[float] = []  # of the reserved periods, which are sorted and disjoint
        self._ends: list[float] = []

    def serve(self, start: float, size: float) -> float:
        """Reserve the earliest free time from `start` on, and return when the transfer ends."""
        starts, ends = self._starts, self._ends
        first = last = bisect_left(ends, start)
        at, left = start, size / self._rate
        while last < len(starts) and starts[last] <= at + left:
            left -= max(starts[last] - at, 0)
            start, at = min(start, starts[last]), ends[last]
            last += 1
        starts[first:last], ends[first:last] = [start], [at + left]
        return at + left


class Cache:
    """L2: write-back, and first in, first out. It starts empty."""

    def __init__(self, size: int) -> None:
        self._capacity = size // SECTOR
        self._filled = 0  # sectors ever brought in
        self._expiry = np.zeros(0, np.int64)  # for each GM sector, `_filled` at its eviction
        self._written: deque[tuple[int, int]] = deque()  # expiry, sectors

    def touch(self, first: int, offsets: Array, *, write: bool, keep: bool) -> tuple[int, int]:
        """Access sectors. Returns the number of misses, and of dirty sectors evicted."""
        if (needed := first + offsets[-1] + 1) > len(self._expiry):
            self._expiry = np.pad(self._expiry, (0, needed))
        expiry = self._expiry[first:]
        absent = offsets[expiry[offsets] <= self._filled]
        if not keep or not len(absent):
            return len(absent), 0
        self._filled += len(absent)
        expiry[absent] = leaves = self._filled + self._capacity
        if write:
            self._written.append((leaves, len(absent)))
        pushed_out = 0
        while self._written and self._written[0][0] <= self._filled:
            pushed_out += self._written.popleft()[1]
        return len(absent), pushed_out


class GlobalMemory:
    """GM as one launch sees it. The cache outlives the launch."""

    def __init__(self, cache: Cache, chip: Chip) -> None:
        self._cache, self._model = cache, chip.model
        self._l2, self._hbm = Channel(chip.l2_rate), Channel(chip.hbm_rate)
        # By phase and address: the first core to read there, and when its data arrived from HBM.
        self._first_reads: dict[tuple[int, int], tuple[Core, float]] = {}

    def move(
        self, transfer: Transfer, address: int, start: float, core: Core, phase: int
    ) -> tuple[float, float]:
        """When the core's pipe is free again, and how much later the data arrive."""
        demand, write = transfer.demand(address), transfer.mode is not Mode.READ
        absent, pushed_out = self._cache.touch(
            address // SECTOR, demand.sectors, write=write, keep=not transfer.bypass_l2
        )
        miss = transfer.miss_share(absent)
        cycles = demand.hit_cycles + miss * (demand.miss_cycles - demand.hit_cycles)
        reader, fetched = self._first_reads.get((phase, address), (core, 0.0))
        if reader is not core and not write:
            cycles *= self._model.shared_read_factor
        end = max(start + cycles, self._l2.serve(start, demand.size))
        if from_hbm := miss * demand.size + pushed_out * SECTOR:
            end = max(end, self._hbm.serve(start, from_hbm))
        latency = self._model.latency(miss)
        if not write:
            self._first_reads.setdefault((phase, address), (core, end + latency if miss else 0.0))
        return max(end, fetched - latency), latency
