"""Many stages in one launch of the kernel `chain`, with barriers only where data crosses cores."""

import ctypes
from collections.abc import Hashable, Mapping, Sequence

from im2cube.a2.stages import Buffer, Stage, Stored
from im2cube.a2.target.abi import headers, kernels
from im2cube.common.integers import round_up

_WORD = 8
# Memory is reused only after a barrier among all cores, so one comes at least this often.
_MOST_STAGES_APART = 32


def scopes(stages: Sequence[Stage]) -> list[str]:
    """The `BarrierScope` before each stage, if they all run in one launch."""
    result = []
    touched: dict[Stored, Hashable] = {}  # each tensor's split, since the last full barrier
    apart = 0
    for stage in stages:
        splits = {t: stage.splits.get(t) for t in stage.tensors() if t.buffer.constant is None}
        shared = [(splits[t], touched[u]) for t in splits for u in touched if t.overlaps(u)]
        is_alike = all(now is not None and now == before for now, before in shared)
        is_local = is_alike if shared else stage.is_aside and bool(touched)
        if is_local and apart < _MOST_STAGES_APART:
            result.append("group")
            apart += 1
        else:
            result.append("all_cores")
            touched, apart = {}, 0
        touched |= splits
    return result


def entry(stage: Stage, scope: str, offsets: Mapping[Buffer, int]) -> bytes:
    """A stage's bytes in the table that `chain` reads. `scope` is of the barrier after it."""
    kernel = kernels()[str(stage.kernel)]
    head = headers().pack(
        "StageTiling",
        {"kind": kernel.stage_kind, "barrier": scope, "isCubeOnly": kernel.kind == "cube"},
    )
    return head + kernel.pack(stage.resolved(offsets))


def entry_size(stage: Stage) -> int:
    structs = headers().struct("StageTiling"), kernels()[str(stage.kernel)].tiling
    return sum(round_up(ctypes.sizeof(struct), _WORD) for struct in structs)
