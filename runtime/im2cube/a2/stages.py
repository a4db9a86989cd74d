"""Kernel calls before memory is planned: their tilings name buffers, not yet addresses."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import TensorDesc
from im2cube.common.arrays import PRECISION_NAMES, Array
from im2cube.common.options import Options

Lanes: TypeAlias = Literal["zeros", "last channel"]


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    constant: bytes | None = None


@dataclass(frozen=True)
class Stored:
    """A tensor in a buffer. In a tiling it becomes the arena offset of its first byte."""

    buffer: Buffer
    desc: TensorDesc
    offset: int = 0
    whole_planes: int | None = None  # of the wider blocked tensor, if it is some planes of one

    @property
    def image_planes(self) -> int:
        """The planes from the start of one image to that of the next."""
        return self.whole_planes or self.desc.c1


@dataclass(frozen=True, eq=False)
class Stage:
    kernel: str
    blocks: int
    fields: Mapping[str, Any]
    splits: Mapping[Buffer, Hashable]  # where each group of cores touches only its own part

    def buffers(self) -> list[Buffer]:
        asked_for: dict[Buffer, int] = defaultdict(int)
        self.resolved(asked_for)
        return list(asked_for)

    def resolved(self, offsets: Mapping[Buffer, int]) -> Any:
        """The fields with an arena offset for each buffer."""
        return _resolve(self.fields, offsets)


class StageList:
    """Collects stages, and the buffers between them."""

    def __init__(self, chip: Chip, options: Options) -> None:
        self.chip = chip
        self.options = options
        self.stages: list[Stage] = []
        # What unused lanes are known to hold. Any other view of the same buffer is unknown.
        self.lanes: dict[Stored, Lanes] = {}
        self._constants: dict[bytes, Buffer] = {}

    def constant(self, array: Array) -> Buffer:
        data = np.ascontiguousarray(array).tobytes()
        return self._constants.setdefault(data, Buffer(len(data), data))

    def pack(self, array: Array, desc: TensorDesc) -> Stored:
        """A constant tensor."""
        return Stored(self.constant(desc.pack(array)), desc)

    def scratch(self, desc: TensorDesc) -> Stored:
        return Stored(Buffer(desc.nbytes), desc)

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

    def launch_tiles(self, kernel: str, tiles: int, /, **fields: Any) -> int:
        """Launches a Vector kernel, and fills its `cores` and `buffers`. Returns the cores used."""
        cores = min(tiles, self.chip.vector_cores)
        self.launch(kernel, cores, cores=cores, buffers=self.options.buffers, **fields)
        return cores


def float_type(*tensors: Stored) -> str:
    """The `FloatType` of tensors that a kernel needs in one type."""
    (dtype,) = {tensor.desc.dtype for tensor in tensors}
    return PRECISION_NAMES[dtype]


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
