"""Finds data races: two accesses to the same bytes, one a write, that no flag or barrier orders.

Order is tracked with vector clocks. A clock holds a position in the stream for each pipe of a
core: all of that pipe's instructions before that position are known to have finished.
"""

from im2cube.sim.instructions.base import Instruction
from im2cube.sim.instructions.sync import CrossCoreFlag
from im2cube.sim.races.cross_core import KnownProgress
from im2cube.sim.races.global_memory import check_global_memory
from im2cube.sim.races.on_chip import CoreChecker, Effects
from im2cube.sim.schedule import schedule
from im2cube.sim.trace import Trace


def check(trace: Trace) -> list[Instruction]:
    """Raise a KernelFault for a race, a deadlock, a flag left raised or an undefined read.

    Returns the instructions whose reads are only partly undefined, which is allowed.
    """
    segments, effects = schedule(trace), Effects(trace)
    known = KnownProgress(trace, segments)
    if trace.is_a(CrossCoreFlag).any():
        checkers = [CoreChecker(trace, stream, effects) for stream in trace.streams]
        known.walk(checkers)
    else:
        checkers = _check_apart(trace, effects)
    for checker in checkers:
        checker.finish()
    check_global_memory(trace, segments, known, [checker.global_clocks for checker in checkers])
    filler = dict.fromkeys(index for checker in checkers for index in checker.filler)
    return [trace.instructions[index] for index in filler]


def _check_apart(trace: Trace, effects: Effects) -> list[CoreChecker]:
    """Checks cores that never wait for others. Those that differ only in GM addresses share one."""
    checkers: dict[bytes, CoreChecker] = {}
    for stream in trace.streams:
        if (key := stream.ids.tobytes()) not in checkers:
            checkers[key] = CoreChecker(trace, stream, effects)
            checkers[key].run(0, len(stream.ids))
    return [checkers[stream.ids.tobytes()] for stream in trace.streams]
