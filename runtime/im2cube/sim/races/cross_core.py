"""What cores learn of each other's progress through cross-core flags."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Pipe
from im2cube.sim.instructions.sync import CrossCoreFlag
from im2cube.sim.races.on_chip import PIPES, CoreChecker
from im2cube.sim.schedule import Segment, Signal
from im2cube.sim.trace import Trace

MAX_OUTSTANDING = 15  # a cross-core counter has four bits
_GROUP = 3  # a Cube core and its two Vector cores


class KnownProgress:
    """How far every core is known to have run when each segment starts, as vector clocks.

    Most flags stay within a group. So each segment has its own clocks for its group (`_near`),
    while segments with equal clocks for the whole chip share one copy of them (`_far`).
    """

    def __init__(self, trace: Trace, segments: Sequence[Segment]) -> None:
        cores = [stream.core for stream in trace.streams]
        self._trace, self._segments = trace, segments
        self._group = np.array([core.group for core in cores])
        self._seat = np.array([0 if core.cube else 1 + core.index % 2 for core in cores])
        self._owner = np.array([segment.stream for segment in segments])
        self._near = np.zeros((len(segments), _GROUP, PIPES), np.int32)
        self._far = np.zeros(len(segments), int)  # indices into `_chips`
        self._chips = [np.zeros((self._group.max() + 1, _GROUP, PIPES), np.int32)]
        self._joins: dict[tuple[int, int], int] = {}
        self._broadcasts: dict[Signal, int] = {}

    def walk(self, checkers: Sequence[CoreChecker]) -> None:
        """Run each core's checker over its segments, advancing its clocks at each wait."""
        latest: dict[int, int] = {}
        waits: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number, (index, start, stop, signal) in enumerate(self._segments):
            if signal:
                seat, stream = self._seat[index], self._trace.streams[index]
                far, near = self._news(signal, index, checkers)
                self._far[number] = self._join(self._far[latest[index]], far)
                np.maximum(self._near[latest[index]], near, out=self._near[number])
                checkers[index].learn(self._near[number, seat].tolist())
                wait = self._trace.instruction(stream, start)
                assert isinstance(wait, CrossCoreFlag)
                (own := waits[index, wait.flag]).append(start)
                if len(own) > MAX_OUTSTANDING and near[seat, Pipe.S] <= own[-1 - MAX_OUTSTANDING]:
                    text = (
                        f"more than {MAX_OUTSTANDING} sets of flag {wait.flag} can be outstanding"
                    )
                    raise self._trace.fault(stream, start, text)
            latest[index] = number
            checkers[index].run(start, stop)

    def finished(self, segments: Array, streams: Array, pipes: Array) -> Array:
        """How far each of the segments knows the matching stream's pipe to have run."""
        group, seat = self._group[streams], self._seat[streams]
        chips, which = np.unique(self._far[segments], return_inverse=True)
        far = np.stack([self._chips[chip] for chip in (*chips, 0)])[which, group, seat, pipes]
        neighbours = group == self._group[self._owner[segments]]
        return np.asarray(np.where(neighbours, self._near[segments, seat, pipes], far))

    def finished_for_all(self, segments: Array) -> Array:
        """How far all of these segments know each pipe to have run, indexed by stream and pipe."""
        clocks = np.min([self._chips[chip] for chip in np.unique(self._far[segments])], axis=0)
        return np.asarray(clocks[self._group, self._seat])

    def _sent(self, segment: int, position: int, checkers: Sequence[CoreChecker]) -> Array:
        sender, near = self._segments[segment].stream, self._near[segment].copy()
        near[self._seat[sender]] = checkers[sender].sent[position]
        return np.asarray(near)

    def _news(
        self, signal: Signal, receiver: int, checkers: Sequence[CoreChecker]
    ) -> tuple[int, Array]:
        group, first, last = self._group[receiver], signal[0], signal[-1]
        if group == self._group[self._owner[first[0]]] == self._group[self._owner[last[0]]]:
            near = self._sent(*first, checkers)
            if last is not first:
                np.maximum(near, self._sent(*last, checkers), out=near)
            return self._join(self._far[first[0]], self._far[last[0]]), near
        if signal not in self._broadcasts:
            chip = np.max(
                [self._chips[far] for far in {self._far[each] for each, _ in signal}], axis=0
            )
            for segment, position in signal:
                own = chip[self._group[self._owner[segment]]]
                np.maximum(own, self._sent(segment, position, checkers), out=own)
            self._broadcasts[signal] = self._add(chip)
        return self._broadcasts[signal], self._chips[self._broadcasts[signal]][group]

    def _add(self, chip: Array) -> int:
        self._chips.append(chip)
        return len(self._chips) - 1

    def _join(self, one: int, other: int) -> int:
        if one == other:
            return one
        if (one, other) not in self._joins:
            chip = np.maximum(self._chips[one], self._chips[other])
            same = [each for each in (one, other) if np.array_equal(self._chips[each], chip)]
            self._joins[one, other] = same[0] if same else self._add(chip)
        return self._joins[one, other]
