"""Tile sizes for Vector kernels that stream a tensor through UB."""

from typing import Any

from im2cube.a2.stages import StageList
from im2cube.a2.target.sizes import KIB, UB_BYTES
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import Graph, Step
from im2cube.lowering import Refusal, Verdict

_UB_FOR_TILES = UB_BYTES - 1 * KIB  # each buffer is rounded up to whole blocks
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
    """For kernels that count a tensor's bytes in 32 bits, and add two such counts."""
    tensor = graph.tensors[step.inputs[0]]
    return tensor.size * tensor.dtype.itemsize < 2**31 or Refusal("a tensor of 2 GiB or more")
