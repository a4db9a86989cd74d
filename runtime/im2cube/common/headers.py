"""Structs, enums and constants read from the kernels' C++, so that each is defined only there."""

import ctypes
import json
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

_COMMENT = re.compile(r"//.*")
_STRUCT = re.compile(r"^struct (\w+)(?: : \w+)? \{(?:\};|(.*?)^\};)", re.DOTALL | re.MULTILINE)
_ENUM = re.compile(r"enum class (\w+) : ([\w:]+) \{(.*?)\};", re.DOTALL)
_CONSTANT = re.compile(r"constexpr \w+ (\w+) = (-?\d+|true|false);")
_DECLARATION = re.compile(r"\s*(\w+) (\w+(?:\[\w+\])?(?:,\s+\w+(?:\[\w+\])?)*)")
_FIELD = re.compile(r"(\w+)(?:\[(\w+)\])?")
_FLOATS = (ctypes.c_float, ctypes.c_double)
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

Resolve: TypeAlias = Callable[[Any], Any]
_Flatten: TypeAlias = Callable[[Any, Resolve, list[Any]], None]


class Headers:
    """The declarations in some C++ files.

    Python names an enumerator in snake case: `kHardSwish` or `HARD_SWISH` is "hard_swish".
    """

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
        """The `constexpr` literal integers and bools of one struct, or of all the sources."""
        text = self._bodies[struct] if struct else self._text
        return {name: json.loads(value) for name, value in _CONSTANT.findall(text)}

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

    def pack(self, name: str, fields: Mapping[str, Any], resolve: Resolve = lambda x: x) -> bytes:
        """A struct's bytes. Every field must be given, and must fit.

        A nested struct is a mapping, or None for zeros. An array is a sequence, filled up with
        zeros. An enum is the name of an enumerator. Where an int or a dict is expected, any other
        object goes through `resolve` first.
        """
        c_type, numbers = self.struct(name), list[Any]()
        _flattener(c_type, name)(fields, resolve, numbers)
        try:
            return _format(c_type).pack(*numbers)
        except struct.error:
            for (where, scalar, _), value in zip(_scalars(c_type, name), numbers, strict=True):
                if scalar not in _FLOATS and scalar(value).value != value:
                    raise OverflowError(f"{where} cannot hold {value}") from None
            raise

    def _number(self, text: str) -> int:
        return int(text) if text.isdigit() else self.constants()[text]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", re.sub(r"^k(?=[A-Z])", "", name)).lower()


def _scalars(c_type: Any, where: str = "", offset: int = 0) -> Iterator[tuple[str, Any, int]]:
    """The name, type and offset of each number in a type, in order."""
    if issubclass(c_type, ctypes.Structure):
        for name, kind, *_ in c_type._fields_:
            yield from _scalars(kind, f"{where}.{name}", offset + getattr(c_type, name).offset)
    elif hasattr(c_type, "_length_"):
        for index in range(c_type._length_):
            yield from _scalars(c_type._type_, where, offset + index * ctypes.sizeof(c_type._type_))
    else:
        yield where, c_type, offset


@cache
def _format(c_type: Any) -> struct.Struct:
    """What packs all the numbers of a type in one call, and checks that they fit."""
    codes, end = "", 0
    for _, scalar, offset in _scalars(c_type):
        codes += f"{offset - end}x{scalar._type_}"
        end = offset + ctypes.sizeof(scalar)
    return struct.Struct(f"{codes}{ctypes.sizeof(c_type) - end}x")


@cache
def _flattener(c_type: Any, where: str) -> _Flatten:
    """A function that appends a field's numbers to a list. Cached, as a plan packs thousands."""
    zeros = [0 for _ in _scalars(c_type)]
    if issubclass(c_type, ctypes.Structure):
        fields = {name: _flattener(kind, f"{where}.{name}") for name, kind, *_ in c_type._fields_}

        def nested(value: Any, resolve: Resolve, numbers: list[Any]) -> None:
            if value is None:
                numbers += zeros
                return
            value = value if type(value) is dict else resolve(value)
            if fields.keys() != value.keys():
                odd = sorted(fields.keys() ^ value.keys())
                raise TypeError(f"{where}: missing or unknown fields {odd}")
            for name, flatten in fields.items():
                if type(each := value[name]) is int and flatten is _integer:  # most are
                    numbers.append(each)
                else:
                    flatten(each, resolve, numbers)

        return nested
    if hasattr(c_type, "_length_"):
        flatten = _flattener(c_type._type_, where)

        def array(value: Any, resolve: Resolve, numbers: list[Any]) -> None:
            end = len(numbers) + len(zeros)
            for item in value:
                flatten(item, resolve, numbers)
            if len(numbers) > end:
                raise IndexError(f"{where} holds at most {c_type._length_} items")
            numbers += zeros[: end - len(numbers)]

        return array
    if c_type in _FLOATS:  # ctypes makes Inf of a number that is too large
        return lambda value, resolve, numbers: numbers.append(c_type(value).value)

    def enum(value: Any, resolve: Resolve, numbers: list[Any]) -> None:
        if value not in c_type.codes:
            raise ValueError(f"{where} must be one of {', '.join(c_type.codes)}; got {value!r}")
        numbers.append(c_type.codes[value])

    return enum if hasattr(c_type, "codes") else _integer


def _integer(value: Any, resolve: Resolve, numbers: list[Any]) -> None:
    numbers.append(value if type(value) is int else resolve(value))
