"""Your own Ascend C kernel on the simulator. It needs a C++ compiler and nothing from CANN."""

import ctypes
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.a2.program import Region
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.sizes import FRACTAL
from im2cube.common.arrays import Array
from im2cube.common.files import bundled
from im2cube.common.integers import round_up
from im2cube.common.options import Options
from im2cube.errors import DeviceError, InputError
from im2cube.sim import races, recorder, rules
from im2cube.sim.execution import Machine, TraceRunner, poisoned
from im2cube.sim.numerics import POISON, holds_poison
from im2cube.sim.trace import Trace

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTRY = re.compile(r"(?:__(cube|vector)__|__mix__\(1,\s*2\))[^;{}]*?\bvoid\s+(\w+)\s*\(([^)]*)\)")


class KernelFile:
    """A compiled `.asc` file, whose kernels are `extern "C"`.

    A kernel's arguments are NumPy arrays for pointers, which it changes in place, and ctypes
    values or structures for the rest. A plain `int` stands for a 32-bit one.
    """

    def __init__(self, path: str | os.PathLike[str], *, soc: str = Options.soc) -> None:
        self._path, self._chip = Path(path), CHIPS[Options(soc=soc).soc]
        try:
            text = _COMMENT.sub("", self._path.read_text(encoding="utf-8", errors="replace"))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        self._entries = {
            name: (kind or "mix", parameters.count(",") + (parameters.strip() not in ("", "void")))
            for kind, name, parameters in _ENTRY.findall(text)
        }
        self._library = compile_file(self._path)

    def record(self, name: str, blocks: int, *arguments: Any) -> Trace:
        """The launch's trace, once it has passed the hardware rules and the race check."""
        return self._record(name, blocks, _Arguments(arguments))

    def run(self, name: str, blocks: int, *arguments: Any) -> None:
        placed = _Arguments(arguments)
        trace = self._record(name, blocks, placed)
        TraceRunner(trace, Machine(self._chip, placed.arena)).run()
        for index, region in placed.regions.items():
            array = arguments[index]
            result = placed.bytes(region).view(array.dtype).reshape(array.shape)
            if holds_poison(result) and not any(map(holds_poison, placed.arrays)):
                given = placed.regions.values()
                raise poisoned(f"argument {index}", [trace], len(placed.arena), given)
            if result.tobytes() != array.tobytes():
                array[...] = result

    def _record(self, name: str, blocks: int, placed: "_Arguments") -> Trace:
        if name not in self._entries or not hasattr(self._library, name):
            raise InputError(
                f'{self._path} has no kernel {name!r} that is extern "C" and marked '
                "__cube__, __vector__ or __mix__(1, 2)"
            )
        kind, count = self._entries[name]
        if count != len(placed.values):
            raise InputError(f"{name} takes {count} arguments; got {len(placed.values)}")
        call = partial(self._library[name], *placed.values)
        trace = recorder.record(call, kind, blocks, placed.arena, self._chip, recorder.MAX_RECORDS)
        regions = list(placed.regions.values())
        rules.check(trace, rules.Permissions(regions, regions))
        races.check(trace)
        return trace


class _Arguments:
    """A kernel's arguments, with its arrays side by side in one arena and a gap after each."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.regions: dict[int, Region] = {}
        size = 0
        for index, argument in enumerate(arguments):
            if isinstance(argument, np.ndarray):
                self.regions[index] = Region(size, argument.nbytes)
                size = round_up(size + argument.nbytes + 1, FRACTAL)
            elif not isinstance(argument, int | ctypes._SimpleCData | ctypes.Structure | None):
                raise InputError(
                    f"argument {index} must be an array, an int or a ctypes value; got {argument!r}"
                )
        self.arrays = [arguments[index] for index in self.regions]
        self.arena = np.full(size, POISON, np.uint8)
        self.values = list(arguments)
        for index, region in self.regions.items():
            self.bytes(region)[...] = np.ravel(arguments[index]).view(np.uint8)
            self.values[index] = ctypes.c_void_p(self.arena.ctypes.data + region.offset)

    def bytes(self, region: Region) -> Array:
        return self.arena[region.offset : region.offset + region.size]


def compile_file(path: Path) -> ctypes.CDLL:
    """Build a file against the recorder. It may include the headers of the shipped kernels."""
    if (compiler := shutil.which("c++")) is None:
        raise DeviceError("simulating your own kernel needs a C++ compiler named c++ on the PATH")
    recorder.library()
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernel.so")
        command: list[str | Path] = [
            *(compiler, "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden"),
            *("-I", bundled("include"), "-I", bundled("ascend"), "-o", built),
            *("-x", "c++", path.absolute(), "-x", "none", recorder.library_path()),
        ]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            errors = [line for line in result.stderr.splitlines() if "error" in line]
            title = f"{path} does not compile against the simulator's subset of Ascend C"
            note = "A name or an overload that is missing here may be in CANN:"
            raise InputError(f"{title}. {note}", *errors[:5])
        return ctypes.CDLL(str(built))
