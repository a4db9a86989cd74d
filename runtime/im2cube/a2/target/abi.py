"""The kernels in `kernels/ascend` and their structs, enums and constants, read from the sources.

Each is defined once, in C++. Python gives fields and enumerators by name, so the two cannot drift.
Every kernel is declared as `void name(GM_ADDR arena, SomeTiling tiling)`.
"""

import ctypes
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

from im2cube.a2.target.user_kernel import UserKernel
from im2cube.common.files import bundled
from im2cube.common.headers import Headers, snake_case

_ENTRY = re.compile(
    r"__global__\s+__(cube|vector|mix)__(?:\(1, 2\))?\s+void\s+(\w+)\(\s*"
    r"GM_ADDR arena,\s+(?:im2cube::)?(\w+)\s+tiling\)"
)


@dataclass(frozen=True)
class Kernel:
    """An entry point in `kernels/ascend`, with the struct of its tiling."""

    name: str
    kind: Literal["cube", "vector", "mix"]
    source: Path
    tiling: type[ctypes.Structure]

    @property
    def stage_kind(self) -> str | None:
        """The kernel's `StageKind`, if it can run as a stage of `chain`."""
        kind = snake_case(self.tiling.__name__.removesuffix("Tiling"))
        return kind if kind in headers().enum("StageKind") else None

    def pack(self, fields: Mapping[str, Any]) -> bytes:
        return headers().pack(self.tiling.__name__, fields)


def source_files() -> list[Path]:
    return sorted(path for path in bundled("ascend").rglob("*") if path.suffix in (".asc", ".h"))


@cache
def headers() -> Headers:
    return Headers(source_files())


@cache
def constant(name: str) -> int:
    return headers().constants()[name]


@cache
def kernels() -> Mapping[str, Kernel]:
    return {
        name: Kernel(name, kind, path, headers().struct(tiling))
        for path, text in headers().texts.items()
        for kind, name, tiling in _ENTRY.findall(text)
    }


def kernel_of(launched: str | UserKernel) -> Kernel | UserKernel:
    """The shipped kernel of this name, or a user's own."""
    return launched if isinstance(launched, UserKernel) else kernels()[launched]


# "ConvTiling.ConvVariant": a bit for each value, as in `Variants` of common/variants.h.
Variants: TypeAlias = Mapping[str, int]
STAGES = "StageTiling.StageKind"


def variants_of(calls: Iterable[tuple[str | UserKernel, Mapping[str, Any]]]) -> Variants:
    """The enum values that some calls use. A card's library has code for only these.

    A call is a kernel's name and its tiling's fields.
    """
    found: dict[str, int] = defaultdict(int)
    for name, fields in calls:
        if isinstance(kernel := kernel_of(name), UserKernel):
            continue
        if kernel.stage_kind:
            found[STAGES] |= 1 << headers().enum("StageKind")[kernel.stage_kind]
        for key, code in _codes(kernel.tiling, fields, ()):
            found[key] |= 1 << code
    return dict(found)


def _codes(c_type: Any, value: Any, owners: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    """Each enum value in a tiling, once for every struct around it. An omitted one counts as 0."""
    if hasattr(c_type, "codes"):
        code = 0 if value is None else c_type.codes[value]
        yield from ((f"{owner}.{c_type.__name__}", code) for owner in owners)
    elif issubclass(c_type, ctypes.Array):
        for item in (*(value or ()), None)[: c_type._length_]:
            yield from _codes(c_type._type_, item, owners)
    else:
        for name, kind in _fields_with_enums(c_type):
            yield from _codes(kind, value and value[name], (*owners, c_type.__name__))


@cache
def _fields_with_enums(c_type: Any) -> list[tuple[str, Any]]:
    fields = getattr(c_type, "_fields_", ())
    return [(name, kind) for name, kind in fields if any(_codes(kind, None, ("",)))]
