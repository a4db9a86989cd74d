"""Runs checked traces one instruction at a time, and finds where a poisoned result came from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from im2cube.a2.program import Region
from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array
from im2cube.sim import races
from im2cube.sim.instructions.base import (
    CAPACITY,
    Access,
    BadData,
    Instruction,
    KernelFault,
    Memory,
    Mode,
    UndefinedOperand,
)
from im2cube.sim.numerics import POISON, poison
from im2cube.sim.rules import refuse_unsimulated
from im2cube.sim.schedule import schedule
from im2cube.sim.trace import Trace

Action: TypeAlias = Callable[[int, int], None]  # takes a core's index and a GM address


class Machine:
    """Global memory, and the memories of every core."""

    def __init__(self, chip: Chip, arena: Array) -> None:
        self.memories = {Memory.GM: arena}
        self.was_given_poison = False  # an input holds a NaN with the very bits of poison
        for memory, capacity in CAPACITY.items():
            cores = chip.vector_cores if memory.on_vector_core else chip.cube_cores
            self.memories[memory] = np.zeros((cores, capacity), np.uint8)

    def _view(self, access: Access) -> Array:
        """The access as an array, with an extra first axis that selects the core or GM address."""
        memory = self.memories[access.memory]
        if access.memory is Memory.GM:
            # `rules.check` has made sure that every address in use lies inside the arena.
            count, stride, offset = len(memory) - (access.end - access.address) + 1, 1, 0
        else:
            count, stride, offset = len(memory), memory.strides[0], access.address
        shape, strides = (count, *access.shape), (stride, *access.strides)
        return np.ndarray(shape, access.dtype, memory, offset, strides)

    def bind(self, instruction: Instruction) -> Action:
        return self._bind(instruction, instruction.accesses, instruction.execute)

    def bind_marking(self, instruction: Instruction) -> Action:
        """An action that only sets every bit of what the instruction writes."""

        def mark(*views: Array) -> None:
            for view in views:
                poison(view)

        writes = [access for access in instruction.accesses if access.mode is not Mode.READ]
        return self._bind(instruction, writes, mark)

    def _bind(
        self, instruction: Instruction, accesses: Sequence[Access], execute: Callable[..., None]
    ) -> Action:
        views = [
            (self._view(access), access.address if access.memory is Memory.GM else None)
            for access in accesses
        ]

        def action(core: int, gm: int) -> None:
            try:
                execute(*[view[core if offset is None else gm + offset] for view, offset in views])
            except BadData as error:
                if isinstance(error, UndefinedOperand) and self.was_given_poison:
                    return
                (breach,) = error.args
                refuse_unsimulated(instruction, breach)
                raise KernelFault(f"{instruction}: {breach}") from None

        return action


class TraceRunner:
    """A trace made ready to run many times on one machine."""

    def __init__(self, trace: Trace, machine: Machine) -> None:
        self._actions = [machine.bind(item) for item in trace.instructions]
        moves_data = np.array([bool(item.accesses) for item in trace.instructions], bool)
        self._segments = []
        for index, start, stop, _ in schedule(trace):
            stream = trace.streams[index]
            if len(chosen := start + np.flatnonzero(moves_data[stream.ids[start:stop]])):
                self._segments.append((stream.core.index, stream.ids[chosen], stream.gm[chosen]))
        self._used = _used_parts(trace, machine)

    def run(self) -> None:
        for part in self._used:
            part.fill(POISON)
        actions = self._actions
        with np.errstate(all="ignore"):
            for core, ids, addresses in self._segments:
                for index, gm in zip(ids.tolist(), addresses.tolist(), strict=True):
                    actions[index](core, gm)


def _used_parts(trace: Trace, machine: Machine) -> list[Array]:
    """The parts of the cores' memories that the launch uses, to poison before each run."""
    ends = dict.fromkeys(Memory, 0)
    for instruction in trace.instructions:
        for access in instruction.accesses:
            ends[access.memory] = max(ends[access.memory], access.end)
    cubes = sum(stream.core.cube for stream in trace.streams)
    vectors = max((each.core.index + 1 for each in trace.streams if not each.core.cube), default=0)
    return [
        machine.memories[memory][: vectors if memory.on_vector_core else cubes, : ends[memory]]
        for memory in CAPACITY
    ]


_MOST_NAMED = 4


def poisoned(
    result: str, traces: Sequence[Trace], size: int, given: Iterable[Region]
) -> KernelFault:
    """The fault for a poisoned result, which names the likely readers of undefined memory.

    `given` is the regions that the host wrote, and `size` is the arena's.
    """
    readers = list(_global_readers(traces, size, given))
    readers += [instruction for trace in traces for instruction in races.check(trace)]
    named = list(dict.fromkeys(map(str, readers)))[:_MOST_NAMED]
    cause = "part of it is never stored, or comes from an undefined part of a datablock or fractal"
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
