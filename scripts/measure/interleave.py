"""Times rivals in turn within one process, so that all meet the same machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

BURST_SECONDS = 0.025  # short, so that rivals meet the same neighbours on a shared host
MIN_CALLS = 3
# CPU time leaves out what other processes take. It is the whole process's, since a rival may hand
# its work to a thread of its own, so it suits only rivals that run one thread at a time.
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


@dataclass(frozen=True)
class Ratio:
    """Over the rounds: the median, and the quartiles."""

    median: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.median:.2f}× ({self.low:.2f}–{self.high:.2f})"


@dataclass(frozen=True)
class Times:
    rounds: Mapping[str, list[float]]  # each rival's median milliseconds in each round

    def ms(self, name: str) -> float:
        return statistics.median(self.rounds[name])

    def speedup(self, name: str) -> Ratio:
        """Over the fastest of the others, round by round."""
        rival = min((other for other in self.rounds if other != name), key=self.ms)
        pairs = zip(self.rounds[rival], self.rounds[name], strict=True)
        low, median, high = statistics.quantiles(theirs / ours for theirs, ours in pairs)
        return Ratio(median, low, high)


def interleave(
    rivals: Mapping[str, Callable[[], object]], rounds: int, clock: str = "wall"
) -> Times:
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            _wait_until_idle()
            times[name].append(_burst(call, CLOCKS[clock]))
    return Times(times)


def _wait_until_idle() -> None:
    """The last rival's threads may still be spinning."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def _burst(call: Callable[[], object], clock: Callable[[], float]) -> float:
    call()  # wakes its threads and fills the caches
    samples: list[float] = []
    while len(samples) < MIN_CALLS or sum(samples) < BURST_SECONDS:
        start = clock()
        call()
        samples.append(clock() - start)
    return statistics.median(samples) * 1e3
