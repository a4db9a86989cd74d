"""The kernels in `kernels/ascend` and their structs, enums and constants, read from the sources.

Each is defined once, in C++. Python gives fields and enumerators by name, so the two cannot drift.
Every kernel is declared as `void name(GM_ADDR arena, SomeTiling tiling)`.
"""

import ctypes
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from im2cube.common.files import bundled
from im2cube.common.headers import Headers, snake_case

_ENTRY = re.compile(
    r"__global__\s+__(cube|vector|mix)__(?:\(1, 2\))?\s+void\s+(\w+)\(\s*"
    r"GM_ADDR arena,\s+(?:im2cube::)?(\w+)\s+tiling\)"
)


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: Literal["cube", "vector", "mix"]
    source: Path
    tiling: type[ctypes.Structure]

    @property
    def stage_kind(self) -> str | None:
        """Its `StageKind`, if it can run as a stage of `chain`."""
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
