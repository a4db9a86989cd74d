"""Your own Ascend C kernel on the simulator. It needs a C++ compiler and nothing from CANN."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from im2cube.a2.program import Program, ProgramLaunch, ProgramStep, Region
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
from im2cube.sim.compiler import Build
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
    arrays: dict[str, tuple[Array, Region]]  # the caller's, each under its name in messages
    listed: list[Region]  # of those that are in lists


class KernelFile:
    """A compiled `.asc` file.

    A kernel's arguments are NumPy arrays for pointers, which it changes in place, a list of arrays
    for a `ListTensorDesc`, `int` for integers, and ctypes values or structures for the rest. A
    template's name includes its arguments, as in "add<half, 8>".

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
        return self._launch(build, placed, execute=False)

    def run(self, name: str, blocks: int, *arguments: Any) -> None:
        placed = self._place(name, blocks, arguments)
        build = self._file.build(placed.kernel.name)
        trace = self._launch(build, placed, execute=True)
        given = [*user_launch.buffers(placed.kernel, placed.packed).values(), *placed.listed]
        arrays = {label: array for label, (array, _) in placed.arrays.items()}
        changed = {}
        for label, (array, region) in placed.arrays.items():
            result = placed.arena[region.offset :][: array.nbytes].view(array.dtype)
            if holds_poison(result) and not any(map(holds_poison, arrays.values())):
                with user_launch.lines_named(build):
                    raise poisoned(label, [trace], len(placed.arena), given)
            if result.tobytes() != array.tobytes():
                if not array.flags.writeable:
                    raise InputError(f"{name} changes {label}, which is read-only")
                changed[label] = result.reshape(array.shape)
        for label, result in changed.items():
            arrays[label][...] = result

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
        recorded = self._launch(build, placed, execute=False)
        arrays = {label: array for label, (array, _) in placed.arrays.items()}
        step = _summary(placed, recorded, list(arrays.values()), build.is_counted)
        launches = (ProgramLaunch(placed.kernel, placed.blocks, placed.packed, (0,)),)
        steps = (ProgramStep(step, launches, {}, {}),)
        program = Program(len(placed.arena), b"", launches, steps, {}, {})
        narrow = step.precision if step.precision in PRECISIONS else None
        options = Options("sim", narrow, soc=self._chip.name)
        profile = timing.profile(program, [recorded], self._chip, options, timeline=True)
        shapes = {label: array.shape for label, array in arrays.items()}
        files = (None if each is None else Path(each) for each in (html, trace))
        return report_kernel(step, profile, shapes, options, *files)

    def _launch(self, build: Build, placed: _Placed, *, execute: bool) -> Trace:
        what = placed.kernel, placed.packed, placed.blocks, placed.arena
        return user_launch.launch(build, *what, self._chip, listed=placed.listed, execute=execute)

    def _place(self, name: str, blocks: int, arguments: Sequence[Any]) -> _Placed:
        entry, kind, called = entry_named(self._file.source.entries, name, self._path)
        blocks = whole_number("blocks", blocks, 0)
        if why := why_not_blocks(kind, blocks, self._chip):
            raise KernelFault(why)
        lists = {i: each for i, each in enumerate(arguments) if isinstance(each, list)}
        plain = [_table(i, each) if i in lists else each for i, each in enumerate(arguments)]
        described = list(describe_arguments(entry, plain))
        # Each buffer's key is its position among the arguments, and then in its list.
        contents: dict[tuple[int, ...], Array]
        contents = {(i,): data for i, (form, data) in enumerate(described) if form.is_buffer}
        contents |= {(i, j): array for i in lists for j, array in enumerate(lists[i])}
        regions, size = {}, 0
        for key, array in contents.items():
            regions[key] = Region(size, array.nbytes)
            size = round_up(size + array.nbytes + 1, FRACTAL)
        arena = np.full(size, POISON, np.uint8)
        for i, members in lists.items():
            addresses = [arena.ctypes.data + regions[i, j].offset for j in range(len(members))]
            contents[i,][-len(members) :] = addresses
        for key, array in contents.items():
            arena[regions[key].offset :][: array.nbytes] = np.ravel(array).view(np.uint8)
        forms = tuple(f._replace(kind="write") if f.is_buffer else f for f, _ in described)
        values = [regions[i,].offset if f.is_buffer else v for i, (f, v) in enumerate(described)]
        kernel = UserKernel(self._path, "", called, kind, forms, self._auto_sync)
        arrays = {
            f"argument {i}" + "".join(f"[{j}]" for j in rest): (array, regions[(i, *rest)])
            for (i, *rest), array in contents.items()
            if rest or isinstance(arguments[i], np.ndarray)
        }
        listed = [region for key, region in regions.items() if len(key) > 1]
        return _Placed(kernel, kernel.pack({"values": values}), blocks, arena, arrays, listed)


def _table(index: int, arrays: Sequence[Any]) -> Array:
    """The words that `ListTensorDesc` reads. The last ones are left for the arrays' addresses."""
    ranks = {a.ndim if isinstance(a, np.ndarray) and not a.dtype.hasobject else 0 for a in arrays}
    if len(ranks) != 1 or 0 in ranks:
        raise InputError(f"argument {index} is a list, so it must hold arrays of one rank above 0")
    shapes = [word for i, each in enumerate(arrays) for word in (i << 32 | each.ndim, *each.shape)]
    return np.array([8 * (1 + len(shapes)), *shapes, *[0] * len(arrays)], np.uint64)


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
