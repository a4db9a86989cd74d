"""Gives a program its memory, and calls the native library."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from im2cube.common.arena import plan_arena
from im2cube.common.arrays import Array
from im2cube.common.integers import round_up
from im2cube.cpu import abi, native
from im2cube.cpu.memory import CACHE_LINE, allocate
from im2cube.cpu.program import Buffer, Program


def _padded_size(buffer: Buffer) -> int:
    return round_up(buffer.size, CACHE_LINE)


class Workspace:
    """The arena and the table of buffers. Only one run uses them at a time."""

    def __init__(self, runner: "Runner") -> None:
        self.arena = allocate(runner.workspace_size)
        addresses, strides = np.zeros((2, len(runner.program.buffers)), np.int64)
        base = self.arena.ctypes.data
        for buffer, number in runner.program.buffers.items():
            if buffer.data is not None:
                addresses[number] = buffer.data.ctypes.data
            elif buffer in runner.offsets:
                addresses[number] = base + runner.offsets[buffer]
                strides[number] = runner.scratch_size if buffer.per_thread else 0
        table = abi.table("Buffer", address=addresses, thread_stride=strides)
        self.addresses, self.table_address = table["address"], table.ctypes.data


class Runner:
    """Runs a program for any number of callers at once. Each brings the `external` buffers."""

    def __init__(
        self,
        program: Program,
        external: Sequence[Buffer],
        instruction_set: str,
        pool: native.ThreadPool,
    ) -> None:
        self.program = program
        self._external = [program.buffers[buffer] for buffer in external]
        threaded = pool.threads > 1 and len(program.tasks) > len(program.stages)
        self._pool = pool if threaded else None
        self._plan_memory(set(external), pool.threads)
        self._idle: list[Workspace] = []
        self._tables = program.tables()
        addresses = [table.ctypes.data for table in self._tables]
        self._header = np.array([native.kernels(instruction_set), *addresses], np.int64)
        self._header_address = self._header.ctypes.data

    def _plan_memory(self, external: set[Buffer], threads: int) -> None:
        own = {
            buffer: lifetime
            for buffer, lifetime in self.program.lifetimes.items()
            if buffer.data is None and buffer not in external
        }
        self.offsets, shared_size = plan_arena(
            {b: own[b] for b in own if not b.per_thread}, _padded_size
        )
        scratch, self.scratch_size = plan_arena(
            {b: own[b] for b in own if b.per_thread}, _padded_size
        )
        self.offsets |= {buffer: shared_size + offset for buffer, offset in scratch.items()}
        self.offsets |= {
            b: self.offsets[b.parent] + b.offset for b in self.program.buffers if b.parent
        }
        self.workspace_size = shared_size + threads * self.scratch_size

    @contextmanager
    def workspace(self, external: Sequence[Array]) -> Iterator[Workspace]:
        """Memory that no other run is using. The caller keeps the arrays alive."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self)
        for number, array in zip(self._external, external, strict=True):
            workspace.addresses[number] = array.ctypes.data
        try:
            yield workspace
        finally:
            self._idle.append(workspace)

    def run(self, workspace: Workspace, first: int, last: int, stamps: Array | None = None) -> None:
        """Runs stages `first` to `last`. `stamps` gets the µs at which each began and ended."""
        workers = self._pool and self._pool.workers()
        native.library().im2cube_run(
            workers and workers.handle,
            self._header_address,
            workspace.table_address,
            first,
            last,
            None if stamps is None else stamps.ctypes.data,
        )

    def close(self) -> None:
        self._idle.clear()
