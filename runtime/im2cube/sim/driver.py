"""The simulator as a Driver: it records each launch once, checks it, and then runs or times it."""

import ctypes
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from im2cube.a2.program import Program, ProgramLaunch, Region
from im2cube.a2.target.abi import kernels
from im2cube.a2.target.chips import Chip, calibrated_chip
from im2cube.a2.target.layouts import TensorDesc
from im2cube.a2.target.user_kernel import UserKernel
from im2cube.common.arrays import Array
from im2cube.common.options import Options
from im2cube.common.wording import abridge
from im2cube.errors import DeviceError
from im2cube.execution.device import Profile
from im2cube.sim import races, recorder, rules, timing, user_launch
from im2cube.sim.execution import Machine, TraceRunner, poisoned
from im2cube.sim.findings import Findings
from im2cube.sim.instructions.base import KernelFault
from im2cube.sim.instructions.scalar import ScalarAccess
from im2cube.sim.numerics import POISON, holds_poison
from im2cube.sim.trace import Trace
from im2cube.sim.user_launch import CompiledFile

_RECORD_BYTES = 100  # of a trace and its runner, roughly


class SimDriver:
    name = "sim"

    def __init__(self, options: Options) -> None:
        self.chip, self._options = calibrated_chip(options), options

    def load(self, program: Program) -> "SimArena":
        return SimArena(program, self.chip, self._options)

    def close(self) -> None:
        pass


class SimArena:
    """A Program loaded on the simulator."""

    def __init__(self, program: Program, chip: Chip, options: Options) -> None:
        self._program, self._chip, self._options = program, chip, options
        try:
            # Pages cost nothing until they are touched, and timing touches next to none.
            self._memory = np.zeros(program.arena_bytes, np.uint8)
        except MemoryError:
            raise DeviceError(f"no memory for an arena of {program.arena_bytes:,} bytes") from None
        self._memory[: len(program.constants)] = np.frombuffer(program.constants, np.uint8)
        self.kernels: dict[str, Any] = {}  # uncounted host builds to run instead, by name
        self._traces: dict[ProgramLaunch, Trace] = {}
        self._room = recorder.MAX_RECORDS
        # Cached times depend on the chip's constants, and not on which file they came from.
        settings = chip, replace(options, calibration=None)
        self._findings = Findings(program, settings)
        self._checked = set(program.launches if self._findings.passed else ())
        self._runners: dict[ProgramLaunch, TraceRunner] = {}
        self._given = {Region(0, len(program.constants)): False}  # True if the host wrote poison
        # Compiled now, so that a kernel that does not compile is refused with its plan.
        self._file = cache(CompiledFile)
        for kernel in program.user_kernels:
            self._file(kernel.source).build(kernel.name)
        self._results: dict[Region, tuple[str, TensorDesc]] = {}
        self._last_launches: Sequence[ProgramLaunch] = ()

    @property
    def holdings(self) -> Mapping[int, int]:
        """Its traces, and memory that it never shares, so that unwritten bytes stay poison."""
        records = recorder.MAX_RECORDS - self._room
        return {id(self): len(self._memory) + records * _RECORD_BYTES}

    def write(self, region: Region, data: Array) -> None:
        self._bytes(region)[...] = data
        self._results.pop(region, None)
        descs = [each.desc for each in self._program.inputs.values() if each.region == region]
        self._given[region] = any(
            holds_poison(self._bytes(region).view(desc.dtype)) for desc in descs
        )

    def read(self, region: Region) -> Array:
        data = self._bytes(region).copy()
        if region in self._results and not any(self._given.values()):
            name, desc = self._results[region]
            if holds_poison(desc.unpack(data, desc.nchw)):
                traces = [self.trace(launch) for launch in self._last_launches]
                raise poisoned(name, traces, len(self._memory), self._given)
        return data

    def launch(self, launches: Sequence[ProgramLaunch], *, timed: bool = False) -> None:
        self._check_program()
        self._last_launches = launches
        self._machine.was_given_poison = any(self._given.values())
        for launch in launches:
            if isinstance(launch.kernel, UserKernel):
                self._run_users(launch, launch.kernel, timed)
            else:
                if launch not in self._runners:
                    self._check(launch)
                    self._runners[launch] = TraceRunner(self.trace(launch), self._machine)
                self._runners[launch].run()
            for step in launch.steps:
                outputs = self._program.steps[step].outputs.items()
                self._results |= {
                    piece.region: (name, piece.desc)
                    for name, each in outputs
                    for piece in each.pieces
                }

    def run_many(self, inputs: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        program = self._program
        for arrays in inputs:
            for placed, data in zip(program.inputs.values(), arrays, strict=True):
                self.write(placed.region, data)
            self.launch(program.launches)
            yield [self.read(placed.region) for placed in program.outputs.values()]

    def profile(self, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        if self._findings.profile and not timeline:
            return self._findings.profile
        self._check_program()
        if self._program.user_kernels:  # what a user's kernel does may depend on the data
            self.launch(self._program.launches, timed=True)
        traces = [self.trace(launch) for launch in self._program.launches]
        profile = timing.profile(
            self._program, traces, self._chip, self._options, timeline=timeline
        )
        if not timeline and not self._program.user_kernels:
            self._findings.save(profile)
        return profile

    def close(self) -> None:
        self._traces.clear()
        self._runners.clear()
        self._memory = np.zeros(0, np.uint8)
        vars(self).pop("_machine", None)

    def trace(self, launch: ProgramLaunch) -> Trace:
        if launch not in self._traces:
            self._traces[launch] = trace = self._record(launch)
            self._room -= len(trace)
        return self._traces[launch]

    def _run_users(self, launch: ProgramLaunch, kernel: UserKernel, timed: bool) -> None:
        """Runs a user's kernel. It is recorded and checked each time only if it reads data."""
        machine = self._machine
        for index, region in user_launch.buffers(kernel, launch.tiling).items():
            if kernel.arguments[index].kind == "write":
                self._bytes(region)[...] = POISON  # or an earlier step's values would pass for its
        if launch in self._runners and not timed:
            self._runners[launch].run()
            return
        file = self._file(kernel.source)
        build = file.timed_build(kernel.name) if timed else file.build(kernel.name)
        where = launch.tiling, launch.cores, self._memory, self._chip
        with self._blaming(launch):
            self._traces[launch] = trace = user_launch.launch(build, kernel, *where, fresh=True)
        if not trace.is_a(ScalarAccess).any():
            self._runners[launch] = TraceRunner(trace, machine)

    def _record(self, launch: ProgramLaunch) -> Trace:
        kernel = kernels()[str(launch.kernel)]
        where = kernel.kind, launch.cores, self._memory, self._chip, self._room
        if kernel.name not in self.kernels:
            return recorder.record_counted(recorder.library(), kernel.name, launch.tiling, *where)
        arena = ctypes.c_void_p(self._memory.ctypes.data)
        tiling = kernel.tiling.from_buffer_copy(launch.tiling)
        return recorder.record(partial(self.kernels[kernel.name], arena, tiling), *where)

    @cached_property
    def _machine(self) -> Machine:
        """The simulated chip. Its memory starts as poison, except for what the host has written."""
        start = 0
        for region in sorted(self._given, key=lambda region: region.offset):
            self._memory[start : region.offset] = POISON
            start = max(start, region.offset + region.size)
        self._memory[start:] = POISON
        return Machine(self._chip, self._memory)

    def _bytes(self, region: Region) -> Array:
        return self._memory[region.offset : region.offset + region.size]

    def _check_program(self) -> None:
        """Check the whole Program, even if its steps are only ever run one by one."""
        if not self._findings.passed:
            # Record all first, so that a Program past the limit is refused at once.
            shipped = [each for each in self._program.launches if isinstance(each.kernel, str)]
            for launch in shipped:
                self.trace(launch)
            for launch in shipped:
                self._check(launch)
            self._findings.save(None)

    def _check(self, launch: ProgramLaunch) -> None:
        if launch in self._checked:
            return
        trace, size, constants = self.trace(launch), len(self._memory), len(self._program.constants)
        with self._blaming(launch):
            rules.check(
                trace, rules.Permissions([Region(0, size)], [Region(constants, size - constants)])
            )
            races.check(trace)
        self._checked.add(launch)

    @contextmanager
    def _blaming(self, launch: ProgramLaunch) -> Iterator[None]:
        """Adds the kernel and its nodes to a fault."""
        try:
            yield
        except KernelFault as fault:
            step = self._program.steps[
                launch.steps[min(fault.phase, len(launch.steps) - 1)]
            ].summary
            where = abridge(step.nodes) or step.operator
            raise KernelFault(f"kernel {launch.kernel}, for {where}: {fault}") from None
