"""The kernels in `kernels/ascend` and their tiling structs, read from the sources.

A tiling struct is defined once, in C++. Python fills it by field name, so the two cannot drift.
Every kernel has the form `void name(GM_ADDR arena, SomeTiling tiling)`.
"""

import ctypes
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, cast

from im2cube.common.files import bundled

_COMMENT = re.compile(r"//.*")
_STRUCT = re.compile(r"struct (\w+Tiling) \{(.*?)\};", re.DOTALL)
_FIELD = re.compile(r"(\w+) (\w+)(?:\[(\d+)\])?;")
_ENTRY = re.compile(
    r"__global__\s+__(cube|vector|mix)__(?:\(1, 2\))?\s+void\s+(\w+)\(\s*"
    r"GM_ADDR arena,\s+(?:im2cube::)?(\w+)\s+tiling\)"
)
_STAGE = re.compile(r"case (\d+):\s+return RunStage<(\w+)>")
_SCALARS: dict[str, Any] = {
    "int32_t": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "float": ctypes.c_float,
}


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: Literal["cube", "vector", "mix"]
    source: Path
    tiling: type[ctypes.Structure]
    stage_kind: int | None  # its number in a chain's table, if it can be a stage

    def pack(self, fields: Mapping[str, Any]) -> bytes:
        return pack_tiling(self.tiling.__name__, fields)


def source_files() -> list[Path]:
    return sorted(path for path in bundled("ascend").rglob("*") if path.suffix in (".asc", ".h"))


@cache
def kernels() -> Mapping[str, Kernel]:
    kinds = {name: int(kind) for text in _texts().values() for kind, name in _STAGE.findall(text)}
    return {
        name: Kernel(name, kind, path, tiling_struct(tiling), kinds.get(tiling))
        for path, text in _texts().items()
        for kind, name, tiling in _ENTRY.findall(text)
    }


@cache
def tiling_struct(name: str) -> type[ctypes.Structure]:
    structs = (found for text in _texts().values() for found in _STRUCT.findall(text))
    body = dict(structs)[name]
    fields = []
    for kind, field, count in _FIELD.findall(body):
        c_type = _SCALARS.get(kind) or tiling_struct(kind)
        fields.append((field, c_type * int(count) if count else c_type))
    if len(fields) != body.count(";"):
        raise TypeError(f"{name} may hold only plain fields, one a declaration")
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def pack_tiling(name: str, fields: Mapping[str, Any]) -> bytes:
    """A struct's bytes. A nested struct is a mapping, or None for zeros; an array is a sequence."""
    return bytes(_fill(tiling_struct(name), fields, name))


@cache
def _texts() -> Mapping[Path, str]:
    return {path: _COMMENT.sub("", path.read_text(encoding="utf-8")) for path in source_files()}


def _fill(c_type: Any, value: Any, where: str) -> Any:
    if issubclass(c_type, ctypes.Structure):
        if value is None:
            return c_type()
        fields = {field[0]: field[1] for field in c_type._fields_}
        if odd := fields.keys() ^ value.keys():
            raise TypeError(f"{where}: missing or unknown fields {sorted(odd)}")
        return c_type(*(_fill(fields[name], value[name], f"{where}.{name}") for name in fields))
    if issubclass(c_type, ctypes.Array):
        return c_type(*(_fill(cast(Any, c_type)._type_, item, where) for item in value))
    if c_type is not ctypes.c_float and c_type(value).value != value:
        raise OverflowError(f"{where} cannot hold {value}")
    return value
