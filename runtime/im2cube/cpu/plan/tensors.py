"""Holds each of a graph's tensors in the layouts and types that steps ask for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from im2cube.common.arrays import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    UINT8,
    Array,
    DType,
    coalesce,
    dense_strides,
)
from im2cube.cpu import abi
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import CpuBuffer, Image
from im2cube.graph import Graph, Step
from im2cube.lowering.slices import Place, place_slices
from im2cube.model import Tensor

MAX_PLANES = 4  # a conv reads so few channels in ONNX's layout: padded, they would waste lanes
_MAX_RANK = abi.constants()["kMaxRank"]
CONVERSIONS = {
    (FLOAT16, FLOAT32): "from_half",
    (FLOAT32, FLOAT16): "to_half",
    (BFLOAT16, FLOAT32): "from_bfloat",
    (FLOAT32, BFLOAT16): "to_bfloat",
    (BOOL, FLOAT32): "from_bool",
    (FLOAT32, BOOL): "to_bool",
}


SizeAndStride: TypeAlias = tuple[int, int]  # a size, and a stride in elements


class Strided(NamedTuple):
    """A tensor that lies in another's memory, so that Reshape and Transpose copy nothing.

    Its axes give the elements in ONNX's order. They need not be those of the tensor's shape.
    """

    buffer: CpuBuffer
    dtype: DType
    axes: tuple[SizeAndStride, ...]

    @classmethod
    def of(cls, buffer: CpuBuffer, dtype: DType, axes: Iterable[SizeAndStride]) -> "Strided":
        """The view with as few axes as can be."""
        given = list(axes)
        merged = coalesce([size for size, _ in given], [stride for _, stride in given])
        return cls(buffer, dtype, tuple((size, stride) for size, (stride,) in merged))

    @classmethod
    def of_image(cls, image: Image, tensor: Tensor) -> "Strided":
        batch, channels, height, width = tensor.nchw
        plane = height * width
        axes = (batch, plane * image.pitch), (channels, 1), (plane, image.pitch)
        return cls.of(image.buffer, FLOAT32, axes)

    @property
    def sizes(self) -> list[int]:
        return [size for size, _ in self.axes]

    @property
    def strides(self) -> list[int]:
        return [stride for _, stride in self.axes]

    def transposed(self, shape: Sequence[int], order: Sequence[int]) -> "Strided | None":
        """This view, read as having `shape`, with its axes in a new order.

        Returns None if an axis of `shape` would end in the middle of one of the view's.
        """
        rest, parts = list(self.axes), []
        for wanted in shape:
            part: list[SizeAndStride] = []
            while wanted > 1:
                size, stride = rest.pop(0)
                if (taken := math.gcd(size, wanted)) < min(size, wanted):
                    return None
                part.append((taken, stride * (size // taken)))
                rest[:0] = [(size // taken, stride)] * (taken < size)
                wanted //= taken
            parts.append(part)
        return self.of(self.buffer, self.dtype, (axis for i in order for axis in parts[i]))


class Plain(NamedTuple):
    """A tensor in ONNX's layout, in its own type or in float32."""

    buffer: CpuBuffer
    dtype: DType

    def as_row(self) -> Image:
        """The tensor as an image of one pixel, for a kernel that treats all elements alike."""
        size = self.buffer.size // self.dtype.itemsize
        return Image(self.buffer, size, 1, size)


Descriptor: TypeAlias = Plain | Image | Strided  # where and how a tensor is held
Held = TypeVar("Held", bound=Descriptor)


def flip(dtype: DType) -> int:
    """The bits in which an image's byte differs from the tensor's, and how much larger it is."""
    return 128 if dtype == INT8 else 0


def decode(descriptor: Descriptor, tensor: Tensor, data: Array) -> Array:
    """A copy of the tensor without any gaps in its channels, from the bytes of its buffer."""
    if tensor.dtype == BOOL and descriptor.dtype == FLOAT32:
        return decode(descriptor, replace(tensor, dtype=FLOAT32), data).astype(BOOL)
    if isinstance(descriptor, Plain):
        array = data.view(descriptor.dtype).reshape(tensor.shape)
        return array.copy() if tensor.channels is None else array.take(tensor.channels, axis=1)
    if isinstance(descriptor, Strided):
        strides = [stride * descriptor.dtype.itemsize for stride in descriptor.strides]
        array = np.ndarray(descriptor.sizes, descriptor.dtype, data, strides=strides)
        return array.copy().reshape(tensor.shape)
    batch, channels, height, width = tensor.nchw
    dtype = descriptor.dtype
    strides = [dtype.itemsize * n for n in dense_strides((batch, height, width, descriptor.pitch))]
    pixels: Array = np.ndarray((batch, height, width, channels), dtype, data, strides=strides)
    if dtype == UINT8:
        pixels = (pixels ^ flip(tensor.dtype)).view(tensor.dtype)
    kept = pixels if tensor.channels is None else pixels.take(tensor.channels, axis=3)
    return kept.transpose(0, 3, 1, 2).copy().reshape(tensor.without_gaps.shape)


class Tensors:
    """Where each tensor is held while a program is built. It adds copies as steps need them."""

    def __init__(self, builder: CpuBuilder, graph: Graph, *, in_place: bool = False) -> None:
        self.in_place = in_place  # a Concat or Split of channels may share memory with its inputs
        self._places = place_slices(graph, builder.lanes) if in_place else {}
        self._joined: dict[str, Image] = {}  # results that hold slices
        self._images: dict[CpuBuffer, Image] = {}
        self.builder = builder
        self.graph = graph
        self._descriptors: dict[str, list[Descriptor]] = {}  # the one that was written comes first
        self.touched: dict[str, Descriptor] = {}  # of each tensor that this step uses
        self.inputs = {name: self.new_plain(name, self[name].dtype).buffer for name in graph.inputs}

    @cached_property
    def readers(self) -> Mapping[str, Sequence[Step]]:
        """The steps that read each tensor, if any does."""
        found: dict[str, list[Step]] = {}
        for step in self.graph.steps:
            for name in step.inputs:
                found.setdefault(name, []).append(step)
        return found

    def __getitem__(self, name: str) -> Tensor:
        return self.graph.tensors[name]

    def add(self, name: str, descriptor: Held) -> Held:
        self._descriptors.setdefault(name, []).append(descriptor)
        if isinstance(descriptor, Image):
            self._images[descriptor.buffer] = descriptor
        return self._touch(name, descriptor)

    def new_plain(self, name: str, dtype: DType = FLOAT32) -> Plain:
        return self.add(name, Plain(CpuBuffer(self[name].size * dtype.itemsize), dtype))

    def new_image(self, name: str) -> Image:
        """A new image for a tensor: its slice of a later Concat's result, if it has one."""
        whole, first = self._places.get(name, Place(name))
        if whole not in self._joined:
            batch, channels, height, width = self[whole].nchw
            self._joined[whole] = self.builder.image(
                batch * height * width, channels, self[name].dtype
            )
        image, channels = self._joined[whole], self.builder.padded(self[name].nchw[1])
        return self.add(name, image if whole == name else image.slice(first, channels))

    def has_image(self, name: str) -> bool:
        return any(isinstance(held, Image) for held in self._descriptors.get(name, ()))

    def is_image(self, name: str) -> bool:
        """Whether the step that computed a tensor wrote it as an image."""
        return isinstance(self._descriptors.get(name, [None])[0], Image)

    def written(self, name: str) -> Descriptor:
        """The tensor as it was fed, or as the step that computed it left it."""
        if name not in self._descriptors:
            value = self.graph.constants[name]
            self.add(name, Plain(self.builder.constant(value), value.dtype))
        return self._touch(name, self._descriptors[name][0])

    def strided(self, name: str) -> Strided:
        """The tensor where it was written, if strides can describe that."""
        held, tensor = self.written(name), self[name]
        if isinstance(held, Strided):
            return held
        if isinstance(held, Image) and held.dtype == tensor.dtype == FLOAT32:
            return Strided.of_image(held, tensor)
        return Strided.of(*self.any_plain(name), [(tensor.size, 1)])

    def transposed(
        self, name: str, shape: Sequence[int], order: Sequence[int], dtype: DType | None = None
    ) -> Strided:
        """A view of the tensor, read as having `shape`. It is first made plain if need be."""
        view = self.strided(name).transposed(shape, order)
        if not view or len(view.axes) > _MAX_RANK or (dtype is not None and view.dtype != dtype):
            plain = self.any_plain(name) if dtype is None else self.plain(name, dtype)
            whole = Strided.of(*plain, [(self[name].size, 1)])
            view = cast(Strided, whole.transposed(shape, order))
        return view

    def add_view(self, name: str, view: Strided) -> None:
        """Records a view as a tensor's place.

        It counts as an image if it reads one as the same pixels and channels. A view of all of any
        other buffer, in order, counts as ONNX's layout.
        """
        tensor, image = self[name], self._images.get(view.buffer)
        batch, channels, height, width = tensor.nchw
        sizes = batch * height * width, self.builder.padded(channels)
        is_whole = image and (image.pixels, image.channels) == sizes and tensor.dtype == FLOAT32
        if image and is_whole and view == Strided.of_image(image, tensor):
            self.add(name, image)
            return
        is_plain = (
            view.buffer.size == tensor.size * view.dtype.itemsize
            and view.strides in ([], [1])
            and all(view.buffer.root is not image.buffer for image in self._joined.values())
        )
        self.add(name, Plain(view.buffer, view.dtype) if is_plain else view)

    def image(self, name: str) -> Image:
        for held in self._descriptors.get(name, ()):
            if isinstance(held, Image):
                return self._touch(name, held)
        self.written(name)
        image = self.new_image(name)
        self.to_image(name, image, self[name].nchw)
        return image

    def to_image(self, name: str, image: Image, nchw: tuple[int, int, int, int]) -> None:
        """Fills an image from the tensor in ONNX's layout, read as having this shape."""
        held, channels, plane = self.written(name), nchw[1], nchw[2] * nchw[3]
        view = None
        if isinstance(held, Strided) and held.dtype == image.dtype:
            view = held.transposed(nchw, (0, 2, 3, 1))
        if view and 0 < len(view.axes) < _MAX_RANK and view.sizes[-1] % channels == 0:
            *outer, (size, stride) = view.axes
            last = (size // channels, channels * stride), (channels, stride)
            view = view._replace(axes=(*outer, *last))
        else:
            plain = self.any_plain(name) if image.dtype == UINT8 else self.plain(name)
            view = Strided(*plain, ((nchw[0], channels * plane), (plane, 1), (channels, plane)))
        target = image.buffer, dense_strides([*view.sizes[:-1], image.pitch])
        self.builder.copy(view.sizes, (view.buffer, view.strides), target, image.dtype.itemsize)
        self._flip(name, image)

    def from_image(self, name: str, image: Image, nchw: tuple[int, int, int, int]) -> Plain:
        """Copies an image, read as having this shape, to the tensor in ONNX's layout."""
        plain = self.new_plain(name, self[name].dtype if image.dtype == UINT8 else FLOAT32)
        batch, channels, plane = *nchw[:2], nchw[2] * nchw[3]
        self.builder.copy(
            (batch, channels, plane),
            (image.buffer, (plane * image.pitch, 1, image.pitch)),
            (plain.buffer, (channels * plane, plane, 1)),
            image.dtype.itemsize,
        )
        self._flip(name, plain.as_row())
        return plain

    def plain(self, name: str, dtype: DType = FLOAT32) -> Plain:
        for held in self._descriptors.get(name, ()):
            if isinstance(held, Plain) and held.dtype == dtype:
                return self._touch(name, held)
        source = self.any_plain(name)
        if source.dtype == dtype:
            return source
        target, kind = self.new_plain(name, dtype), CONVERSIONS[source.dtype, dtype]
        layer = self.builder.layer(
            "Cast", source=source.buffer, target=target.buffer, conversion=kind
        )
        self.builder.spread(layer, self[name].size)
        return target

    def any_plain(self, name: str) -> Plain:
        """A tensor in ONNX's layout with no change of type, so that every bit is kept."""
        for held in self._descriptors.get(name) or [self.written(name)]:
            if isinstance(held, Plain):
                return self._touch(name, held)
        if isinstance(view := self.written(name), Strided):
            plain, size = self.new_plain(name, view.dtype), view.dtype.itemsize
            target = plain.buffer, dense_strides(view.sizes)
            self.builder.copy(view.sizes, (view.buffer, view.strides), target, size)
            return plain
        return self.from_image(name, self.image(name), self[name].nchw)

    def images(self, step: Step) -> dict[str, Image]:
        """The `source` and `target` of a kernel that turns one image into another.

        One channel stays in ONNX's layout, with a pitch of 1: padded, it would fill a vector.
        """
        if self[step.inputs[0]].nchw[1] == 1:
            sizes = self[step.inputs[0]].size, self[step.outputs[0]].size
            pairs = zip(self.arrays(step).items(), sizes, strict=True)
            return {key: Image(buffer, 1, size) for (key, buffer), size in pairs}
        return {"source": self.image(step.inputs[0]), "target": self.new_image(step.outputs[0])}

    def arrays(self, step: Step) -> dict[str, CpuBuffer]:
        """The `source` and `target` of a kernel that works on float32 in ONNX's layout."""
        source, target = self.plain(step.inputs[0]), self.new_plain(step.outputs[0])
        return {"source": source.buffer, "target": target.buffer}

    def raw_arrays(self, step: Step) -> tuple[CpuBuffer, CpuBuffer, int]:
        """The source, target and element size for a kernel that only copies elements."""
        source = self.any_plain(step.inputs[0])
        target = self.new_plain(step.outputs[0], source.dtype)
        return source.buffer, target.buffer, source.dtype.itemsize

    def _flip(self, name: str, copy: Image) -> None:
        """Flips the top bits of an int8 tensor after a change of layout: images are unsigned."""
        if bits := flip(self[name].dtype):
            table = self.builder.constant(np.arange(256, dtype=UINT8) ^ bits)
            self.builder.map("Lookup", copy, copy, table=table)

    def _touch(self, name: str, descriptor: Held) -> Held:
        self.builder.program.use(descriptor.buffer)
        self.touched.setdefault(name, descriptor)
        return descriptor
