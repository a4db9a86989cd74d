"""A launch of a user's kernel, as plain data that both drivers take."""

import ctypes
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from im2cube.a2.target.entries import Entry
from im2cube.common.integers import round_up
from im2cube.errors import InputError

_SLOT = 8


class Argument(NamedTuple):
    """One argument of a kernel.

    A "read" or "write" is a pointer to `size` bytes, and an "int" takes its parameter's width.
    The others are values of `size` bytes.
    """

    kind: Literal["read", "write", "null", "int", "integer", "float", "struct"]
    size: int = _SLOT

    @property
    def is_buffer(self) -> bool:
        return self.kind in ("read", "write")

    @property
    def packed_size(self) -> int:
        return _SLOT if self.is_buffer else self.size


@dataclass(frozen=True)
class UserKernel:
    """An entry of a user's file, with the form of its arguments.

    A launch's `tiling` holds them in slots of whole 8-byte words, and a pointer as its offset.
    """

    source: Path
    digest: str  # of the file and the headers that it includes
    name: str  # as C++ calls it
    kind: str
    arguments: tuple[Argument, ...]
    auto_sync: bool

    def __str__(self) -> str:
        return self.name

    def slots(self) -> Iterator[tuple[int, Argument]]:
        """Each argument, after its offset in the packed bytes."""
        offset = 0
        for argument in self.arguments:
            yield offset, argument
            offset += round_up(argument.packed_size, _SLOT)

    def pack(self, fields: Mapping[str, Any]) -> bytes:
        """The slots of `fields["values"]`: bytes for a value, and an offset for a buffer."""
        parts = (v if isinstance(v, bytes) else _word(v) for v in fields["values"])
        return b"".join(part.ljust(round_up(len(part), _SLOT), b"\0") for part in parts)


def _word(number: int) -> bytes:
    return (number % 2**64).to_bytes(_SLOT, "little")


def describe_arguments(
    entry: Entry, values: Sequence[Any], first: int = 0
) -> Iterator[tuple[Argument, Any]]:
    """The form of each argument from position `first` on, with its bytes or its array.

    A struct for a pointer becomes an array, which is how GET_TILING_DATA gets its tiling.
    """
    if len(entry.pointers) != first + len(values):
        raise InputError(
            f"{entry.name} takes {len(entry.pointers)} arguments; got {first + len(values)}"
        )
    for index, value in enumerate(values, first):
        wanted = entry.pointers[index]
        if wanted and isinstance(value, ctypes.Structure | ctypes.Array):
            value = np.frombuffer(bytes(value), np.uint8)
        argument, data = _describe(index, value)
        if wanted != (argument.is_buffer or value is None):
            needed = "an array" if wanted else "a value, not a pointer"
            raise InputError(f"argument {index} of {entry.name} must be {needed}; got {value!r}")
        yield argument, data


def _describe(index: int, value: Any) -> tuple[Argument, Any]:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return Argument("read", value.nbytes), value
    if value is None:
        return Argument("null"), _word(0)
    if isinstance(value, int | np.integer) and -(2**63) <= value < 2**64:
        return Argument("int"), _word(int(value))
    if isinstance(value, ctypes.Structure | np.float16):
        data = value.tobytes() if isinstance(value, np.float16) else bytes(value)
        return Argument("struct", len(data)), data
    if isinstance(value, ctypes._SimpleCData):
        is_float = isinstance(value.value, float)
        return Argument("float" if is_float else "integer", ctypes.sizeof(value)), bytes(value)
    raise InputError(
        f"argument {index} must be an array, an int or a ctypes value, such as"
        f" ctypes.c_float(0.5); got {value!r}"
    )


def read_sources(path: Path) -> tuple[str, str]:
    """The text of a file and of the headers that it names, with their digest.

    Any name in quotes or brackets counts if it is a file beside one of them, since a macro may
    hold it.
    """
    texts: dict[Path, str] = {}
    queue = [path]
    for each in queue:
        if each in texts:
            continue
        try:
            texts[each] = text = each.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"cannot read {each}: {error.strerror}") from error
        for name in re.findall(r'^\s*#[^\n"<]*["<]([^\n"<>]{1,200})[">]', text, re.MULTILINE):
            found = (folder / name for folder in (each.parent, path.parent))
            queue += [header.resolve() for header in found if header.is_file()]
    joined = "\n".join(reversed(texts.values()))
    return joined, hashlib.sha256(joined.encode()).hexdigest()
