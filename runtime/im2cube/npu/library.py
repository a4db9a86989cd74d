"""A kernel library: what it holds, the source that it is built from, and the calls into it."""

import ctypes
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from ctypes import sizeof
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
from typing_extensions import Self

from im2cube.a2.program import Program, ProgramLaunch
from im2cube.a2.target.abi import STAGES, Variants, headers, kernels
from im2cube.a2.target.user_kernel import UserKernel
from im2cube.common.files import bundled, source_digest
from im2cube.errors import DeviceError


@dataclass(frozen=True)
class Contents:
    """The kernels that a library holds, and which of their variants."""

    kernels: tuple[str, ...]
    variants: Variants = field(default_factory=dict)  # an enum not listed here has all values

    @classmethod
    def plain(cls) -> Self:
        """The kernels that `fuse=False` can launch, for any model."""
        return cls(tuple(name for name, kernel in kernels().items() if kernel.kind != "mix"))

    @classmethod
    def of(cls, programs: Iterable[Program]) -> Self:
        """The kernels and variants that the programs use, and no more."""
        names = set()
        variants: dict[str, int] = defaultdict(int)
        for program in programs:
            lists = (program.launches, *(step.launches for step in program.steps))
            launched = (launch.kernel for launches in lists for launch in launches)
            names |= {name for name in launched if isinstance(name, str)}
            for key, bits in program.variants.items():
                variants[key] |= bits
        return cls(tuple(sorted(names)), dict(sorted(variants.items())))

    @property
    def mixed(self) -> bool:
        """Whether any of the kernels uses flags between cores."""
        return any(kernels()[name].kind == "mix" for name in self.kernels)

    def covers(self, other: "Contents") -> bool:
        return set(other.kernels) <= set(self.kernels) and not any(
            bits & ~self.variants.get(key, -1) for key, bits in other.variants.items()
        )

    def source(self, *, batch_mode: bool) -> str:
        """The library's source: the kernels and their `<<<>>>` stubs.

        The stubs are numbered in the order of `kernels()`.
        """
        used = self.variants.get(STAGES, -1) if "chain" in self.kernels else 0
        codes = headers().enum("StageKind")
        stages = [k for k in kernels().values() if k.stage_kind and used >> codes[k.stage_kind] & 1]
        launched = [kernels()[name] for name in self.kernels]
        # The chain needs its stages declared.
        files = dict.fromkeys(
            k.source for k in sorted(stages + launched, key=lambda k: k.name == "chain")
        )
        about = {"sources": source_digest(), "batch_mode": batch_mode, **asdict(self)}
        return _template("launch.asc.jinja").render(
            batch_mode=batch_mode,
            mixed=self.mixed,
            variants=[_declared(key, bits) for key, bits in self.variants.items()],
            stages=dict.fromkeys(k.tiling.__name__.removesuffix("Tiling") for k in stages),
            sources=[path.relative_to(bundled("ascend")) for path in files],
            kernels=[
                (list(kernels()).index(k.name), k.name, k.tiling.__name__, sizeof(k.tiling))
                for k in launched
            ],
            about=json.dumps(json.dumps(about)),
        )


def _declared(key: str, bits: int) -> tuple[str, str, str, int]:
    struct, enum = key.split(".")
    text = "\n".join(headers().texts.values())
    return struct, enum, re.findall(rf"enum class {enum} : (\S+)", text)[0], bits


def user_source(kernel: UserKernel) -> str:
    """The source of the library for a user's kernel. It holds the digest of the user's files."""
    return _template("user.asc.jinja").render(kernel=kernel)


def _template(name: str) -> jinja2.Template:
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(text)


class _Entry(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_uint32),
        ("cores", ctypes.c_uint32),
        ("tiling", ctypes.c_char_p),
    )


class LaunchList:
    """Launches, encoded once: each run of shipped kernels as an array, and a user's as it is."""

    def __init__(self, launches: Sequence[ProgramLaunch]) -> None:
        numbers = {name: number for number, name in enumerate(kernels())}
        self.launches = launches
        self.parts: list[ctypes.Array[_Entry] | ProgramLaunch] = []
        for is_shipped, run in groupby(launches, lambda each: isinstance(each.kernel, str)):
            if is_shipped:
                entries = [_Entry(numbers[str(e.kernel)], e.cores, e.tiling) for e in run]
                self.parts.append((_Entry * len(entries))(*entries))
            else:
                self.parts += run


class Library:
    """A loaded kernel library. One call queues a whole list of launches."""

    def __init__(self, path: Path) -> None:
        self._queue, describe = _exported(path, "im2cube_queue"), _exported(path, "im2cube_about")
        self._users: dict[str | UserKernel, Any] = {}
        describe.restype = ctypes.c_char_p
        about = json.loads(describe())
        if about["sources"] != source_digest():
            raise DeviceError(f"{path} was built from other kernels than this im2cube has")
        self.contents = Contents(tuple(about["kernels"]), about["variants"])
        self.batch_mode: bool = about["batch_mode"]
        pointer = ctypes.c_void_p
        self._queue.argtypes = (pointer, ctypes.c_uint32, pointer, pointer)
        self._queue.restype = ctypes.c_int32

    def add(self, kernel: UserKernel, path: Path) -> None:
        """Makes a user's kernel launchable, from its own library."""
        self._users[kernel] = function = _exported(path, "im2cube_queue_user")
        function.argtypes = (ctypes.c_uint32, *[ctypes.c_void_p] * 3)

    def queue(self, launches: LaunchList, arena: int, stream: int) -> int:
        """Queues the launches. Returns ACL's code, which is 0 if it took every one."""
        for part in launches.parts:
            if isinstance(part, ProgramLaunch):
                code: int = self._users[part.kernel](part.cores, arena, part.tiling, stream)
            else:
                code = self._queue(part, len(part), arena, stream)
            if code:
                return code
        return 0


def _exported(path: Path, name: str) -> Any:
    try:
        return ctypes.CDLL(str(path.absolute()))[name]
    except (OSError, AttributeError) as error:
        raise DeviceError(
            f"the kernel library does not load ({error}); check that CANN's set_env.sh was"
            " sourced, or delete the library to have it built again"
        ) from error
