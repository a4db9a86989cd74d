"""Gives a program its memory, and calls the native library."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

import numpy as np

from im2cube.common.arena import plan_arena
from im2cube.common.arrays import Array
from im2cube.common.integers import round_up
from im2cube.cpu import abi
from im2cube.cpu.plan.program import CpuBuffer, CpuProgram
from im2cube.cpu.run import native
from im2cube.cpu.target import CACHE_LINE, allocate

_NO_ARENA = allocate(0)


def _padded_size(buffer: CpuBuffer) -> int:
    return round_up(buffer.size, CACHE_LINE)


class RunTimes(NamedTuple):
    """The clock readings of one run, in µs."""

    stamps: Array  # when each stage began, and the last ended
    durations: Array  # of each piece


class ArenaPool:
    """The memory for activations that a device's programs share: an arena for each run under way.

    A program finds in it whatever the last one left.
    """

    def __init__(self) -> None:
        self.idle: list[Array] = []
        self._needs: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._largest = 0

    def serve(self, user: object, size: int) -> None:
        """Notes what a new program needs. Arenas that only bygone ones needed are freed."""
        self._needs[user] = size
        largest = max(self._needs.values())
        if largest < self._largest // 2:
            self.idle.clear()
            self._largest = 0
        self._largest = max(self._largest, largest)

    def take(self, size: int) -> Array:
        """An arena that no other run is using. The caller puts it back among the `idle`."""
        try:
            arena = self.idle.pop()
        except IndexError:
            return allocate(size)
        return arena if len(arena) >= size else allocate(size)


class Workspace:
    """A program's table of buffers, for one run at a time, and that run's arena."""

    def __init__(self, runner: "CpuRunner") -> None:
        program = runner.program
        addresses, strides, self._in_arena = np.zeros((3, len(program.buffers)), np.int64)
        for buffer, number in program.buffers.items():
            if buffer.data is not None:
                addresses[number] = buffer.data.ctypes.data
            elif buffer in runner.offsets:
                addresses[number], self._in_arena[number] = runner.offsets[buffer], 1
                strides[number] = runner.scratch_size if buffer.root.per_thread else 0
        origins = np.array([program.origins(buffer) for buffer in program.buffers], np.int64)
        self.table = abi.table("Buffer", address=addresses, thread_stride=strides, origins=origins)
        self.addresses, self.table_address = self.table["address"], self.table.ctypes.data
        self.arena = _NO_ARENA
        self._base, self._last = 0, ref(_NO_ARENA)

    def move_to(self, arena: Array) -> None:
        self.arena = arena
        if self._last() is not arena:
            self.addresses += (arena.ctypes.data - self._base) * self._in_arena
            self._base, self._last = arena.ctypes.data, ref(arena)


class CpuRunner:
    """Runs a program for any number of callers at once. Each brings the `external` buffers."""

    def __init__(
        self,
        program: CpuProgram,
        external: Sequence[CpuBuffer],
        instruction_set: str,
        pool: native.ThreadPool,
        arenas: ArenaPool | None = None,
    ) -> None:
        self.program = program
        self._external = [program.buffers[buffer] for buffer in external]
        threaded = pool.threads > 1 and any(len(stage.tasks) > 1 for stage in program.stages)
        self._pool = pool if threaded else None
        self._plan_memory(set(external), pool.threads)
        self._arenas = arenas or ArenaPool()
        self._arenas.serve(self, self.workspace_size)
        self._idle: list[Workspace] = []
        self._tables = program.tables()
        addresses = [table.ctypes.data for table in self._tables]
        self._header = np.array([native.kernels(instruction_set), *addresses], np.int64)
        self._header_address = self._header.ctypes.data

    def _plan_memory(self, external: set[CpuBuffer], threads: int) -> None:
        own = {
            buffer: lifetime
            for buffer, lifetime in sorted(self.program.lifetimes.items(), key=lambda x: x[1][0])
            if buffer.data is None and buffer not in external
        }
        # With several threads, only buffers of one size share memory. Each thread then writes
        # where it wrote before, rather than to lines that are in another core's cache.
        groups: defaultdict[int, dict[CpuBuffer, tuple[int, int]]] = defaultdict(dict)
        for buffer in (buffer for buffer in own if not buffer.per_thread):
            groups[buffer.size if self._pool else 0][buffer] = own[buffer]
        self.offsets: dict[CpuBuffer, int] = {}
        shared_size = 0
        for group in groups.values():
            offsets, shared_size = plan_arena(group, _padded_size, shared_size)
            self.offsets |= offsets
        scratch, self.scratch_size = plan_arena(
            {b: own[b] for b in own if b.per_thread}, _padded_size
        )
        self.offsets |= {buffer: shared_size + offset for buffer, offset in scratch.items()}
        self.offsets |= {
            b: self.offsets[b.parent] + b.offset for b in self.program.buffers if b.parent
        }
        self.workspace_size = shared_size + threads * self.scratch_size

    def _take(self, external: Sequence[Array]) -> Workspace:
        """Memory that no other run is using. The caller keeps the arrays alive."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self)
        workspace.move_to(self._arenas.take(self.workspace_size))
        for number, array in zip(self._external, external, strict=True):
            workspace.addresses[number] = array.ctypes.data
        return workspace

    def _give_back(self, workspace: Workspace) -> None:
        self._arenas.idle.append(workspace.arena)
        workspace.arena = _NO_ARENA
        self._idle.append(workspace)

    @contextmanager
    def workspace(self, external: Sequence[Array]) -> Iterator[Workspace]:
        workspace = self._take(external)
        try:
            yield workspace
        finally:
            self._give_back(workspace)

    def run_all(self, external: Sequence[Array], times: RunTimes | None = None) -> None:
        """Runs the whole program.

        An inference leaves Python's own code cold, so this makes as few calls as it can.
        """
        workspace = self._take(external)
        self.run(workspace, 0, len(self.program.stages), times)
        self._give_back(workspace)

    def run(
        self, workspace: Workspace, first: int, last: int, times: RunTimes | None = None
    ) -> None:
        """Runs stages `first` to `last`."""
        workers = self._pool and self._pool.workers()
        clocks = [array.ctypes.data for array in times] if times else [None, None]
        native.library().im2cube_run(
            workers and workers.handle,
            self._header_address,
            workspace.table_address,
            first,
            last,
            *clocks,
        )

    def fill_line_buffers(self, workspace: Workspace, stage: int) -> dict[CpuBuffer, Array]:
        """Runs a stage on one thread with whole tensors for its line buffers, and returns those."""
        used = self.program.stages[stage].buffers
        whole = {root: allocate(root.whole_size) for root in {b.root for b in used} if root.origins}
        if whole:
            table = workspace.table.copy()
            for buffer in (buffer for buffer in used if buffer.root in whole):
                address = whole[buffer.root].ctypes.data + buffer.offset
                table[self.program.buffers[buffer]] = address, 0, -1
            run = native.library().im2cube_run
            run(None, self._header_address, table.ctypes.data, stage, stage + 1, None, None)
        return whole

    def new_times(self) -> RunTimes:
        return RunTimes(np.zeros(len(self.program.stages) + 1), np.zeros(len(self._tables[1])))

    def step_times(self, times: RunTimes) -> Array:
        """The time of each step. Steps that share a stage divide its time as their pieces do."""
        _, pieces, tasks, stages = self._tables
        # A thread may be held up between finishing a stage and reading the clock.
        elapsed = np.diff(np.minimum.accumulate(times.stamps[::-1])[::-1])
        owners = np.repeat(np.arange(len(elapsed)), np.diff(tasks[stages]))
        weights = times.durations + 1e-6  # a coarse clock may give none of them any time
        shares = weights / np.bincount(owners, weights)[owners]
        steps = np.array([self.program.layer_steps[n] for n in pieces["layer"].tolist()], np.intp)
        return np.bincount(steps, shares * elapsed[owners], len(self.program.steps) - 1)

    def close(self) -> None:
        self._idle.clear()
