"""One of the two stream slots of `run_many`: while one computes, the other copies."""

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from im2cube.a2.program import Placed, Region
from im2cube.common.arrays import Array
from im2cube.npu.pyacl import DEVICE_TO_DEVICE, DEVICE_TO_HOST, EVENT_SYNC, HOST_TO_DEVICE
from im2cube.npu.runner import Runner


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
    """A stream with its own copies of the inputs and outputs. Slots take turns at the arena."""

    def __init__(self, runner: Runner) -> None:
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
