"""The chip's limits. Each instruction knows its own; those that hold for all of them are here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from im2cube.a2.program import Region
from im2cube.a2.target.sizes import UB_BYTES
from im2cube.common.arrays import Array
from im2cube.errors import DeviceError
from im2cube.sim.instructions.base import (
    CAPACITY,
    Access,
    Breaches,
    Instruction,
    Memory,
    Mode,
    Pipe,
    Unsimulated,
    multiple_of,
)
from im2cube.sim.instructions.copies import Move
from im2cube.sim.instructions.sync import CrossCoreFlag, CrossCoreSetFlag, Flag, InitBuffer
from im2cube.sim.numerics import INT4
from im2cube.sim.trace import Core, Trace

_CUBE_PIPES = {Pipe.M, Pipe.MTE1, Pipe.FIX}
_CUBE_MEMORIES = {Memory.L1, Memory.L0A, Memory.L0B, Memory.L0C, Memory.BT, Memory.FB}


class NotSimulated(DeviceError):
    """A kernel did something that the chip allows and the simulator lacks."""


@dataclass(frozen=True)
class Permissions:
    """The parts of memory that a kernel may touch. Each list is in order of address."""

    readable: Sequence[Region]
    writable: Sequence[Region]
    ub_bytes: int = UB_BYTES  # that its buffers may take


def check(trace: Trace, permissions: Permissions) -> None:
    """Raise a KernelFault for the first hardware limit that the trace breaks."""
    for index, instruction in enumerate(trace.instructions):
        if breach := next(_breaches(instruction), None):
            refuse_unsimulated(instruction, breach)
            _refuse(trace, np.arange(len(trace.instructions)) == index, breach)
    _check_buffers(trace, permissions.ub_bytes)
    _check_cores(trace)
    _check_global_memory(trace, permissions)


def allows(instruction: Instruction, core: Core) -> bool:
    """Whether a core can execute an instruction, wherever in global memory that is."""
    return not next(_breaches(instruction), None) and not _needs(instruction)[core.cube]


def refuse_unsimulated(instruction: Instruction, breach: str) -> None:
    if isinstance(breach, Unsimulated):
        raise NotSimulated(f"{instruction}: {breach} is legal, but is not simulated")


def _refuse(trace: Trace, guilty: Array, text: str, cube: bool | None = None) -> None:
    """Raise a fault at the first use of a `guilty` instruction. `cube` limits the core kind."""
    for stream in trace.streams:
        if cube in (None, stream.core.cube) and (found := guilty[stream.ids]).any():
            raise trace.fault(stream, int(found.argmax()), text)


def _breaches(instruction: Instruction) -> Breaches:
    if any(operand.dtype == INT4 for operand in instruction.operands):
        yield Unsimulated("int4")
    yield from instruction.rules()
    for operand in instruction.operands:
        step = instruction.alignment(operand)
        yield from multiple_of(f"the {operand.memory.name} address", operand.address, step)
    for access in instruction.accesses:
        if access.memory is not Memory.GM:
            yield from _bounds(access)
        if isinstance(instruction, Move) and access.mode is not Mode.READ and _overlaps(access):
            yield "its bursts overwrite each other"


def _bounds(access: Access) -> Breaches:
    name, capacity, end = access.memory.name, CAPACITY[access.memory], access.end
    if access.address < 0 or end > capacity:
        yield f"it touches bytes {access.address} to {end} of {name}, which holds {capacity}"
    elif end > access.limit:
        yield f"it runs {end - access.limit} bytes past the end of its buffer in {name}"


def _overlaps(access: Access) -> bool:
    starts, length = access.bursts()
    if len(starts) * length < access.nbytes:
        return True
    return len(starts) > 1 and bool(np.diff(np.sort(starts)).min() < length)


def _needs(instruction: Instruction) -> tuple[bool, bool]:
    """Whether an instruction needs a Cube core, and whether it needs a Vector core."""
    memories = {operand.memory for operand in instruction.operands}
    pipes = {instruction.pipe}
    if isinstance(instruction, Flag):
        pipes = {instruction.source, instruction.target}
    pair_only = isinstance(instruction, CrossCoreSetFlag) and instruction.mode == 1
    return (
        bool(pipes & _CUBE_PIPES or memories & _CUBE_MEMORIES),
        Pipe.V in pipes or Memory.UB in memories or pair_only,
    )


def _check_buffers(trace: Trace, room: int) -> None:
    for index in np.flatnonzero(trace.is_a(InitBuffer)).tolist():
        buffer = cast(InitBuffer, trace.instructions[index]).buffer
        if buffer.memory is Memory.UB and buffer.limit > room:
            text = f"UB holds {room} bytes beside CANN's own; its buffers take {buffer.limit}"
            _refuse(trace, np.arange(len(trace.instructions)) == index, text)


def _check_cores(trace: Trace) -> None:
    needs = np.array([_needs(item) for item in trace.instructions], bool).reshape(-1, 2)
    _refuse(trace, needs[:, 0], "only a Cube core can do this", cube=False)
    _refuse(trace, needs[:, 1], "only a Vector core can do this", cube=True)
    scalar_flags = [
        isinstance(item, Flag) and Pipe.S in (item.source, item.target)
        for item in trace.instructions
    ]
    _refuse(trace, np.array(scalar_flags, bool), "a Cube core has no flags with PIPE_S", cube=True)
    if not trace.kind.startswith("mix"):
        _refuse(trace, trace.is_a(CrossCoreFlag), "cores can wait for each other only in __mix__")


def _check_global_memory(trace: Trace, permissions: Permissions) -> None:
    table = np.array([global_extent(item) for item in trace.instructions], int).reshape(-1, 4)
    for stream in trace.streams:
        positions = np.flatnonzero(table[stream.ids, 3])
        first, last, writes, step = table[stream.ids[positions]].T
        base = stream.gm[positions]
        start, end = base + first, base + last
        allowed = np.where(
            writes,
            _inside(start, end, permissions.writable),
            _inside(start, end, permissions.readable),
        )
        for bad in np.flatnonzero(~allowed | (base % step != 0))[:1]:
            verb = "write" if writes[bad] else "read"
            text = f"it may not {verb} bytes {start[bad]} to {end[bad]} of global memory"
            if allowed[bad]:
                text = f"the GM address must be a multiple of {step[bad]}; got {base[bad]}"
            raise trace.fault(stream, positions[bad], text)


def global_extent(instruction: Instruction) -> tuple[int, int, bool, int]:
    """An instruction's start and end in GM, whether it writes, and its alignment; or all 0."""
    accesses = [access for access in instruction.accesses if access.memory is Memory.GM]
    if not accesses:
        return 0, 0, False, 0
    operand = next(operand for operand in instruction.operands if operand.memory is Memory.GM)
    start, end = min(each.address for each in accesses), max(each.end for each in accesses)
    return start, end, accesses[0].mode is not Mode.READ, instruction.alignment(operand)


def _inside(start: Array, end: Array, regions: Sequence[Region]) -> Array:
    offsets = [region.offset for region in regions]
    ends = np.array([-np.inf, *(region.offset + region.size for region in regions)])
    return np.asarray(end <= ends[np.searchsorted(offsets, start, side="right")])
