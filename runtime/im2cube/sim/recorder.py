"""Calls a kernel's host build once for each core, and collects the trace."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array, DType
from im2cube.common.files import bundled
from im2cube.errors import InputError
from im2cube.sim.decoding import decode
from im2cube.sim.trace import SCALAR_WORK, Core, KernelFault, Stream, Trace

# Of one plan, flags included. MobileNetV2 at batch 32 needs a sixth of the first.
MAX_RECORDS = 20_000_000
MAX_DISTINCT = 500_000

SHARES = {"cube": (1, 0), "vector": (0, 1), "mix": (1, 2)}  # Cube and Vector cores of a block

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
    blocks: int,
    arena: Array,
    chip: Chip,
    room: int = MAX_RECORDS,
) -> Trace:
    """Record a kernel that `kernels/recorder/count.py` compiled, as it does all that ship."""
    call = partial(built[f"counted_{name}"], ctypes.c_void_p(arena.ctypes.data), tiling)
    return record(call, kind, blocks, arena, chip, room, counted=True)


def record(
    call: Callable[[], object],
    kind: str,
    blocks: int,
    arena: Array,
    chip: Chip,
    room: int,
    *,
    counted: bool = False,
) -> Trace:
    """Record a launch of at most `room` instructions, with GM addresses counted from `arena`."""
    cubes, vectors = SHARES[kind]
    most = chip.cube_cores if cubes else chip.vector_cores
    if not 1 <= blocks <= most:
        raise KernelFault(f"a {kind} kernel takes 1 to {most} blocks on {chip.name}; got {blocks}")
    native, streams = library(), []
    with _lock:
        native.recorder_begin_launch(arena.ctypes.data, len(arena), room + 1, MAX_DISTINCT)
        for cube, share in ((True, cubes), (False, vectors)):
            for index in range(blocks * share):
                native.recorder_begin_core(cube, index // share, blocks, index % share, share)
                call()
                streams.append(_take_stream(native, Core(cube, index), counted))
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
