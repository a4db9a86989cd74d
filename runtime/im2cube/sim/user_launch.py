"""Launches of a user's kernel in an arena: compiled, recorded, checked and executed."""

import ctypes
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from im2cube.a2.program import Region
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.sizes import WHOLE_UB_BYTES
from im2cube.a2.target.user_kernel import Argument, UserKernel
from im2cube.common.arrays import Array
from im2cube.errors import Error, InputError
from im2cube.sim import races, recorder, rules
from im2cube.sim.auto_sync import synchronised
from im2cube.sim.compiler import Build, KernelSource
from im2cube.sim.execution import Machine, TraceRunner
from im2cube.sim.live import LiveLaunch
from im2cube.sim.trace import Trace

_KINDS = {"p": "a pointer", "i": "an integer", "f": "a float", "s": "a struct"}


class CompiledFile:
    """A user's file on the simulator. An instance of a template is compiled at its first launch."""

    def __init__(self, path: Path, defines: Mapping[str, object] = {}) -> None:
        self.source = KernelSource(path, defines)
        plain = [each.name for each in self.source.entries.values() if not each.is_template]
        is_needed = plain or not self.source.entries
        self._builds = dict.fromkeys(plain, self.source.build(plain)) if is_needed else {}
        self._counted: dict[str, Build | str] = {}

    def build(self, name: str) -> Build:
        if name not in self._builds:
            self._builds[name] = self.source.build([name])
        return self._builds[name]

    def timed_build(self, name: str) -> Build:
        """The build whose trace gives the truest time. It warns if scalar work is not counted."""
        if name not in self._counted:
            self.build(name)  # whose messages are the ones to show
            self._counted[name] = self.source.build_counted(name)
        if isinstance(counted := self._counted[name], Build):
            return counted
        warnings.warn(f"the scalar work of {name} is not counted: {counted}", stacklevel=3)
        return self.build(name)


def buffers(kernel: UserKernel, packed: bytes) -> dict[int, Region]:
    """The region of each argument that is a buffer, by its position."""
    return {
        index: Region(int.from_bytes(packed[offset : offset + 8], "little"), argument.size)
        for index, (offset, argument) in enumerate(kernel.slots())
        if argument.is_buffer
    }


def launch(
    build: Build,
    kernel: UserKernel,
    packed: bytes,
    blocks: int,
    arena: Array,
    chip: Chip,
    *,
    listed: Sequence[Region] = (),
    fresh: bool = False,
    execute: bool = True,
) -> Trace:
    """Checks and executes a launch, and returns its trace.

    `listed` is further buffers, whose addresses it finds in a list of tensors. With `fresh`, the
    buffers that it may write start undefined. Without `execute`, the arena changes only if the
    kernel's scalar code reads memory.
    """
    address, parameters = build.entry(kernel.name)
    regions = buffers(kernel, packed)
    values = []
    for index, ((offset, argument), parameter) in enumerate(
        zip(kernel.slots(), parameters, strict=True)
    ):
        data = packed[offset : offset + argument.packed_size]
        _check_argument(f"argument {index} of {kernel.name}", argument, data, *parameter)
        if argument.is_buffer:
            data = (arena.ctypes.data + regions[index].offset).to_bytes(8, "little")
        values.append(ctypes.create_string_buffer(data))
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    outputs = (regions[i] for i in regions if kernel.arguments[i].kind == "write")
    readable, written = _in_order([*regions.values(), *listed]), _in_order([*outputs, *listed])
    permissions = rules.Permissions(readable, written, WHOLE_UB_BYTES)
    where = kernel.kind, blocks, arena, chip, permissions, written if fresh else ()
    with recorder.LOCK, lines_named(build):
        live = LiveLaunch((address, pointers), *where, counted=build.is_counted)
        if reads_data := live.reads_data:
            trace = live.run()
        else:
            rules.check(trace := live.trace(), permissions)
        trace = synchronised(trace) if kernel.auto_sync else trace
        races.check(trace)
    if execute and not reads_data:
        TraceRunner(trace, Machine(chip, arena)).run()
    return trace


@contextmanager
def lines_named(build: Build) -> Iterator[None]:
    """Gives an error the file and the line of each access through a pointer that it names."""
    try:
        yield
    except Error as error:
        if "@:" not in str(error):
            raise
        raise type(error)(build.with_lines(str(error))) from None


def _in_order(regions: Sequence[Region]) -> list[Region]:
    return sorted(regions, key=lambda region: (region.offset, region.size))


def _check_argument(what: str, argument: Argument, data: bytes, kind: str, size: int) -> None:
    wanted = f"{_KINDS[kind]} of {size} bytes"
    if argument.kind == "int":
        number = int.from_bytes(data, "little", signed=True)
        if kind != "i" or not -(1 << 8 * size - 1) <= number < 1 << 8 * size:
            raise InputError(f"{what} is {wanted}; got the int {number}")
        return
    given = "p" if argument.is_buffer or argument.kind == "null" else argument.kind[0]
    if (given, len(data)) != (kind, size):
        raise InputError(f"{what} is {wanted}; got {_KINDS[given]} of {len(data)}")
