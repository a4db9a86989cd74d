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
from im2cube.sim.instructions.sync import CrossCoreSetFlag, CrossCoreWaitFlag
from im2cube.sim.schedule import participants, schedule
from im2cube.sim.trace import Core, Trace

MAX_SCALAR_ACCESSES = 1_000_000
_MAX_POLLS = 2000  # fetches of one address by one core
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
        self._fetches: Counter[tuple[int, int]] = Counter()  # by core and address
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
        running = {fiber: self._run_core(fiber) for fiber in self._fibers}
        with np.errstate(all="ignore"):
            while running:
                moved = {fiber: next(steps, None) for fiber, steps in running.items()}
                running = {fiber: running[fiber] for fiber in moved if moved[fiber] is not None}
                if all(each is False for each in moved.values()):
                    self._refuse()
        rules.check(trace := self.trace(), self._permissions)
        written = self._written.memories[Memory.GM]
        moves = [list(self._caches.transfers(each.core, written)) for each in self._fibers]
        return trace.with_inserted(moves)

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
        """Executes a core. While it must wait, yields whether it has moved since the last time."""
        own = [each[0] for kind, each in self._machine.memories.items() if kind.on_vector_core]
        for memory in own:
            memory.fill(numerics.POISON)
        position = 0
        while position < len(fiber.ids) or not fiber.ended:
            if position == len(fiber.ids):
                self._resume(fiber)
                continue
            instruction = self._instructions[fiber.ids[position]]
            try:
                self._execute(fiber, position, instruction)
            except BadData as error:
                raise KernelFault(f"{instruction} on {fiber.core}: {error}") from None
            position += 1
            if isinstance(instruction, CrossCoreWaitFlag):
                key, saved, moved = (instruction.flag, fiber.number), [m.copy() for m in own], True
                while not self._raised[key]:
                    yield moved
                    moved = False
                self._raised[key] -= 1
                for memory, content in zip(own, saved, strict=True):
                    memory[...] = content
        self._caches.flush(fiber.core, position)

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
            self._caches.flush(core, position, None if instruction.entire else gm)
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
        elif not (access.cached and self._caches.scalar(fiber.core, position, access, start)):
            self._fetches[fiber.number, start] += not access.writes
            if self._fetches[fiber.number, start] > _MAX_POLLS:
                raise rules.NotSimulated(
                    f"{access} on {fiber.core}: waiting for another core by polling global memory"
                    " is legal, but is not simulated"
                )
        if access.writes:
            return
        where = slice(start, start + access.nbytes)
        is_given = place.memory is Memory.GM and not _holds(self._undefined, start, where.stop)
        if not is_given and (
            not written[where].any() or numerics.holds_poison(values[where].view(place.dtype))
        ):
            raise BadData(f"byte {start} of {place.memory.name} is undefined")

    def _set(self, fiber: _Fiber, flag: CrossCoreSetFlag) -> None:
        cores = [each.core for each in self._fibers]
        senders, receivers = participants(cores, fiber.core, flag.mode)
        keys = [(flag.mode, flag.flag, sender) for sender in senders]
        self._sets[flag.mode, flag.flag, fiber.number] += 1
        if all(self._sets[key] for key in keys):
            self._sets.subtract(keys)
            self._raised.update((flag.flag, receiver) for receiver in receivers)

    def _refuse(self) -> NoReturn:
        """Raises the fault that has stopped the launch, in the words of the usual checks."""
        rules.check(trace := self.trace(), self._permissions)
        schedule(trace)
        raise AssertionError("the launch stopped, and no check says why")


def _holds(regions: Sequence[Region], start: int, end: int) -> bool:
    after = bisect_right(regions, start, key=lambda region: region.offset)
    return after > 0 and end <= regions[after - 1].offset + regions[after - 1].size
