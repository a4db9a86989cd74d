"""Kernel calls before memory is planned: their tilings name buffers, not yet addresses."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from im2cube.a2.program import Placed, Region
from im2cube.a2.target.abi import headers
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.user_kernel import UserKernel
from im2cube.common.arrays import PRECISION_NAMES, Array, DType
from im2cube.common.integers import ceil_div
from im2cube.common.options import Options

Lanes: TypeAlias = Literal["zeros", "last channel"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes of global memory that have no address yet. A constant's contents are known."""

    size: int
    constant: bytes | None = None

    @cached_property
    def digest(self) -> bytes:
        """What tells a constant's contents from any other's."""
        return hashlib.sha256(self.constant or b"").digest()


@dataclass(frozen=True)
class Stored:
    """A tensor in a buffer. In a tiling it becomes the arena offset of its first byte."""

    buffer: Buffer
    desc: TensorDesc
    offset: int = 0
    whole_planes: int | None = None  # of the wider planar tensor, if it is some planes of one

    @property
    def image_planes(self) -> int:
        """The planes from the start of one image to that of the next."""
        return self.whole_planes or self.desc.c1

    @property
    def image_pitch(self) -> int:
        """The bytes from the start of one image to that of the next."""
        return self.image_planes * self.desc.plane_bytes

    @property
    def contiguous_bytes(self) -> int:
        return self.desc.nbytes // (self.desc.nchw[0] if self.whole_planes else 1)

    @property
    def extent(self) -> Hashable:
        """What is equal for two views of the same bytes, whatever their shapes."""
        return self.buffer, self.offset, self.desc.nbytes, self.whole_planes

    def planes(self, first: int, desc: TensorDesc) -> "Stored":
        """A tensor that lies in this one's planes from `first` on. One image is contiguous."""
        is_contiguous = desc.nchw[0] == 1 or desc.c1 == self.image_planes
        offset = self.offset + first * desc.plane_bytes
        return Stored(self.buffer, desc, offset, None if is_contiguous else self.image_planes)

    def overlaps(self, other: "Stored") -> bool:
        """Whether two tensors may share bytes.

        Two batches in planes of one wider tensor are apart if their first images are.
        """
        if self.buffer is not other.buffer or self.whole_planes != other.whole_planes:
            return self.buffer is other.buffer
        first, second = sorted((self, other), key=lambda each: each.offset)
        return second.offset < first.offset + first.contiguous_bytes

    def placed(self, buffer_offset: int, channels: tuple[int, ...] | None) -> Placed:
        pitch = self.image_pitch if self.whole_planes else 0
        region = Region(buffer_offset + self.offset, self.contiguous_bytes)
        return Placed(region, self.desc, pitch, channels)


@dataclass(frozen=True)
class Within:
    """A byte of a tensor. In a tiling it becomes the arena offset of that byte."""

    tensor: Stored
    offset: int


@dataclass(frozen=True, eq=False)
class Stage:
    """One kernel's work on one tiling, whose fields may name buffers."""

    kernel: str | UserKernel
    cores: int
    fields: Mapping[str, Any]
    splits: Mapping[Stored, Hashable]  # where each group of cores touches only its own part
    reads: frozenset[Stored] = frozenset()  # the tensors that it is known not to write

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(tensor.buffer for tensor in self.tensors()))

    def tensors(self) -> list[Stored]:
        return list(_tensors(self.fields))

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

    def table(self, struct: str, rows: Iterable[Any]) -> Buffer:
        """A constant array of a kernel's struct, from a tuple of its fields for each element."""
        elements = list(rows)
        # `np.array(elements)` would leave whatever memory held before in the struct's padding.
        table = np.zeros(len(elements), np.dtype(headers().struct(struct)))
        for index, element in enumerate(elements):
            table[index] = element
        return self.constant(table)

    def pack(self, array: Array, desc: TensorDesc) -> Stored:
        """Stores an array as a constant tensor with this descriptor."""
        return Stored(self.constant(desc.pack(array)), desc)

    def scratch(self, desc: TensorDesc) -> Stored:
        return Stored(Buffer(desc.nbytes), desc)

    def launch(
        self,
        kernel: str,
        cores: int,
        splits: Mapping[Stored, Hashable] | None = None,
        /,
        **fields: Any,
    ) -> None:
        """Adds a stage. `fields` fill the kernel's tiling struct, by their C++ names."""
        self.stages.append(Stage(kernel, cores, fields, splits or {}))

    def launch_tiles(
        self,
        kernel: str,
        tiles: int,
        splits: Mapping[Stored, Hashable] | None = None,
        /,
        **fields: Any,
    ) -> int:
        """Launches a Vector kernel, and fills its `cores` and `buffers`. Returns the cores used.

        With `splits`, each group of cores takes as many tiles as the field `groupTiles` says.
        """
        cores = min(tiles, self.chip.vector_cores)
        if splits:
            cores = 2 * ceil_div(tiles, fields["groupTiles"])
        self.launch(kernel, cores, splits, cores=cores, buffers=self.options.buffers, **fields)
        return cores


def element_type(*tensors: Stored) -> str:
    """The `ElementType` of tensors that a kernel needs in one type."""
    (dtype,) = {tensor.desc.dtype for tensor in tensors}
    return type_code(dtype)


def type_code(dtype: DType) -> str:
    return PRECISION_NAMES.get(dtype, dtype.name)


def _tensors(value: Any) -> Iterator[Stored]:
    match value:
        case Buffer():
            yield Stored(value, TensorDesc(Layout.PLAIN, np.dtype(np.uint8), (1, value.size, 1, 1)))
        case Stored():
            yield value
        case Within():
            yield value.tensor
        case Mapping() | list() | tuple():
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from _tensors(item)


def _resolve(value: Any, offsets: Mapping[Buffer, int]) -> Any:
    match value:
        case Buffer():
            return offsets[value]
        case Stored():
            return offsets[value.buffer] + value.offset
        case Within():
            return _resolve(value.tensor, offsets) + value.offset
        case Mapping():
            return {name: _resolve(item, offsets) for name, item in value.items()}
        case list() | tuple():
            return [_resolve(item, offsets) for item in value]
    return value
