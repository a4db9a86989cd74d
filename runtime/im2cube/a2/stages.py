"""Kernel calls before memory is planned: their tilings name buffers, not yet addresses."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Form
from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, DType
from im2cube.common.options import Options

TYPE_CODES: Mapping[DType, int] = {FLOAT16: 0, BFLOAT16: 1, FLOAT32: 2}


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    constant: bytes | None = None


@dataclass(frozen=True)
class Stored:
    """A tensor in a buffer. In a tiling it becomes the arena offset of its first byte."""

    buffer: Buffer
    form: Form
    offset: int = 0


@dataclass(frozen=True, eq=False)
class Stage:
    kernel: str
    blocks: int
    fields: Mapping[str, Any]
    splits: Mapping[Buffer, Hashable]  # where each group of cores touches only its own part

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(_buffers(self.fields)))

    def resolved(self, offsets: Mapping[Buffer, int]) -> Any:
        """The fields with an arena offset for each buffer."""
        return _resolve(self.fields, offsets)


class StageList:
    """Collects stages, and the buffers between them."""

    def __init__(self, chip: Chip, options: Options) -> None:
        self.chip = chip
        self.options = options
        self.stages: list[Stage] = []
        self._constants: dict[bytes, Buffer] = {}

    def constant(self, array: Array) -> Buffer:
        data = np.ascontiguousarray(array).tobytes()
        return self._constants.setdefault(data, Buffer(len(data), data))

    def pack(self, array: Array, form: Form) -> Stored:
        """A constant tensor."""
        return Stored(self.constant(form.pack(array)), form)

    def scratch(self, form: Form) -> Stored:
        return Stored(Buffer(form.nbytes), form)

    def launch(
        self,
        kernel: str,
        blocks: int,
        splits: Mapping[Buffer, Hashable] | None = None,
        /,
        **fields: Any,
    ) -> None:
        """`fields` fill the kernel's tiling struct, by their C++ names."""
        self.stages.append(Stage(kernel, blocks, fields, splits or {}))


def _buffers(value: Any) -> Iterator[Buffer]:
    match value:
        case Buffer():
            yield value
        case Stored():
            yield value.buffer
        case Mapping():
            yield from _buffers(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from _buffers(item)


def _resolve(value: Any, offsets: Mapping[Buffer, int]) -> Any:
    match value:
        case Buffer():
            return offsets[value]
        case Stored():
            return offsets[value.buffer] + value.offset
        case Mapping():
            return {name: _resolve(item, offsets) for name, item in value.items()}
        case list() | tuple():
            return [_resolve(item, offsets) for item in value]
    return value
