"""Many stages in one launch of the kernel `chain`, with barriers only where data crosses cores."""

import ctypes
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from im2cube.a2.stages import Buffer, Stage, Stored
from im2cube.a2.target.abi import headers, kernels
from im2cube.common.integers import round_up

_WORD = 8
# Memory is reused only after a barrier among all cores, so one comes at least this often.
_MOST_STAGES_APART = 32


class Use(NamedTuple):
    """A stage's use of a tensor that is not a constant."""

    tensor: Stored
    split: Hashable  # None if any core may touch any of it
    writes: bool

    def conflicts(self, other: "Use") -> bool:
        """Whether the order of the two matters."""
        return (self.writes or other.writes) and self.tensor.overlaps(other.tensor)


def uses_of(stage: Stage) -> list[Use]:
    tensors = (each for each in dict.fromkeys(stage.tensors()) if each.buffer.constant is None)
    reads = {each.extent for each in stage.reads}
    return [Use(each, stage.splits.get(each), each.extent not in reads) for each in tensors]


@dataclass(frozen=True)
class Wave:
    """The stages since the last barrier among all cores."""

    uses: tuple[Use, ...] = ()
    stages: int = 0

    def admits(self, uses: Sequence[Use]) -> bool:
        """Whether a stage can follow with no such barrier: no data crosses between groups."""
        return 0 < self.stages <= _MOST_STAGES_APART and all(
            now.split is not None and now.split == before.split
            for now in uses
            for before in self.uses
            if now.conflicts(before)
        )

    def after(self, uses: Sequence[Use]) -> "Wave":
        """The wave that a next stage is in: this one, or a new one."""
        earlier = self if self.admits(uses) else Wave()
        return Wave((*earlier.uses, *uses), earlier.stages + 1)


def scopes(stages: Sequence[Stage]) -> list[str]:
    """The `BarrierScope` before each stage, if they all run in one launch."""
    _, *waves = accumulate(map(uses_of, stages), Wave.after, initial=Wave())
    return ["group" if wave.stages > 1 else "all_cores" for wave in waves]


def entry(
    stage: Stage, scope: str, following: Stage | None, offsets: Mapping[Buffer, int]
) -> bytes:
    """A stage's bytes in the table that `chain` reads. `scope` is of the barrier after it."""
    kernel = kernels()[str(stage.kernel)]
    next_kind = kernels()[str(following.kernel)].kind if following else None
    head = {
        "kind": kernel.stage_kind,
        "barrier": scope,
        "isCubeOnly": kernel.kind == "cube",
        "isNextAlike": kernel.kind == next_kind != "mix",
    }
    return headers().pack("StageTiling", head) + kernel.pack(stage.resolved(offsets))


def entry_size(stage: Stage) -> int:
    structs = headers().struct("StageTiling"), kernels()[str(stage.kernel)].tiling
    return sum(round_up(ctypes.sizeof(struct), _WORD) for struct in structs)
