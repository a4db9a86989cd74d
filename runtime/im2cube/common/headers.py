"""Structs, enums and constants read from the kernels' C++, so that each is defined only there."""

import ctypes
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_COMMENT = re.compile(r"//.*")
_STRUCT = re.compile(r"^struct (\w+)(?: : \w+)? \{(?:\};|(.*?)^\};)", re.DOTALL | re.MULTILINE)
_ENUM = re.compile(r"enum class (\w+) : ([\w:]+) \{(.*?)\};", re.DOTALL)
_CONSTANT = re.compile(r"constexpr \w+ (\w+) = (-?\d+);")
_DECLARATION = re.compile(r"\s*(\w+) (\w+(?:\[\w+\])?(?:,\s+\w+(?:\[\w+\])?)*)")
_FIELD = re.compile(r"(\w+)(?:\[(\w+)\])?")
_SCALARS: dict[str, Any] = {
    "Index": ctypes.c_int64,
    "double": ctypes.c_double,
    "float": ctypes.c_float,
    **{
        f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}


class Headers:
    """Python names an enumerator in snake case: `kHardSwish` or `HARD_SWISH` is "hard_swish"."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.texts = {path: _COMMENT.sub("", path.read_text(encoding="utf-8")) for path in paths}
        self._text = "\n".join(self.texts.values())
        self._bodies = dict(_STRUCT.findall(self._text))
        self._types = dict(_SCALARS)
        for name, scalar, body in _ENUM.findall(self._text):
            if "=" not in body:  # only enums that count from 0 can be fields
                codes = {
                    snake_case(word): code
                    for code, word in enumerate(body.replace(",", " ").split())
                }
                self._types[name] = type(name, (_SCALARS[scalar],), {"codes": codes})

    def enum(self, name: str) -> Mapping[str, int]:
        """The code of each enumerator."""
        codes: Mapping[str, int] = self._types[name].codes
        return codes

    def constants(self, struct: str | None = None) -> dict[str, int]:
        """The `constexpr` integers of one struct, or of all the sources."""
        text = self._bodies[struct] if struct else self._text
        return {name: int(value) for name, value in _CONSTANT.findall(text)}

    def struct(self, name: str) -> Any:
        """The ctypes type of a struct of plain fields: numbers, enums, such structs and arrays."""
        if name not in self._types:
            fields = []
            for declaration in self._bodies[name].split(";")[:-1]:
                if not (match := _DECLARATION.fullmatch(declaration)):
                    raise TypeError(f"{name} may hold only plain fields; got {declaration.strip()}")
                c_type = self.struct(match[1])
                for field, count in _FIELD.findall(match[2]):
                    fields.append((field, c_type * self._number(count) if count else c_type))
            self._types[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
        return self._types[name]

    def pack(self, name: str, fields: Mapping[str, Any]) -> bytes:
        """A struct's bytes. Every field must be given, and must fit.

        A nested struct is a mapping, or None for zeros. An array is a sequence, filled up with
        zeros. An enum is the name of an enumerator.
        """
        return bytes(_fill(self.struct(name), fields, name))

    def _number(self, text: str) -> int:
        return int(text) if text.isdigit() else self.constants()[text]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", re.sub(r"^k(?=[A-Z])", "", name)).lower()


def _fill(c_type: Any, value: Any, where: str) -> Any:
    if issubclass(c_type, ctypes.Structure):
        if value is None:
            return c_type()
        fields = {field[0]: field[1] for field in c_type._fields_}
        if odd := fields.keys() ^ value.keys():
            raise TypeError(f"{where}: missing or unknown fields {sorted(odd)}")
        return c_type(*(_fill(fields[name], value[name], f"{where}.{name}") for name in fields))
    if codes := getattr(c_type, "codes", None):
        if value not in codes:
            raise ValueError(f"{where} must be one of {', '.join(codes)}; got {value!r}")
        return codes[value]
    if hasattr(c_type, "_length_"):
        return c_type(*(_fill(c_type._type_, item, where) for item in value))
    if c_type not in (ctypes.c_float, ctypes.c_double) and c_type(value).value != value:
        raise OverflowError(f"{where} cannot hold {value}")
    return value
