"""Cross-core flags: which cores must set a flag, which it then releases, and after what delay."""

from collections import defaultdict, deque
from collections.abc import Sequence

from im2cube.sim.trace import Core


class CrossCoreSync:
    def __init__(self, cores: Sequence[Core], barrier_cycles: float, pair_cycles: float) -> None:
        self.barriers: list[tuple[float, float]] = []  # among all cores: last arrival, release
        self._cores = cores
        self._barrier_cycles, self._pair_cycles = barrier_cycles, pair_cycles
        self._participants: dict[tuple[Core, int], tuple[int, list[Core], list[Core]]] = {}
        self._rounds: defaultdict[tuple[Core, int, int], int] = defaultdict(int)
        self._arrivals: defaultdict[tuple[int, int, int, int], list[float]] = defaultdict(list)
        self._counters: defaultdict[tuple[Core, int], deque[float]] = defaultdict(deque)
        self._changed = False

    def take_changed(self) -> bool:
        """Whether any counter has risen since the last call."""
        changed, self._changed = self._changed, False
        return changed

    def counter(self, core: Core, flag: int) -> deque[float]:
        """A flag's counter on one core: the arrival time of each set not yet waited for."""
        return self._counters[core, flag]

    def set(self, core: Core, mode: int, flag: int, time: float) -> None:
        if (core, mode) not in self._participants:
            self._participants[core, mode] = self._find_participants(core, mode)
        group, senders, receivers = self._participants[core, mode]
        self._rounds[core, mode, flag] += 1
        key = group, mode, flag, self._rounds[core, mode, flag]
        self._arrivals[key].append(time)
        if len(self._arrivals[key]) < len(senders):
            return
        delay = self._pair_cycles if mode else self._barrier_cycles
        released = max(self._arrivals.pop(key)) + delay
        if mode == 0:
            self.barriers.append((released - delay, released))
        for receiver in receivers:
            self._counters[receiver, flag].append(released)
        self._changed = True

    def _find_participants(self, core: Core, mode: int) -> tuple[int, list[Core], list[Core]]:
        near = [other for other in self._cores if mode == 0 or other.group == core.group]
        senders = [other for other in near if other.cube == core.cube]
        receivers = [other for other in near if (other.cube == core.cube) != (mode == 2)]
        return self._cores.index(senders[0]), senders, receivers
