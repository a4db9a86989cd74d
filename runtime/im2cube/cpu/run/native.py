"""The native library: its instruction sets and its threads."""

import ctypes
import functools
import os
import sys
import weakref
from dataclasses import dataclass

from im2cube.common.files import bundled
from im2cube.cpu.run.quota import cores_in_quota
from im2cube.errors import DeviceError


@dataclass(frozen=True)
class InstructionSet:
    name: str
    title: str
    lanes: int  # floats in a vector
    dot_is_signed: bool = False  # its dot product of bytes takes int8 activations, not uint8


# Fastest first.
INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (
        InstructionSet("avx512", "AVX-512", 16),
        InstructionSet("avx2", "AVX2", 8),
        InstructionSet("neon", "NEON", 4, dot_is_signed=True),
        InstructionSet("portable", "portable C++", 4),
    )
}


@dataclass(frozen=True)
class Features:
    """What this machine offers the `cpu` device."""

    instruction_sets: tuple[str, ...]  # fastest first
    precisions: tuple[str, ...]
    cores: int  # those that this process may run on, and has the time for


@functools.cache
def library() -> ctypes.CDLL:
    """The functions of kernels/cpu/api.h. ctypes releases the GIL around each call."""
    native = ctypes.CDLL(str(bundled("libim2cube_cpu.so")))
    pointer, index = ctypes.c_void_p, ctypes.c_int64
    native.im2cube_kernels.argtypes = [ctypes.c_char_p]
    native.im2cube_kernels.restype = pointer
    native.im2cube_start_pool.argtypes = [index]
    native.im2cube_start_pool.restype = pointer
    native.im2cube_stop_pool.argtypes = [pointer]
    native.im2cube_run.argtypes = [pointer, pointer, pointer, index, index, pointer, pointer]
    return native


def kernels(instruction_set: str) -> int:
    """The entry point of an instruction set's kernels, or 0 if they cannot run here."""
    return library().im2cube_kernels(instruction_set.encode()) or 0


def has_dot(instruction_set: str) -> bool:
    """Whether its kernels can use a dot product of bytes here: VNNI, or Arm's."""
    return bool(kernels(f"{instruction_set}_dot"))


def features() -> Features:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return Features(
        instruction_sets=tuple(filter(kernels, INSTRUCTION_SETS)),
        precisions=("fp32", "bf16") if kernels("avx512_bf16") else ("fp32",),
        # Idle threads spin, so a thread for a fraction of a core would stall them all.
        cores=max(int(min(cores, cores_in_quota())), 1),
    )


class Workers:
    """Native threads. They stop once nothing refers to them, so never in the middle of a run."""

    def __init__(self, threads: int) -> None:
        self.process = os.getpid()
        self.handle: int = library().im2cube_start_pool(threads)
        if not self.handle:
            raise DeviceError(f"cannot start {threads} threads; ask for fewer")
        weakref.finalize(self, _stop, self.handle, self.process).atexit = False


def _stop(handle: int, process: int) -> None:
    if os.getpid() == process:  # a forked child has no threads to join
        library().im2cube_stop_pool(handle)


class ThreadPool:
    """Starts its workers when they are first needed, and again in a forked child."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._workers: Workers | None = None

    def workers(self) -> Workers:
        workers = self._workers
        if workers is None or workers.process != os.getpid():
            workers = self._workers = Workers(self.threads)
        return workers

    def close(self) -> None:
        self._workers = None
