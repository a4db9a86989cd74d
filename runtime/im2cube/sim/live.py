"""Runs a user's kernel, whose scalar code may read memory and so depend on its instructions.

Each core is a coroutine that stops before every scalar access. Its instructions up to there are
executed, with other cores' in between wherever it waits for them, and then it goes on. That is one
of the orders that a card allows. The race check afterwards shows that all others give the same.
"""

import ctypes
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NoReturn

import numpy as np

from im2cube.a2.program import Region
from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array
from im2cube.errors import InputError
from im2cube.sim import numerics, recorder, rules
from im2cube.sim.data_cache import DataCaches
from im2cube.sim.execution import Action, Machine
from im2cube.sim.instructions.base import CAPACITY, BadData, Instruction, KernelFault, Memory
from im2cube.sim.instructions.scalar import CacheFlush, ScalarAccess
from im2cube.sim.instructions.sync import CrossCoreSetFlag, CrossCoreWaitFlag, SetRegister
from im2cube.sim.polling import SPINS, Polling
from im2cube.sim.schedule import participants, schedule
from im2cube.sim.trace import Core, Trace

MAX_SCALAR_ACCESSES = 1_000_000
_PATIENCE = 200  # rounds in which every core only waits or polls, before that is a deadlock
_REGISTERS_AT = 1 << 19  # in the window, as `recorder_scalar` has it


@dataclass(eq=False)
class _Fiber:
    """A core, and its records so far."""

    number: int
    core: Core
    ids: "array[int]" = field(default_factory=lambda: array("i"))
    gm: "array[int]" = field(default_factory=lambda: array("q"))
    scalar: bytearray = field(default_factory=bytearray)
    ended: bool = False


@cache
def _window() -> Array:
    """The memory where a kernel's pointers find the running core's UB, and then its registers."""
    address = recorder.library().recorder_window()
    size = _REGISTERS_AT + CAPACITY[Memory.SPR]
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class LiveLaunch:
    """One launch of a compiled entry. Hold `recorder.LOCK` from its making to its end.

    `undefined` is the parts of the arena that hold nothing until the kernel writes them.
    """

    def __init__(
        self,
        call: tuple[int, "ctypes.Array[ctypes.c_void_p]"],
        kind: str,
        blocks: int,
        arena: Array,
        chip: Chip,
        permissions: rules.Permissions,
        undefined: Sequence[Region] = (),
        *,
        counted: bool = False,
    ) -> None:
        self._kind, self._arena, self._chip, self._counted = kind, arena, chip, counted
        self._permissions, self._undefined = permissions, undefined
        self._native, self._call = recorder.library(), call
        self._instructions: list[Instruction] = []
        self._decoded = 0  # bytes of the recorder's table
        self._fibers: list[_Fiber] = []
        self._native.recorder_begin_fibers(ctypes.c_void_p(call[0]), call[1])
        for core in recorder.begin_cores(kind, blocks, arena, chip, recorder.MAX_RECORDS):
            self._native.recorder_add_fiber()
            self._fibers.append(_Fiber(len(self._fibers), core))
        for fiber in self._fibers:
            self._resume(fiber)
        self._caches = DataCaches(arena)
        self._prepared: dict[tuple[int, bool], tuple[Action, Action, tuple[int, ...]]] = {}
        self._sets: Counter[tuple[int, int, int]] = Counter()  # by mode, flag and sender
        self._raised: Counter[tuple[int, int]] = Counter()  # by flag and receiver
        self._polling = Polling(arena, len(self._fibers))
        self._accesses = 0

    @property
    def reads_data(self) -> bool:
        """Whether scalar code touches memory. If not, the trace is whole with nothing executed."""
        return any(isinstance(each, ScalarAccess) for each in self._instructions)

    def trace(self) -> Trace:
        """The records so far."""
        streams = [
            recorder.stream_of(
                each.core, *map(bytes, (each.ids, each.gm, each.scalar)), counted=self._counted
            )
            for each in self._fibers
        ]
        return Trace(self._kind, self._instructions, streams)

    def run(self) -> Trace:
        """Executes the launch. Returns its trace, checked by the rules but not yet for races."""
        running, idle = {fiber: self._run_core(fiber) for fiber in self._fibers}, 0
        with np.errstate(all="ignore"):
            while running:
                moved = {fiber: next(steps, None) for fiber, steps in running.items()}
                running = {fiber: running[fiber] for fiber in moved if moved[fiber] is not None}
                idle = idle + 1 if all(each is False for each in moved.values()) else 0
                if idle > _PATIENCE:
                    self._refuse(list(running))
        rules.check(trace := self.trace(), self._permissions)
        written, readers = self._written.memories[Memory.GM], self._polling.readers
        added = [
            [*self._caches.transfers(fiber.core, written, reader.loops), *reader.flags]
            for fiber, reader in zip(self._fibers, readers, strict=True)
        ]
        return trace.with_inserted(added, [reader.loops for reader in readers])

    @cached_property
    def _machine(self) -> Machine:
        machine = Machine(self._chip, self._arena)
        cubes = sum(fiber.core.cube for fiber in self._fibers)
        for memory in CAPACITY:
            if memory.on_vector_core:
                start = _REGISTERS_AT if memory is Memory.SPR else 0
                machine.memories[memory] = _window()[None, start : start + CAPACITY[memory]]
            else:
                machine.memories[memory][:cubes] = numerics.POISON
        return machine

    @cached_property
    def _written(self) -> Machine:
        """The same memories, with all bits set in the bytes that the launch has written."""
        return Machine(self._chip, np.zeros(len(self._arena), np.uint8))

    def _resume(self, fiber: _Fiber) -> None:
        fiber.ended = bool(self._native.recorder_resume(fiber.number))
        ids, gm, scalar = recorder.take_records()
        fiber.ids.frombytes(ids)
        fiber.gm.frombytes(gm)
        fiber.scalar += scalar
        lines = ctypes.string_at(self._native.recorder_table() + self._decoded)
        self._decoded += len(lines)
        self._instructions += recorder.decode(lines)

    def _run_core(self, fiber: _Fiber) -> Iterator[bool]:
        """Executes a core. To let others run, yields whether it has moved since the last time."""
        for memory in self._shared:
            memory.fill(numerics.POISON)
        position, moved, polls = 0, True, False
        while position < len(fiber.ids) or not fiber.ended:
            if position == len(fiber.ids):
                self._resume(fiber)
                self._polling.restore()
                continue
            instruction, gm = self._instructions[fiber.ids[position]], fiber.gm[position]
            if isinstance(instruction, ScalarAccess) and not instruction.writes:
                if instruction.place.memory is Memory.GM:
                    count = self._polling.read(fiber.number, position, gm)
                    # A loop on a cached line may be honest work, so it only makes room for others.
                    is_cached = instruction.cached and self._caches.holds(fiber.core, gm)
                    moved, polls = moved or count == 1, polls or (count > 1 and not is_cached)
                    if count % SPINS == 0 or (count > SPINS and not is_cached):
                        yield from self._pause(moved or not polls)
                        moved = False
            elif not isinstance(instruction, SetRegister):
                self._polling.readers[fiber.number].spins.clear()
                moved, polls = True, False
            try:
                self._execute(fiber, position, instruction)
            except BadData as error:
                raise KernelFault(f"{instruction} on {fiber.core}: {error}") from None
            position += 1
            if isinstance(instruction, CrossCoreWaitFlag):
                while not self._raised[instruction.flag, fiber.number]:
                    yield from self._pause(moved)
                    moved = False
                self._raised[instruction.flag, fiber.number] -= 1
                self._polling.waited(fiber.number)
                moved = True
        self._flush(fiber, position, None)

    @cached_property
    def _shared(self) -> list[Array]:
        """The memories that hold whichever Vector core is running."""
        return [each[0] for kind, each in self._machine.memories.items() if kind.on_vector_core]

    def _pause(self, moved: bool) -> Iterator[bool]:
        saved = [memory.copy() for memory in self._shared]
        yield moved
        for memory, content in zip(self._shared, saved, strict=True):
            memory[...] = content

    def _flush(self, fiber: _Fiber, position: int, address: int | None) -> None:
        for start, old in self._caches.flush(fiber.core, position, address).items():
            self._polling.wrote(fiber.number, position, start, old)

    def _execute(self, fiber: _Fiber, position: int, instruction: Instruction) -> None:
        core, gm = fiber.core, fiber.gm[position]
        if (key := (fiber.ids[position], core.cube)) not in self._prepared:
            if not rules.allows(instruction, core):
                self._refuse()
            actions = self._machine.bind(instruction), self._written.bind_marking(instruction)
            self._prepared[key] = (*actions, rules.global_extent(instruction))
        action, mark, (first, last, writes, in_gm) = self._prepared[key]
        if in_gm:
            regions = self._permissions.writable if writes else self._permissions.readable
            if not _holds(regions, gm + first, gm + last):
                self._refuse()
            if not (isinstance(instruction, ScalarAccess) and instruction.cached):
                for access in instruction.accesses:
                    if access.memory is Memory.GM:
                        self._caches.bypass(access, gm)
        if isinstance(instruction, ScalarAccess):
            self._scalar(fiber, position, instruction)
        elif isinstance(instruction, CacheFlush):
            self._flush(fiber, position, None if instruction.entire else gm)
        elif isinstance(instruction, CrossCoreSetFlag):
            self._set(fiber, instruction)
        elif instruction.accesses:
            action(core.index if core.cube else 0, gm)
        mark(core.index, gm)

    def _scalar(self, fiber: _Fiber, position: int, access: ScalarAccess) -> None:
        self._accesses += 1
        if self._accesses > MAX_SCALAR_ACCESSES:
            raise InputError(
                f"the simulator takes at most {MAX_SCALAR_ACCESSES:,} scalar reads and writes a"
                f" launch, and {access} is one more; use a smaller input"
            )
        place, start = access.place, fiber.gm[position] + access.place.address
        values, written = (each.memories[place.memory] for each in (self._machine, self._written))
        if place.memory is not Memory.GM:
            values, written = values[0], written[fiber.core.index]
        else:
            self._in_global_memory(fiber, position, access, start)
        if access.writes:
            return
        where = slice(start, start + access.nbytes)
        is_given = place.memory is Memory.GM and not _holds(self._undefined, start, where.stop)
        if not is_given and (
            not written[where].any() or numerics.holds_poison(values[where].view(place.dtype))
        ):
            raise BadData(f"byte {start} of {place.memory.name} is undefined")

    def _in_global_memory(
        self, fiber: _Fiber, position: int, access: ScalarAccess, at: int
    ) -> None:
        if not access.writes and not (access.cached and self._caches.holds(fiber.core, at)):
            self._polling.fetch(fiber.number, position, at, access)
        if access.cached:
            self._caches.scalar(fiber.core, position, access, at)
        elif access.writes:
            old = self._arena[at : at + access.nbytes].tobytes()
            self._polling.wrote(fiber.number, position + 1, at, old)

    def _set(self, fiber: _Fiber, flag: CrossCoreSetFlag) -> None:
        cores = [each.core for each in self._fibers]
        senders, receivers = participants(cores, fiber.core, flag.mode)
        keys = [(flag.mode, flag.flag, sender) for sender in senders]
        self._sets[flag.mode, flag.flag, fiber.number] += 1
        if all(self._sets[key] for key in keys):
            self._sets.subtract(keys)
            self._raised.update((flag.flag, receiver) for receiver in receivers)

    def _refuse(self, stuck: Sequence[_Fiber] = ()) -> NoReturn:
        """Raises the fault that has stopped the launch, in the words of the usual checks."""
        rules.check(trace := self.trace(), self._permissions)
        for fiber in stuck:
            if self._polling.readers[fiber.number].spins:
                text = "deadlock: it polls global memory, where no core's scalar unit answers"
                raise trace.fault(trace.streams[fiber.number], len(fiber.ids) - 1, text)
        schedule(trace)
        raise AssertionError("the launch stopped, and no check says why")


def _holds(regions: Sequence[Region], start: int, end: int) -> bool:
    after = bisect_right(regions, start, key=lambda region: region.offset)
    return after > 0 and end <= regions[after - 1].offset + regions[after - 1].size
