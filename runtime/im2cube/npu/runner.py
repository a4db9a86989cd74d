"""Launches of one Program on a card, with faults traced to its nodes."""

from collections.abc import Sequence

from im2cube.a2.program import Launch, Program
from im2cube.common.wording import abridge
from im2cube.errors import DeviceError
from im2cube.npu.card import Resources
from im2cube.npu.library import LaunchList, Library
from im2cube.npu.pyacl import CORE_EXCEPTIONS, AclError, PyAcl


class Runner:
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
            raise DeviceError(f"while queueing {self._describe(suspects)}: {error}") from error

    def wait(self, launches: LaunchList, stream: int) -> None:
        """Wait for a stream that holds `launches`. Only now does a kernel's fault show."""
        try:
            self.acl.call("rt.synchronize_stream", stream)
        except AclError as error:
            suspects = launches.launches
            if error.code in CORE_EXCEPTIONS:
                suspects = self._first_to_fail(self._unchained(launches), stream) or suspects
            raise DeviceError(f"while running {self._describe(suspects)}: {error}") from error

    def _queue(self, launches: LaunchList, stream: int) -> None:
        if code := self._library.queue(launches, self.arena, stream):
            raise self.acl.error("a launch", code)

    def _unchained(self, launches: LaunchList) -> Sequence[Launch]:
        if launches is self.inference:  # where one launch may be a chain of many steps
            return [launch for step in self.program.steps for launch in step.launches]
        return launches.launches

    def _first_to_fail(self, launches: Sequence[Launch], stream: int) -> list[Launch]:
        """Replay one at a time. Kernels never branch on data, so a bad address comes back."""
        for launch in launches:
            try:
                self.wait_for_slots()
                self._queue(LaunchList([launch]), stream)
                self.acl.call("rt.synchronize_stream", stream)
            except AclError:
                return [launch]
        return []

    def _describe(self, launches: Sequence[Launch]) -> str:
        what = f"kernel {launches[0].kernel}" if len(launches) == 1 else f"{len(launches)} kernels"
        nodes = list(dict.fromkeys(n for launch in launches for n in self.program.nodes(launch)))
        return f"{what} (nodes: {abridge(nodes) or 'none, a layout change'})"
