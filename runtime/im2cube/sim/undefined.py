"""Finds the instructions that likely read undefined memory into a result."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from im2cube.a2.program import Region
from im2cube.sim import races
from im2cube.sim.instructions.base import Instruction, Memory, Mode
from im2cube.sim.schedule import schedule
from im2cube.sim.trace import KernelFault, Trace

_MOST_NAMED = 4


def poisoned(
    result: str, traces: Sequence[Trace], size: int, given: Iterable[Region]
) -> KernelFault:
    """The fault for a poisoned result. `given` is what the host wrote; `size` is the arena's."""
    readers = list(_global_readers(traces, size, given))
    readers += [instruction for trace in traces for instruction in races.check(trace)]
    named = list(dict.fromkeys(map(str, readers)))[:_MOST_NAMED]
    cause = "part of it is never stored, or comes from an undefined part of a block or fractal"
    if named:
        cause = f"unwritten bytes are read by {', '.join(named)}"
    return KernelFault(f"{result} depends on undefined memory: {cause}")


def _global_readers(
    traces: Sequence[Trace], size: int, given: Iterable[Region]
) -> Iterator[Instruction]:
    written = np.zeros(size, bool)
    for region in given:
        written[region.offset : region.offset + region.size] = True
    for trace in traces:
        for index, start, stop, _ in schedule(trace):
            stream = trace.streams[index]
            for position in range(start, stop):
                instruction = trace.instruction(stream, position)
                for access in (each for each in instruction.accesses if each.memory is Memory.GM):
                    shape, strides = (*access.shape, access.dtype.itemsize), (*access.strides, 1)
                    view = np.ndarray(
                        shape, bool, written, stream.gm[position] + access.address, strides
                    )
                    if access.mode is not Mode.WRITE and not view.all():
                        yield instruction
                    if access.mode is not Mode.READ:
                        view.fill(True)
