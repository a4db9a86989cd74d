"""Calls a kernel's host build once for each core, and decodes what it records as a trace."""

import ctypes
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.a2.target.chips import Chip
from im2cube.a2.target.entries import SHARES, why_not_blocks
from im2cube.common.arrays import Array
from im2cube.common.files import bundled
from im2cube.errors import InputError
from im2cube.sim.instructions import (
    compare,
    copies,
    cube,
    elementwise,
    fixpipe,
    loads,
    reductions,
    scalar,
    shuffles,
    sorts,
    sync,
)
from im2cube.sim.instructions.base import Instruction, KernelFault, Memory, Operand
from im2cube.sim.numerics import dtype_of
from im2cube.sim.trace import SCALAR_WORK, Core, Stream, Trace

# The most instructions in one plan, flags included, and the most distinct ones. MobileNetV2 at
# batch 32 needs a sixth of the first.
MAX_RECORDS = 20_000_000
MAX_DISTINCT = 500_000

LOCK = threading.Lock()  # the library has one recording


def library_path() -> Path:
    return bundled("libim2cube_recorder.so")


@cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(str(library_path()))
    native.recorder_begin_launch.argtypes = [ctypes.c_int64] * 4
    native.recorder_begin_core.argtypes = [ctypes.c_int64] * 5
    native.recorder_stream.restype = ctypes.c_int64
    native.recorder_resume.argtypes = [ctypes.c_int64]
    native.recorder_table.restype = native.recorder_window.restype = ctypes.c_void_p
    native.recorder_places.restype = ctypes.c_char_p
    return native


def record_counted(
    built: ctypes.CDLL,
    name: str,
    tiling: bytes,
    kind: str,
    cores: int,
    arena: Array,
    chip: Chip,
    room: int = MAX_RECORDS,
) -> Trace:
    """Record a kernel that `kernels/recorder/count.py` compiled, as it does all that ship."""
    call = partial(built[f"counted_{name}"], ctypes.c_void_p(arena.ctypes.data), tiling)
    return record(call, kind, cores, arena, chip, room, counted=True)


def record(
    call: Callable[[], object],
    kind: str,
    cores: int,
    arena: Array,
    chip: Chip,
    room: int,
    *,
    counted: bool = False,
) -> Trace:
    """Record a launch of at most `room` instructions, with GM addresses counted from `arena`."""
    streams = []
    with LOCK:
        for core in begin_cores(kind, cores, arena, chip, room):
            call()
            streams.append(stream_of(core, *take_records(), counted=counted))
        table = ctypes.string_at(library().recorder_table())
    return Trace(kind, decode(table), streams)


def begin_cores(kind: str, blocks: int, arena: Array, chip: Chip, room: int) -> Iterator[Core]:
    """Begins a launch, and makes each of its cores in turn the one that is recorded."""
    cubes, vectors = SHARES[kind]
    if why := why_not_blocks(kind, blocks, chip):
        raise KernelFault(why)
    native = library()
    native.recorder_begin_launch(arena.ctypes.data, len(arena), room + 1, MAX_DISTINCT)
    for is_cube, share in ((True, cubes), (False, vectors)):
        pitch = 2 if cubes and not is_cube else 1  # a group has two Vector cores, used or not
        for block, sub_block in product(range(blocks), range(share)):
            native.recorder_begin_core(is_cube, block, blocks, sub_block, share)
            yield Core(is_cube, block * pitch + sub_block)


def take_records() -> tuple[bytes, bytes, bytes]:
    """The current core's new records, as the bytes of a Stream's three arrays."""
    ids, gm, work = (ctypes.c_void_p() for _ in range(3))
    length = library().recorder_stream(*map(ctypes.byref, (ids, gm, work)))
    if length < 0:
        raise InputError(
            f"the simulator takes at most {MAX_RECORDS:,} instructions a plan, "
            f"{MAX_DISTINCT:,} of them distinct, and this needs more; use a smaller batch or input"
        )
    return (
        ctypes.string_at(ids, 4 * length),
        ctypes.string_at(gm, 8 * length),
        ctypes.string_at(work, SCALAR_WORK.itemsize * length),
    )


def stream_of(core: Core, ids: bytes, gm: bytes, work: bytes, *, counted: bool) -> Stream:
    scalar_work = np.frombuffer(work, SCALAR_WORK) if counted else None
    return Stream(core, np.frombuffer(ids, np.int32), np.frombuffer(gm, np.int64), scalar_work)


_MOVES = copies, fixpipe, loads, shuffles
_ARITHMETIC = compare, cube, elementwise, reductions, sorts
_CLASSES: dict[str, type[Instruction]] = {
    name: item
    for module in (*_MOVES, *_ARITHMETIC, scalar, sync)
    for item in vars(module).values()
    if isinstance(item, type) and issubclass(item, Instruction)
    for name in item.calls
}


def decode(table: bytes) -> list[Instruction]:
    """The instructions in the recorder's table, which has a line of JSON for each."""
    return [_instruction(*json.loads(line.decode(errors="replace"))) for line in table.splitlines()]


@cache
def _signature(name: str) -> tuple[type[Instruction], list[Any]]:
    kind = _CLASSES.get(name, sync.Misuse)
    return kind, [field.type for field in fields(kind)[2:]]


def _operand(numbers: Iterator[Any]) -> Operand:
    memory, dtype, address, limit, bypass_l2 = (next(numbers) for _ in Operand._fields)
    return Operand(Memory(memory), dtype_of(dtype), address, limit, bool(bypass_l2))


def _instruction(name: str, file: str, line: int, operand_count: int, *rest: int) -> Instruction:
    """Builds an instruction, field by field, from its record. A tuple takes all that remain."""
    (kind, types), values = _signature(name), iter(rest)
    operands = iter([_operand(values) for _ in range(operand_count)])
    arguments: list[Any] = []
    for wanted in types:
        if wanted is int:
            arguments.append(next(values))
        elif wanted is Operand:
            arguments.append(next(operands))
        elif isinstance(wanted, type) and issubclass(wanted, int):
            arguments.append(wanted(next(values)))
        elif wanted == tuple[Operand, ...]:
            arguments.append(tuple(operands))
        else:
            arguments.append(tuple(values))
    return kind(name, f"{file}:{line}", *arguments)
