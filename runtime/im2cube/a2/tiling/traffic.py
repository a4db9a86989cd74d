"""Estimated cycles of tiles that stream through UB, for choosing among tile shapes."""

from typing import NamedTuple

import numpy as np

from im2cube.a2.stages import StageList
from im2cube.a2.target.cycles import CycleModel, Numbers, requests
from im2cube.common.integers import ceil_div


class Bursts(NamedTuple):
    """The bursts that load, or store, one tile."""

    number: Numbers
    size: Numbers
    copies: Numbers = 1  # instructions

    @classmethod
    def of_rows(cls, rows: Numbers, size: Numbers, pitch: int) -> "Bursts":
        """Rows that touch in global memory are one burst."""
        touch = size >= pitch
        return cls(np.where(touch, 1, rows), np.where(touch, rows * pitch, size))

    @property
    def requested(self) -> Numbers:
        """The bytes that the requests move, averaged over where a burst may start."""
        return self.number * (self.size + self._request_size)

    def cycles(self, model: CycleModel, rate: float) -> Numbers:
        issue = (self.copies - 1) * model.transfer_issue
        return issue + model.transfer(self.requested, self.requested / self._request_size, rate)

    @property
    def _request_size(self) -> Numbers:
        size, count = requests(self.size)
        return size // count


def stream_cycles(
    stages: StageList, tiles: Numbers, load: Bursts, compute: Numbers, store: Bursts, source: int
) -> Numbers:
    """An estimate for tiles that all cores share, whose `source` bytes come from HBM."""
    chip, model = stages.chip, stages.chip.model
    cores = np.minimum(tiles, chip.vector_cores)
    loading = load.cycles(model, model.vector_read_rate)
    storing = store.cycles(model, model.vector_write_rate)
    through_l2 = (load.requested + store.requested) * cores / chip.l2_rate
    from_hbm = source / tiles * load.requested / (load.number * load.size) / chip.hbm_rate
    shared = np.maximum(through_l2, from_hbm * cores)
    held = np.maximum(loading, storing) + compute + model.latency()
    each = np.max([shared, loading, storing, compute, held / stages.options.buffers], axis=0)
    return (ceil_div(tiles, cores) - 1) * each + np.maximum(loading + storing, shared) + compute
