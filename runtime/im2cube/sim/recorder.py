"""Calls a kernel's host build once for each core, and decodes what it records as a trace."""

import ctypes
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import BFLOAT16, Array, DType
from im2cube.common.files import bundled
from im2cube.errors import InputError
from im2cube.sim.instructions import (
    copies,
    cube,
    elementwise,
    fixpipe,
    loads,
    reductions,
    shuffles,
    sync,
)
from im2cube.sim.instructions.base import Instruction, KernelFault, Memory, Operand
from im2cube.sim.trace import SCALAR_WORK, Core, Stream, Trace

# The most instructions in one plan, flags included, and the most distinct ones. MobileNetV2 at
# batch 32 needs a sixth of the first.
MAX_RECORDS = 20_000_000
MAX_DISTINCT = 500_000

# The Cube and Vector cores that each kind of kernel gets for each that a launch asks for.
SHARES = {"cube": (1, 0), "vector": (0, 1), "mix": (1, 2)}

_lock = threading.Lock()  # the library has one recording


def library_path() -> Path:
    return bundled("libim2cube_recorder.so")


@cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(str(library_path()))
    native.recorder_begin_launch.argtypes = [ctypes.c_int64] * 4
    native.recorder_begin_core.argtypes = [ctypes.c_int64] * 5
    native.recorder_stream.restype = ctypes.c_int64
    native.recorder_table.restype = native.recorder_places.restype = ctypes.c_char_p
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
    cubes, vectors = SHARES[kind]
    most = chip.cube_cores if cubes else chip.vector_cores
    if not 1 <= cores <= most:
        raise KernelFault(f"a {kind} kernel takes 1 to {most} blocks on {chip.name}; got {cores}")
    native, streams = library(), []
    with _lock:
        native.recorder_begin_launch(arena.ctypes.data, len(arena), room + 1, MAX_DISTINCT)
        for is_cube, share in ((True, cubes), (False, vectors)):
            for index in range(cores * share):
                native.recorder_begin_core(is_cube, index // share, cores, index % share, share)
                call()
                streams.append(_take_stream(native, Core(is_cube, index), counted))
        table = native.recorder_table().decode(errors="replace")
    return Trace(kind, decode(table), streams)


def _take_stream(native: ctypes.CDLL, core: Core, counted: bool) -> Stream:
    ids, gm, scalar = (ctypes.c_void_p() for _ in range(3))
    length = native.recorder_stream(*map(ctypes.byref, (ids, gm, scalar)))
    if length < 0:
        raise InputError(
            f"the simulator takes at most {MAX_RECORDS:,} instructions a plan, "
            f"{MAX_DISTINCT:,} of them distinct, and this needs more; use a smaller batch or input"
        )

    def copied(address: ctypes.c_void_p, dtype: DType) -> Array:
        return np.frombuffer(ctypes.string_at(address, dtype.itemsize * length), dtype)

    work = copied(scalar, SCALAR_WORK) if counted else None
    return Stream(core, copied(ids, np.dtype(np.int32)), copied(gm, np.dtype(np.int64)), work)


_CLASSES: dict[str, type[Instruction]] = {
    name: item
    for module in (copies, cube, elementwise, fixpipe, loads, reductions, shuffles, sync)
    for item in vars(module).values()
    if isinstance(item, type) and issubclass(item, Instruction)
    for name in item.calls
}


def decode(table: str) -> list[Instruction]:
    """The instructions in the recorder's table, which has a line of JSON for each."""
    return [_instruction(*json.loads(line)) for line in table.splitlines()]


@cache
def _dtype(code: int) -> DType | None:
    kind, size = divmod(code, 256)
    return None if not code else BFLOAT16 if chr(kind) == "b" else np.dtype(f"{chr(kind)}{size}")


@cache
def _signature(name: str) -> tuple[type[Instruction], list[Any]]:
    kind = _CLASSES.get(name, sync.Misuse)
    return kind, [field.type for field in fields(kind)[2:]]


def _operand(numbers: Iterator[Any]) -> Operand:
    memory, dtype, address, limit, bypass_l2 = (next(numbers) for _ in Operand._fields)
    return Operand(Memory(memory), np.dtype(_dtype(dtype)), address, limit, bool(bypass_l2))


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
        elif wanted == tuple[int, ...]:
            arguments.append(tuple(values))
        else:
            arguments.append(_dtype(next(values)))
    return kind(name, f"{file}:{line}", *arguments)
