"""Tile sizes for Vector kernels that stream a tensor through UB, and estimates to choose by."""

from typing import Any, NamedTuple

import numpy as np

from im2cube.a2.stages import StageList
from im2cube.a2.target.cycles import CycleModel, Numbers, requests
from im2cube.a2.target.sizes import DATABLOCK, KIB, UB_BYTES
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import Graph, Step
from im2cube.lowering import Refusal, Verdict

_UB_FOR_TILES = UB_BYTES - 1 * KIB  # each buffer is rounded up to whole datablocks
_TILES_TO_OVERLAP = 6
_SMALLEST_TO_OVERLAP = 4096  # elements; below this a copy is mostly latency


def largest_tile(stages: StageList, queued_bytes: int, working_bytes: int = 0) -> int:
    """Elements that fit UB, given the bytes that each takes in the queues and beside them."""
    return _UB_FOR_TILES // (stages.options.buffers * queued_bytes + working_bytes)


def stream_tile(stages: StageList, size: int, queued_bytes: int, working_bytes: int = 0) -> int:
    """Elements of a tile when all Vector cores share `size`: a few tiles each, to overlap."""
    share = ceil_div(size, stages.chip.vector_cores)
    if stages.options.buffers > 1 and share > _SMALLEST_TO_OVERLAP:
        share = ceil_div(share, min(_TILES_TO_OVERLAP, share // _SMALLEST_TO_OVERLAP))
    return min(share, largest_tile(stages, queued_bytes, working_bytes))


def even_tile(size: int, limit: int, multiple: int = 1) -> int:
    """A multiple that cuts `size` into equal pieces of at most `limit`, or of one multiple."""
    limit = max(limit // multiple, 1) * multiple
    return round_up(ceil_div(size, ceil_div(size, limit)), multiple)


def fits_bytes(op: Any, step: Step, graph: Graph) -> Verdict:
    """Refuses a tensor too large for a kernel that counts bytes in 32 bits, and adds two counts."""
    tensor = graph.tensors[step.inputs[0]]
    return tensor.size * tensor.dtype.itemsize < 2**31 or Refusal("a tensor of 2 GiB or more")


def grain(itemsize: int) -> int:
    """The elements of a row that `datablock_transpose.h` transposes together."""
    return max(DATABLOCK // itemsize, 16)


def row_pitch(length: Numbers, itemsize: int) -> Numbers:
    """The datablocks of a row in UB. An odd number puts neighbouring rows in different banks."""
    return round_up(length, grain(itemsize)) * itemsize // DATABLOCK | 1


class Bursts(NamedTuple):
    """The bursts that load, or store, one tile."""

    number: Numbers
    size: Numbers
    copies: Numbers = 1  # instructions

    @classmethod
    def of_rows(cls, rows: Numbers, size: Numbers, pitch: int) -> "Bursts":
        """The bursts of a tile's rows. Rows that touch in global memory are one burst."""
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
    """The estimated cycles of tiles that all cores share, whose `source` bytes come from HBM."""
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
