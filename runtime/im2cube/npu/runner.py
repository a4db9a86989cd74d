"""Queues a Program's launches on a card's streams, and traces a fault to its nodes."""

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from im2cube.a2.program import Placed, Program, ProgramLaunch, Region
from im2cube.common.arrays import Array
from im2cube.common.wording import abridge
from im2cube.errors import CardFault
from im2cube.npu.card import Resources
from im2cube.npu.library import LaunchList, Library
from im2cube.npu.pyacl import (
    CORE_EXCEPTIONS,
    DEVICE_TO_DEVICE,
    DEVICE_TO_HOST,
    EVENT_SYNC,
    HOST_TO_DEVICE,
    AclError,
    PyAcl,
)


class ProgramRunner:
    """Queues the launches of one loaded Program, and waits for them."""

    def __init__(
        self, acl: PyAcl, library: Library, program: Program, arena: int, resources: Resources
    ) -> None:
        self.acl = acl
        self.program = program
        self.arena = arena
        self.inference = LaunchList(program.launches)
        self.resources = resources
        self._library = library

    def wait_for_slots(self) -> None:
        if self.resources.kernels_done is not None:
            self.acl.call("rt.synchronize_event", self.resources.kernels_done)
            self.resources.kernels_done = None

    def queue(self, launches: LaunchList, stream: int) -> None:
        try:
            self._queue(launches, stream)
        except AclError as error:
            suspects = self._first_to_fail(launches.launches, stream) or launches.launches
            raise CardFault(f"while queueing {self._describe(suspects)}: {error}") from error

    def wait(self, launches: LaunchList, stream: int) -> None:
        """Wait for a stream that holds `launches`. Only now does a kernel's fault show."""
        try:
            self.acl.call("rt.synchronize_stream", stream)
        except AclError as error:
            suspects = launches.launches
            if error.code in CORE_EXCEPTIONS:
                suspects = self._first_to_fail(self._unchained(launches), stream) or suspects
            raise CardFault(f"while running {self._describe(suspects)}: {error}") from error

    def _queue(self, launches: LaunchList, stream: int) -> None:
        if code := self._library.queue(launches, self.arena, stream):
            raise self.acl.error("a launch", code)

    def _unchained(self, launches: LaunchList) -> Sequence[ProgramLaunch]:
        if launches is self.inference:  # where one launch may be a chain of many steps
            return [launch for step in self.program.steps for launch in step.launches]
        return launches.launches

    def _first_to_fail(self, launches: Sequence[ProgramLaunch], stream: int) -> list[ProgramLaunch]:
        """The first launch that fails when they are replayed one at a time, if any does.

        The shipped kernels never branch on data, so a bad address comes back.
        """
        for launch in launches:
            try:
                self.wait_for_slots()
                self._queue(LaunchList([launch]), stream)
                self.acl.call("rt.synchronize_stream", stream)
            except AclError:
                return [launch]
        return []

    def _describe(self, launches: Sequence[ProgramLaunch]) -> str:
        what = f"kernel {launches[0].kernel}" if len(launches) == 1 else f"{len(launches)} kernels"
        nodes = list(dict.fromkeys(n for launch in launches for n in self.program.nodes(launch)))
        return f"{what} (nodes: {abridge(nodes) or 'none, a layout change'})"


@dataclass(frozen=True)
class _Staged:
    """A tensor's two staging buffers, between the host and its region of the arena."""

    region: Region
    pinned: int
    on_card: int

    def host_bytes(self) -> Array:
        memory = (ctypes.c_uint8 * self.region.size).from_address(self.pinned)
        return np.ctypeslib.as_array(memory)


class StreamSlot:
    """A stream with its own copies of the inputs and outputs.

    `run_many` has two slots, which take turns at the arena: while one computes, the other copies.
    """

    def __init__(self, runner: ProgramRunner) -> None:
        resources = runner.resources

        def stage(tensors: Iterable[Placed]) -> list[_Staged]:
            regions = [tensor.region for tensor in tensors]
            return [
                _Staged(r, resources.pinned_memory(r.size), resources.device_memory(r.size))
                for r in regions
            ]

        self._runner = runner
        self._inputs = stage(runner.program.inputs.values())
        self._outputs = stage(runner.program.outputs.values())
        self.stream = resources.stream()
        self._done = resources.event(EVENT_SYNC)

    def start(self, inputs: Sequence[Array]) -> None:
        """Queue an inference. Its upload and its download need no turn at the arena."""
        runner, arena = self._runner, self._runner.arena
        for staged, data in zip(self._inputs, inputs, strict=True):
            staged.host_bytes()[:] = data
            self._copy(staged.on_card, staged.pinned, staged, HOST_TO_DEVICE)
        if runner.resources.kernels_done is not None:
            runner.acl.call("rt.stream_wait_event", self.stream, runner.resources.kernels_done)
        for staged in self._inputs:
            self._copy(arena + staged.region.offset, staged.on_card, staged, DEVICE_TO_DEVICE)
        runner.queue(runner.inference, self.stream)
        for staged in self._outputs:
            self._copy(staged.on_card, arena + staged.region.offset, staged, DEVICE_TO_DEVICE)
        runner.acl.call("rt.record_event", self._done, self.stream)
        runner.resources.kernels_done = self._done
        for staged in self._outputs:
            self._copy(staged.pinned, staged.on_card, staged, DEVICE_TO_HOST)

    def results(self) -> list[Array]:
        self._runner.wait(self._runner.inference, self.stream)
        return [staged.host_bytes().copy() for staged in self._outputs]

    def _copy(self, target: int, source: int, staged: _Staged, kind: int) -> None:
        if size := staged.region.size:
            self._runner.acl.call("rt.memcpy_async", target, size, source, size, kind, self.stream)
