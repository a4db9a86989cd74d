"""What one launch did on every core.

Kernels repeat themselves, so a trace holds each distinct instruction once, without its address in
global memory (GM). A core's stream is indices into that table, with the GM addresses beside them.
Whatever depends on one instruction alone is therefore worked out once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Instruction, KernelFault
from im2cube.sim.instructions.sync import EndPhase


@dataclass(frozen=True)
class Core:
    cube: bool
    index: int  # among the cores of its kind

    @property
    def group(self) -> int:
        """The AI Core that this core is part of: one Cube core and two Vector cores."""
        return self.index if self.cube else self.index // 2

    def __str__(self) -> str:
        return f"{'AIC' if self.cube else 'AIV'} {self.index}"


# The machine instructions that the scalar unit executes between two records. Among the operations
# are divisions by a variable, accesses of the stack, and those that the core has not run before.
SCALAR_WORK = np.dtype([(name, "i4") for name in ("operations", "divisions", "stack", "first_run")])


@dataclass(frozen=True, eq=False)
class Stream:
    """One core's records, in program order."""

    core: Core
    ids: Array  # int32 indices into `Trace.instructions`
    gm: Array  # int64 offset in the arena of each record's GM operand, or 0
    scalar: Array | None = None  # SCALAR_WORK up to each record, if the kernel was counted


class Insertion(NamedTuple):
    """A record that no call of the kernel made, to go before the one at `position`."""

    position: int
    instruction: Instruction
    gm: int = 0


@dataclass(frozen=True, eq=False)
class Trace:
    kind: str  # a key of SHARES
    instructions: Sequence[Instruction]
    streams: Sequence[Stream]

    def __len__(self) -> int:
        return sum(len(stream.ids) for stream in self.streams)

    def is_a(self, kind: type[Instruction] | tuple[type[Instruction], ...]) -> Array:
        """A mask of the distinct instructions that are of this class."""
        return np.array([isinstance(item, kind) for item in self.instructions], bool)

    def instruction(self, stream: Stream, position: int) -> Instruction:
        return self.instructions[int(stream.ids[position])]

    def with_inserted(
        self, insertions: Sequence[Sequence[Insertion]], dropped: Sequence[Sequence[range]] = ()
    ) -> "Trace":
        """The trace with further records, and without some. Both are listed for each stream."""
        added = dict.fromkeys(each.instruction for listed in insertions for each in listed)
        ids = {each: index for index, each in enumerate(added, len(self.instructions))}
        edits = zip(self.streams, insertions, dropped or [()] * len(self.streams), strict=True)
        streams = [_edited(*each, ids) for each in edits]
        return Trace(self.kind, [*self.instructions, *added], streams)

    def fault(self, stream: Stream, position: int, text: str) -> KernelFault:
        phase = int(self.is_a(EndPhase)[stream.ids[:position]].sum())
        return KernelFault(f"{self.instruction(stream, position)} on {stream.core}: {text}", phase)


def _edited(
    stream: Stream,
    added: Sequence[Insertion],
    gaps: Sequence[range],
    ids: Mapping[Instruction, int],
) -> Stream:
    at, kept = np.array([each.position for each in added], int), np.ones(len(stream.ids), bool)
    for gap in gaps:
        kept[gap.start : gap.stop] = False
    kept = np.insert(kept, at, True)
    work = stream.scalar
    return Stream(
        stream.core,
        np.insert(stream.ids, at, [ids[each.instruction] for each in added])[kept],
        np.insert(stream.gm, at, [each.gm for each in added])[kept],
        None if work is None else np.insert(work, at, np.zeros((), SCALAR_WORK))[kept],
    )
