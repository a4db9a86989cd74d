"""Your own Ascend C kernel on the simulator. It needs a C++ compiler and nothing from CANN."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from im2cube.a2.program import Launch, Program, ProgramStep
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.entries import entry_named, why_not_blocks
from im2cube.a2.target.sizes import FRACTAL
from im2cube.a2.target.user_kernel import UserKernel, describe_arguments
from im2cube.common.arrays import PRECISION_NAMES, PRECISIONS, Array
from im2cube.common.integers import round_up
from im2cube.common.options import Options, switch, whole_number
from im2cube.errors import InputError
from im2cube.execution.device import PlanStep
from im2cube.sim import timing, user_launch
from im2cube.sim.execution import poisoned
from im2cube.sim.instructions.base import KernelFault
from im2cube.sim.instructions.cube import Mmad
from im2cube.sim.numerics import POISON, holds_poison
from im2cube.sim.trace import Trace

if TYPE_CHECKING:
    from im2cube.bench.result import Benchmark


class _Placed(NamedTuple):
    """A launch whose arrays lie side by side in one arena, with a gap after each."""

    kernel: UserKernel
    packed: bytes
    blocks: int
    arena: Array


class KernelFile:
    """A compiled `.asc` file.

    A kernel's arguments are NumPy arrays for pointers, which it changes in place, `int` for
    integers, and ctypes values or structures for the rest. A template's name includes its
    arguments, as in "add<half, 8>".

    auto_sync: assume the flags and barriers that `bisheng` adds by default.
    defines: macros for the preprocessor, by name.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        soc: str = Options.soc,
        auto_sync: bool = True,
        defines: Mapping[str, object] | None = None,
    ) -> None:
        self._path, self._chip = Path(path), CHIPS[Options(soc=soc).soc]
        self._auto_sync = switch("auto_sync", auto_sync)
        self._file = user_launch.CompiledFile(self._path, defines or {})

    def record(self, name: str, blocks: int, *arguments: Any) -> Trace:
        """The launch's trace, once it has passed all checks. The arrays stay as they are."""
        placed = self._place(name, blocks, arguments)
        build = self._file.build(placed.kernel.name)
        return user_launch.launch(build, *placed, self._chip, execute=False)

    def run(self, name: str, blocks: int, *arguments: Any) -> None:
        placed = self._place(name, blocks, arguments)
        build = self._file.build(placed.kernel.name)
        trace = user_launch.launch(build, *placed, self._chip)
        regions = user_launch.buffers(placed.kernel, placed.packed)
        arrays = {i: arguments[i] for i in regions if isinstance(arguments[i], np.ndarray)}
        changed = {}
        for index, array in arrays.items():
            result = placed.arena[regions[index].offset :][: array.nbytes].view(array.dtype)
            if holds_poison(result) and not any(map(holds_poison, arrays.values())):
                with user_launch.lines_named(build):
                    size = len(placed.arena)
                    raise poisoned(f"argument {index}", [trace], size, regions.values())
            if result.tobytes() != array.tobytes():
                if not array.flags.writeable:
                    raise InputError(f"{name} changes argument {index}, which is read-only")
                changed[index] = result.reshape(array.shape)
        for index, result in changed.items():
            arrays[index][...] = result

    def bench(
        self,
        name: str,
        blocks: int,
        *arguments: Any,
        html: str | os.PathLike[str] | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> "Benchmark":
        """The launch's modelled time, as `im2cube.bench.bench` gives it. No array changes.

        `html` and `trace` are files for the page and for a timeline that ui.perfetto.dev opens.
        """
        from im2cube.report.kernel import report_kernel  # the tools build on the simulator

        placed = self._place(name, blocks, arguments)
        build = self._file.timed_build(placed.kernel.name)
        recorded = user_launch.launch(build, *placed, self._chip, execute=False)
        arrays = {f"argument {i}": a for i, a in enumerate(arguments) if isinstance(a, np.ndarray)}
        step = _summary(placed, recorded, list(arrays.values()), build.is_counted)
        launches = (Launch(placed.kernel, placed.blocks, placed.packed, (0,)),)
        steps = (ProgramStep(step, launches, {}, {}),)
        program = Program(len(placed.arena), b"", launches, steps, {}, {})
        narrow = step.precision if step.precision in PRECISIONS else None
        options = Options("sim", narrow, soc=self._chip.name)
        profile = timing.profile(program, [recorded], self._chip, options, timeline=True)
        shapes = {label: array.shape for label, array in arrays.items()}
        files = (None if each is None else Path(each) for each in (html, trace))
        return report_kernel(step, profile, shapes, options, *files)

    def _place(self, name: str, blocks: int, arguments: Sequence[Any]) -> _Placed:
        entry, kind, called = entry_named(self._file.source.entries, name, self._path)
        blocks = whole_number("blocks", blocks, 0)
        if why := why_not_blocks(kind, blocks, self._chip):
            raise KernelFault(why)
        forms, values, contents, size = [], [], {}, 0
        for form, data in describe_arguments(entry, arguments):
            forms.append(form._replace(kind="write") if form.is_buffer else form)
            values.append(size if form.is_buffer else data)
            if form.is_buffer:
                contents[size] = np.ravel(data).view(np.uint8)
                size = round_up(size + form.size + 1, FRACTAL)
        arena = np.full(size, POISON, np.uint8)
        for offset, content in contents.items():
            arena[offset : offset + len(content)] = content
        kernel = UserKernel(self._path, "", called, kind, tuple(forms), self._auto_sync)
        return _Placed(kernel, kernel.pack({"values": values}), blocks, arena)


def _summary(placed: _Placed, trace: Trace, arrays: Sequence[Array], is_counted: bool) -> PlanStep:
    """A launch as a row of a report. Its bytes are those of its arrays, and its MACs Mmad's."""
    kernel = placed.kernel
    each_macs = [i.m * i.k * i.n if isinstance(i, Mmad) else 0 for i in trace.instructions]
    types = (PRECISION_NAMES[each.dtype] for each in arrays if each.dtype in PRECISION_NAMES)
    return PlanStep(
        nodes=(kernel.name,),
        operator=kernel.name,
        unit="cube" if kernel.kind == "cube" else "vector" if kernel.kind == "vector" else "mixed",
        inputs=(),
        outputs=(),
        precision=next(types, "exact"),
        macs=sum(int(np.array(each_macs, np.int64)[each.ids].sum()) for each in trace.streams),
        bytes=sum(each.nbytes for each in arrays),
        tiling=f"{placed.blocks} blocks" + "; scalar work is not counted" * (not is_counted),
    )
