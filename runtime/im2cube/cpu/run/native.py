"""The native library: what this machine offers it, and its threads."""

import ctypes
import functools
import math
import os
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from im2cube.common.files import bundled
from im2cube.cpu.target import INSTRUCTION_SETS
from im2cube.errors import DeviceError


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
    """Whether an instruction set's kernels can use a dot product of bytes: VNNI, or Arm's."""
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
    """A pool that starts its workers when they are first needed, and again in a forked child."""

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


def cores_in_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that a container allows, which the affinity mask does not show.

    It is the tightest limit of this process's cgroups and their ancestors, or infinity.
    """
    return min(map(_limit, _cgroups(root)), default=math.inf)


def _cgroups(root: Path) -> Iterator[Path]:
    """The folders of this process's cgroups and of their ancestors.

    A container may see its own group at the top of the mount, so each ancestor is tried.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mount, group = root / "sys/fs/cgroup" / ("cpu" if controllers else ""), Path(path[1:])
            yield from (mount / each for each in (group, *group.parents))


def _limit(group: Path) -> float:
    """A cgroup's limit in cores, or infinity.

    Version 2 has one file, and version 1 has two. No limit is "max" or -1.
    """
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    words = [word for name in names for word in _read(group / name).split()]
    if len(words) == 2 and all(map(str.isdigit, words)):
        return int(words[0]) / int(words[1])
    return math.inf


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
