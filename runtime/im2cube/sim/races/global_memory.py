"""Races through global memory, within a core or between cores, exact to the byte."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import InputError
from im2cube.sim.instructions.base import Instruction, Memory, Mode, Pipe
from im2cube.sim.instructions.sync import EndPhase
from im2cube.sim.races.cross_core import KnownProgress
from im2cube.sim.races.on_chip import PIPES
from im2cube.sim.schedule import Segment
from im2cube.sim.trace import Trace

MAX_BURSTS = 20_000_000  # of one phase, which keeps this check within about 2 GiB


@dataclass(frozen=True)
class _Bursts:
    """The runs of GM bytes that the distinct instructions touch, one instruction after another."""

    first: Array
    count: Array
    starts: Array
    ends: Array
    low: Array
    high: Array
    mode: Array
    pipe: Array

    @classmethod
    def of(cls, instructions: Sequence[Instruction]) -> "_Bursts":
        starts, ends, rows = [np.empty(0, int)], [np.empty(0, int)], []
        for instruction in instructions:
            accesses = [each for each in instruction.accesses if each.memory is Memory.GM]
            count = 0
            for access in accesses:
                offsets, length = access.bursts()
                starts.append(offsets)
                ends.append(offsets + length)
                count += len(offsets)
            low = min((each.address for each in accesses), default=0)
            high = max((each.end for each in accesses), default=0)
            rows.append((count, low, high, accesses[0].mode if accesses else 0, instruction.pipe))
        counts, *rest = np.array(rows, int).reshape(-1, 5).T
        return cls(
            counts.cumsum() - counts, counts, np.concatenate(starts), np.concatenate(ends), *rest
        )


def _spread(first: Array, count: Array) -> tuple[Array, Array]:
    """The ranges [first, first + count) laid end to end, and which range each number is from."""
    if (total := int(count.sum())) > MAX_BURSTS:
        raise InputError(
            f"the simulator checks at most {MAX_BURSTS:,} bursts of global memory a step; "
            f"got {total:,}; use a smaller batch or input"
        )
    owner = np.repeat(np.arange(len(count)), count)
    return np.arange(total) + (first - count.cumsum() + count)[owner], owner


def _neighbours(cell: Array, mode: Array) -> Iterator[tuple[Array, Array]]:
    """Index pairs (earlier, later) to check: if these are ordered, no cell has a race.

    An access pairs with the plain writes before and after it, and a read with every atomic add.
    """
    writes, reads, adds = (
        np.flatnonzero(mode == each) for each in (Mode.WRITE, Mode.READ, Mode.UPDATE)
    )
    place = np.arange(len(cell))
    for nearest in (np.searchsorted(writes, place) - 1, np.searchsorted(writes, place + 1)):
        found = (nearest >= 0) & (nearest < len(writes))
        one, other = place[found], writes[nearest[found]]
        same = cell[one] == cell[other]
        yield np.minimum(one, other)[same], np.maximum(one, other)[same]
    first = np.searchsorted(cell[adds], cell[reads])
    add, read = _spread(first, np.searchsorted(cell[adds], cell[reads], side="right") - first)
    yield np.minimum(adds[add], reads[read]), np.maximum(adds[add], reads[read])


class _Accesses:
    """Every record that touches GM, as columns, in the order of the schedule."""

    def __init__(
        self,
        trace: Trace,
        segments: Sequence[Segment],
        known: KnownProgress,
        clocks: Sequence[Sequence[int]],
    ) -> None:
        self.trace, self.known, self.bursts = trace, known, _Bursts.of(trace.instructions)
        owners, starts = np.array([(each.stream, each.start) for each in segments]).T
        ends_phase, columns = trace.is_a(EndPhase), []
        for index, stream in enumerate(trace.streams):
            at = np.flatnonzero(self.bursts.count[stream.ids])
            own = np.flatnonzero(owners == index)
            segment = own[np.searchsorted(starts[own], at, side="right") - 1]
            phase = ends_phase[stream.ids].cumsum()[at]
            rest = [np.full(len(at), index), at, phase, stream.ids[at], stream.gm[at]]
            columns.append(
                np.vstack([segment, *rest, np.array(clocks[index], int).reshape(-1, PIPES).T])
            )
        table = np.hstack(columns)
        table = table[:, np.argsort(table[0], kind="stable")]
        self.segment, self.stream, self.position, self.phase, self.ids, self.gm = table[:6]
        self.clock = table[6:]
        self.pipe, self.mode = self.bursts.pipe[self.ids], self.bursts.mode[self.ids]

    def live(self, phase: int) -> Array:
        """The accesses of a phase, and earlier ones that may not have finished when it starts."""
        own = self.phase == phase
        finished = self.known.finished_for_all(self.segment[own])
        return np.flatnonzero(
            own | (self.phase < phase) & (self.position >= finished[self.stream, self.pipe])
        )

    def near_writes(self, chosen: Array) -> Array:
        """Drop the reads whose address range overlaps no write's, since they cannot race."""
        ids, gm = self.ids[chosen], self.gm[chosen]
        low, high, writes = (
            gm + self.bursts.low[ids],
            gm + self.bursts.high[ids],
            self.mode[chosen] != Mode.READ,
        )
        begun = np.searchsorted(np.sort(low[writes]), high, side="left")
        ended = np.searchsorted(np.sort(high[writes]), low, side="right")
        return np.compress(begun > ended, chosen)

    def ordered(self, earlier: Array, later: Array) -> Array:
        stream, pipe, position = self.stream[earlier], self.pipe[earlier], self.position[earlier]
        both_scalar = (pipe == Pipe.S) & (self.pipe[later] == Pipe.S)
        finished = both_scalar | (position < self.clock[pipe, later])
        on_core = (stream == self.stream[later]) & finished
        through_flags = position < self.known.finished(self.segment[later], stream, pipe)
        return np.asarray((earlier == later) | on_core | through_flags)

    def check(self, chosen: Array) -> None:
        """Cut memory into cells at the edges of writes, and compare the accesses of each."""
        ids = self.ids[chosen]
        burst, owner = _spread(self.bursts.first[ids], self.bursts.count[ids])
        access = chosen[owner]
        start, end = (
            self.gm[access] + self.bursts.starts[burst],
            self.gm[access] + self.bursts.ends[burst],
        )
        writes = self.mode[access] != Mode.READ
        edges = np.unique(np.concatenate([start[writes], end[writes]]))
        first = np.searchsorted(edges, start, side="right")
        cell, owner = _spread(first, np.searchsorted(edges, end, side="left") + 1 - first)
        order = np.argsort(cell, kind="stable")
        cell, owner = cell[order], owner[order]
        access = access[owner]
        for earlier, later in _neighbours(cell, self.mode[access]):
            for bad in np.flatnonzero(~self.ordered(access[earlier], access[later]))[:1]:
                byte = max(start[owner[earlier[bad]]], start[owner[later[bad]]])
                self.report(access[earlier[bad]], access[later[bad]], byte)

    def report(self, earlier: int, later: int, byte: int) -> None:
        old, new = (self.trace.streams[self.stream[each]] for each in (earlier, later))
        other, verb = (
            "reads" if self.mode[each] == Mode.READ else "writes" for each in (earlier, later)
        )
        raise self.trace.fault(
            new,
            self.position[later],
            f"race: it {verb} byte {byte} of global memory, which "
            f"{self.trace.instruction(old, self.position[earlier])} {other} on {old.core}, "
            "and nothing orders them",
        )


def check_global_memory(
    trace: Trace, segments: Sequence[Segment], known: KnownProgress, clocks: Sequence[Sequence[int]]
) -> None:
    """Raises a KernelFault for a race through global memory.

    `clocks` holds, for each stream, the core's clocks at its GM accesses, concatenated.
    """
    accesses = _Accesses(trace, segments, known, clocks)
    for phase in np.unique(accesses.phase):
        accesses.check(accesses.near_writes(accesses.live(phase)))
