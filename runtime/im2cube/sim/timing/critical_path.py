"""A step's critical path: the chain of delays that ends when its last core is done.

Every time in the cycle model is an earlier time plus one delay, or the latest of several.
So a core only notes each sum, and the path is found by going back from sum to equal sum. Work that
ran beside the path, such as a load during a barrier, is not on it: making it faster gains nothing.
"""

from array import array
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Pipe

# One core's delays in program order, each as its end, its start, and its Pipe or Cause.
Delays: TypeAlias = "array[float]"


class Cause(IntEnum):
    """The causes of delay other than a pipe's own work. They are numbered on from the pipes."""

    LATENCY = len(Pipe)  # of an instruction's result, of a flag, or of requests to memory
    MEMORY = LATENCY + 1  # a transfer that other cores' transfers slow down
    BARRIER = LATENCY + 2
    OTHER_CORE = LATENCY + 3  # takes no time: the path goes on where a cross-core flag was set


class Moment(NamedTuple):
    """A time on one core, which follows from the first `known` numbers of its delays."""

    time: float
    delays: Delays
    known: int


def critical_path(end: Moment, start: float, sets: Mapping[float, tuple[Moment, Cause]]) -> Array:
    """The cycles that each Pipe and Cause adds to the path from `start` to `end`.

    `sets` has the last set of each cross-core flag, by the time at which that flag arrives.
    """
    cycles = [0.0] * Cause.OTHER_CORE
    time, delays, at = end
    while time > start:
        at -= 3
        if delays[at] != time:
            continue
        earlier, cause = delays[at + 1], int(delays[at + 2])
        if cause == Cause.OTHER_CORE:
            (earlier, delays, at), cause = sets[time]
        cycles[cause] += time - max(earlier, start)
        time = earlier
    return np.array(cycles)


def stretches(delays: Delays, cause: int) -> list[tuple[float, float]]:
    """The start and the end of each unbroken run of delays with one cause."""
    ends, starts, causes = np.array(delays).reshape(-1, 3).T
    own = (causes == cause) & (ends > starts)
    ends, starts = ends[own], starts[own]
    opens = starts != np.roll(ends, 1)
    return list(zip(starts[opens].tolist(), ends[np.roll(opens, -1)].tolist(), strict=True))
