"""Many stages in one launch of the kernel `chain`, with barriers only where data crosses cores."""

import ctypes
from collections.abc import Hashable, Mapping, Sequence
from enum import IntEnum

from im2cube.a2.stages import Buffer, Stage
from im2cube.a2.target.abi import kernels, pack_tiling, tiling_struct
from im2cube.common.integers import round_up

_WORD = 8
# Memory is reused only after all cores have met, so they meet at least this often.
_MOST_STAGES_APART = 32


class Gate(IntEnum):
    """Whose earlier stages a stage waits for."""

    OPEN = 0
    GROUP = 1
    ALL_CORES = 2


def can_chain(stage: Stage) -> bool:
    return kernels()[stage.kernel].stage_kind is not None


def gates(stages: Sequence[Stage]) -> list[Gate]:
    """The gate before each stage, were they all in one launch."""
    result = []
    touched: dict[Buffer, Hashable] = {}  # since all cores last met, and under which split
    apart = 0
    for stage in stages:
        splits = {b: stage.splits.get(b) for b in stage.buffers() if b.constant is None}
        shared = splits.keys() & touched.keys()
        is_local = shared and all(splits[b] is not None and splits[b] == touched[b] for b in shared)
        if is_local and apart < _MOST_STAGES_APART:
            result.append(Gate.GROUP)
            apart += 1
        else:
            result.append(Gate.ALL_CORES)
            touched, apart = {}, 0
        touched |= splits
    return result


def entry(stage: Stage, gate: Gate, offsets: Mapping[Buffer, int]) -> bytes:
    """A stage in the kernel's table."""
    kernel = kernels()[stage.kernel]
    head = pack_tiling("StageTiling", {"kind": kernel.stage_kind, "gate": gate})
    return head + kernel.pack(stage.resolved(offsets))


def entry_size(stage: Stage) -> int:
    structs = tiling_struct("StageTiling"), kernels()[stage.kernel].tiling
    return sum(round_up(ctypes.sizeof(struct), _WORD) for struct in structs)
