"""The memory requests and L2 sectors of a copy to or from GM."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from im2cube.a2.target.cycles import CycleModel, requests
from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Access, Memory, Mode
from im2cube.sim.instructions.copies import Move, Nd2Nz

SECTOR = 128  # bytes: what L2 counts hits and misses in
_LARGEST_REQUEST = 512


class Demand(NamedTuple):
    size: int  # bytes of its requests
    sectors: Array  # sorted, and counted from the sector that holds its address
    hit_cycles: float  # on an idle chip
    miss_cycles: float


@dataclass(eq=False)
class Transfer:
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
