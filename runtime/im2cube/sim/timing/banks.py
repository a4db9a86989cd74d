"""Bank conflicts in L1: the cycles that loads into L0 lose to writes at the same time."""

from collections import deque
from typing import NamedTuple

from im2cube.a2.target.cycles import CycleModel
from im2cube.a2.target.sizes import DATABLOCK, L1_BYTES

HALF = L1_BYTES // 2
_HALF_RATE = 8 * DATABLOCK  # bytes a cycle, from its eight banks
_RECENT = 32  # no pipe is further ahead of the scalar unit


class L1Use(NamedTuple):
    half: int
    size: int  # bytes
    writes: bool


class _Period(NamedTuple):
    start: float
    end: float
    rate: float  # bytes a cycle


class L1Banks:
    """One core's L1. Each half has eight banks, and a bank serves one read or one write a cycle.

    A read and a write each keep the banks busy for a share of the time, and meet by chance.
    Instructions are timed in program order, so of two that overlap, the one issued later finds the
    conflict. The cycles always go to MTE1: if the later is a write, to the next read.
    """

    def __init__(self, model: CycleModel) -> None:
        self._each_cycle = model.l1_conflict_cycles / _HALF_RATE**2
        # For each half, the reads; and the writes of each pipe, which are then in time order.
        self._reads: list[deque[_Period]] = [deque(maxlen=_RECENT) for _ in range(2)]
        self._writes: list[dict[int, deque[_Period]]] = [{}, {}]
        self._owed = 0.0

    def use(self, use: L1Use, pipe: int, start: float, cycles: float) -> float:
        """Notes an instruction's access, and returns the cycles that it loses."""
        half, size, writes = use
        period = _Period(start, start + cycles, size / cycles)
        if writes:
            self._owed += self._lost(period, self._reads[half])
            if pipe not in self._writes[half]:
                self._writes[half][pipe] = deque(maxlen=_RECENT)
            self._writes[half][pipe].append(period)
            return 0.0
        lost, self._owed = self._owed, 0.0
        for others in self._writes[half].values():
            if others[-1].end > start:
                lost += self._lost(period, others)
        self._reads[half].append(period)
        return lost

    def _lost(self, period: _Period, others: deque[_Period]) -> float:
        start, end, rate = period
        met = 0.0  # the others' bytes during the period
        for other_start, other_end, other_rate in reversed(others):
            if other_end <= start:
                break
            if other_start < end:
                met += (min(end, other_end) - max(start, other_start)) * other_rate
        return met * rate * self._each_cycle
