"""The forms in which a graph's tensors are held, each made when a step first needs it."""

from typing import NamedTuple, TypeAlias

from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, DType
from im2cube.cpu import layers
from im2cube.cpu.builder import Builder
from im2cube.cpu.layers import Buffer, Conversion, Image
from im2cube.graph.steps import Graph
from im2cube.graph.tensors import Tensor

CONVERSIONS = {
    (FLOAT16, FLOAT32): Conversion.from_half,
    (FLOAT32, FLOAT16): Conversion.to_half,
    (BFLOAT16, FLOAT32): Conversion.from_bfloat,
    (FLOAT32, BFLOAT16): Conversion.to_bfloat,
}


class Plain(NamedTuple):
    """ONNX's layout, in the tensor's own type or in float32."""

    buffer: Buffer
    dtype: DType


Form: TypeAlias = Plain | Image


def buffer_of(form: Form) -> Buffer:
    assert form.buffer is not None
    return form.buffer


def decode(form: Form, tensor: Tensor, data: Array) -> Array:
    """A copy of the tensor, from the bytes of its buffer."""
    if isinstance(form, Plain):
        return data.view(form.dtype).reshape(tensor.shape).copy()
    batch, channels, height, width = tensor.nchw
    pixels = data.view(FLOAT32).reshape(batch, height, width, form.pitch)
    return pixels[..., :channels].transpose(0, 3, 1, 2).copy().reshape(tensor.shape)


class Tensors:
    def __init__(self, builder: Builder, graph: Graph) -> None:
        self.builder = builder
        self.graph = graph
        self._forms: dict[str, list[Form]] = {}  # the one that was written comes first
        self.touched: dict[str, Form] = {}  # a form of each tensor that this step keeps alive
        self.inputs = {name: self.new_plain(name, self[name].dtype).buffer for name in graph.inputs}

    def __getitem__(self, name: str) -> Tensor:
        return self.graph.tensors[name]

    def add(self, name: str, form: Form) -> None:
        self._forms.setdefault(name, []).append(form)
        self._touch(name, form)

    def new_plain(self, name: str, dtype: DType = FLOAT32) -> Plain:
        plain = Plain(Buffer(self[name].size * dtype.itemsize), dtype)
        self.add(name, plain)
        return plain

    def new_image(self, name: str) -> Image:
        batch, channels, height, width = self[name].nchw
        image = self.builder.image(batch * height * width, channels)
        self.add(name, image)
        return image

    def has_image(self, name: str) -> bool:
        return any(isinstance(form, Image) for form in self._forms.get(name, ()))

    def written(self, name: str) -> Form:
        """The form that the tensor came in."""
        if name not in self._forms:
            value = self.graph.constants[name]
            self.add(name, Plain(self.builder.constant(value), value.dtype))
        self._touch(name, self._forms[name][0])
        return self._forms[name][0]

    def image(self, name: str) -> Image:
        for form in self._forms.get(name, ()):
            if isinstance(form, Image):
                self._touch(name, form)
                return form
        source, image = self.plain(name).buffer, self.new_image(name)
        batch, channels, height, width = self[name].nchw
        plane = height * width
        self.builder.copy(
            (batch, plane, channels),
            (source, (channels * plane, 1, plane)),
            (buffer_of(image), (plane * image.pitch, image.pitch, 1)),
        )
        return image

    def plain(self, name: str, dtype: DType = FLOAT32) -> Plain:
        for form in self._forms.get(name, ()):
            if isinstance(form, Plain) and form.dtype == dtype:
                self._touch(name, form)
                return form
        source = self.any_plain(name)
        if source.dtype == dtype:
            return source
        target = self.new_plain(name, dtype)
        cast = layers.Cast(source.buffer, target.buffer, CONVERSIONS[source.dtype, dtype])
        self.builder.spread(cast, self[name].size)
        return target

    def any_plain(self, name: str) -> Plain:
        """ONNX's layout with no change of type, so every bit is kept."""
        for form in self._forms.get(name) or [self.written(name)]:
            if isinstance(form, Plain):
                self._touch(name, form)
                return form
        image, plain = self.image(name), self.new_plain(name)
        batch, channels, height, width = self[name].nchw
        plane = height * width
        self.builder.copy(
            (batch, channels, plane),
            (buffer_of(image), (plane * image.pitch, 1, image.pitch)),
            (plain.buffer, (channels * plane, plane, 1)),
        )
        return plain

    def _touch(self, name: str, form: Form) -> None:
        self.builder.program.use(buffer_of(form))
        self.touched.setdefault(name, form)
