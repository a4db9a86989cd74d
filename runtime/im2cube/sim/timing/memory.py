"""The time of copies to and from GM: their requests, L2's contents, and the shared bandwidth."""

from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from im2cube.a2.target.chips import Chip
from im2cube.a2.target.cycles import CycleModel, requests
from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Access, Memory, Mode
from im2cube.sim.instructions.copies import Move, Nd2Nz
from im2cube.sim.timing.critical_path import Cause
from im2cube.sim.trace import Core

SECTOR = 128  # bytes: what L2 counts hits and misses in
_LARGEST_REQUEST = 512


class Demand(NamedTuple):
    """What a transfer asks of memory at one alignment."""

    size: int  # bytes of its requests
    sectors: Array  # sorted, and counted from the sector that holds its address
    hit_cycles: float  # on an idle chip
    miss_cycles: float


@dataclass(eq=False)
class Transfer:
    """The GM side of a copy, apart from its address."""

    model: CycleModel
    starts: Array  # of its bursts, in bytes from its address
    lengths: Array
    payload: int
    rate: float
    mode: Mode
    bypass_l2: bool
    _demands: dict[int, Demand] = field(default_factory=dict)

    def demand(self, address: int) -> Demand:
        offset = address % _LARGEST_REQUEST
        if offset not in self._demands:
            self._demands[offset] = self._demand(offset)
        return self._demands[offset]

    def miss_share(self, absent: int) -> float:
        """The share that goes to HBM if `absent` sectors miss L2. A store into L2 never does."""
        if self.mode is Mode.WRITE and not self.bypass_l2:
            return 0.0
        return min(absent * SECTOR / self.payload, 1.0)

    def _demand(self, offset: int) -> Demand:
        trips = 2 if self.mode is Mode.UPDATE else 1  # an atomic add reads and writes
        size, count = (trips * int(n.sum()) for n in requests(self.lengths, offset + self.starts))
        hit, miss = (float(self.model.transfer(size, count, self.rate, share)) for share in (0, 1))
        steps = np.arange(0, self.lengths.max() + SECTOR, SECTOR)
        inside = np.minimum(steps, self.lengths[:, None] - 1)
        touched = (offset % SECTOR + self.starts)[:, None] + inside
        return Demand(size, np.unique(touched // SECTOR), hit, miss)


def transfer_of(move: Move, model: CycleModel) -> Transfer:
    rate = {
        (Memory.GM, Memory.UB): model.vector_read_rate,
        (Memory.UB, Memory.GM): model.vector_write_rate,
        (Memory.L0C, Memory.GM): model.cube_write_rate,
        (Memory.L1, Memory.GM): model.fill_rate,
    }.get(move.path, model.cube_read_rate)
    accesses = tuple(each for each in move.accesses if each.memory is Memory.GM)
    row = move.columns * move.src.dtype.itemsize if isinstance(move, Nd2Nz) else 0
    return _shared_transfer(model, accesses, row, rate, move.bypass_l2)


@lru_cache(maxsize=4096)
def _shared_transfer(
    model: CycleModel, accesses: tuple[Access, ...], row: int, rate: float, bypass_l2: bool
) -> Transfer:
    """One Transfer for all copies with the same GM side. ND to NZ reads `row` bytes a burst."""
    first = accesses[0]
    if row:
        matrices, rows = np.indices(first.shape[:2]).reshape(2, -1)
        parts = [(matrices * first.strides[0] + rows * first.strides[1], row)]
    else:
        parts = [access.bursts() for access in accesses]
    starts = np.concatenate([part for part, _ in parts])
    lengths = np.concatenate([np.full(len(part), length) for part, length in parts])
    return Transfer(model, starts, lengths, int(lengths.sum()), rate, first.mode, bypass_l2)


class Bandwidth:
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
    """The L2 cache: write-back, and first in, first out. It starts empty."""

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
        self._l2, self._hbm = Bandwidth(chip.l2_rate), Bandwidth(chip.hbm_rate)
        # By phase and address: the first core to read there, and when its data arrived from HBM.
        self._first_reads: dict[tuple[int, int], tuple[Core, float]] = {}

    def move(
        self, transfer: Transfer, address: int, start: float, core: Core, phase: int
    ) -> tuple[float, float, Cause | None]:
        """Times a transfer.

        Returns when the core's pipe is free again, how much later the data arrive, and what held
        it below its pipe's rate, if anything did.
        """
        demand, write = transfer.demand(address), transfer.mode is not Mode.READ
        absent, pushed_out = self._cache.touch(
            address // SECTOR, demand.sectors, write=write, keep=not transfer.bypass_l2
        )
        miss = transfer.miss_share(absent)
        cycles = demand.hit_cycles + miss * (demand.miss_cycles - demand.hit_cycles)
        # Only so many requests are in flight, so their latency can set the rate.
        is_late = cycles > self._model.transfer_issue + demand.size / transfer.rate
        reader, fetched = self._first_reads.get((phase, address), (core, 0.0))
        if reader is not core and not write:
            cycles *= self._model.shared_read_factor
        end = max(start + cycles, self._l2.serve(start, demand.size))
        if from_hbm := miss * demand.size + pushed_out * SECTOR:
            end = max(end, self._hbm.serve(start, from_hbm))
        latency = self._model.latency(miss)
        if not write:
            self._first_reads.setdefault((phase, address), (core, end + latency if miss else 0.0))
        end = max(end, fetched - latency)
        return (
            end,
            latency,
            Cause.MEMORY if end > start + cycles else Cause.LATENCY if is_late else None,
        )
