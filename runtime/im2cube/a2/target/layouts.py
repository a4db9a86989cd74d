"""How a tensor lies in global memory: its layout, and the type that it is held in.

The Cube has no uint8, so a quantized uint8 tensor is held as int8, 128 lower: its top bit flipped.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from im2cube.a2.target.sizes import DATABLOCK
from im2cube.common.arrays import INT8, UINT8, Array, DType, Shape
from im2cube.common.integers import ceil_div
from im2cube.model import Quantization, Tensor


class Layout(Enum):
    PLAIN = "ND"  # row-major, as ONNX has it
    # [N][C1][H][W][C0]. Unused lanes may hold anything: see `a2/moves/relayout.py`.
    PLANAR = "NC1HWC0"
    C04 = "NHWC4"  # at most four channels, zero-filled to four: an RGB stem's input


def c0_of(dtype: DType) -> int:
    """C0: the number of elements in one datablock of 32 bytes."""
    return DATABLOCK // dtype.itemsize


def shift(old: DType, new: DType) -> int:
    """The number that is added to each value when its tensor goes from one type to another."""
    return {(UINT8, INT8): -128, (INT8, UINT8): 128}.get((old, new), 0)


def shifted(values: Array, dtype: DType) -> Array:
    """8-bit values as a tensor of the other sign holds them. Any others stay as they are."""
    return (
        (values.view(UINT8) ^ UINT8.type(128)).view(dtype) if shift(values.dtype, dtype) else values
    )


@dataclass(frozen=True)
class TensorDesc:
    """A tensor descriptor: the layout, the type, and the shape seen as [N, C, H, W]."""

    layout: Layout
    dtype: DType
    nchw: tuple[int, int, int, int]

    @property
    def c0(self) -> int:
        """Channels that lie side by side."""
        return {Layout.PLAIN: 1, Layout.PLANAR: c0_of(self.dtype), Layout.C04: 4}[self.layout]

    @property
    def c1(self) -> int:
        return ceil_div(self.nchw[1], self.c0)

    @property
    def unused_lanes(self) -> int:
        """The number of lanes in the last plane that lie past the last channel."""
        return -self.nchw[1] % self.c0

    @property
    def pixels(self) -> int:
        return self.nchw[2] * self.nchw[3]

    @property
    def size(self) -> int:
        """The number of elements, padding channels included."""
        return math.prod((self.nchw[0], self.c1, self.pixels, self.c0))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def plane_bytes(self) -> int:
        return self.pixels * self.c0 * self.dtype.itemsize

    def resized(self, axis: int, size: int) -> "TensorDesc":
        n, c, h, w = (size if i == axis else old for i, old in enumerate(self.nchw))
        return TensorDesc(self.layout, self.dtype, (n, c, h, w))

    def pack(self, array: Array) -> Array:
        """The bytes of an array in this layout and type."""
        batch, channels, _, _ = self.nchw
        padded = np.zeros((batch, self.c1 * self.c0, self.pixels), self.dtype)
        with np.errstate(over="ignore"):  # `validate` reports the infinities
            padded[:, :channels] = shifted(array, self.dtype).reshape(batch, channels, self.pixels)
        planar = padded.reshape(batch, self.c1, self.c0, self.pixels).swapaxes(2, 3)
        return np.ascontiguousarray(planar).reshape(-1).view(np.uint8)

    def unpack(self, data: Array, shape: Shape) -> Array:
        """The array that bytes in this layout and type stand for."""
        batch, channels, _, _ = self.nchw
        planar = data.view(self.dtype).reshape(batch, self.c1, self.pixels, self.c0)
        padded = planar.swapaxes(2, 3).reshape(batch, self.c1 * self.c0, self.pixels)
        return padded[:, :channels].reshape(shape)


def as_stored(quantization: Quantization, declared: DType, stored: DType) -> Quantization:
    """The scale and zero point of a tensor that is held in another type than it was declared in."""
    return replace(quantization, zero_point=quantization.zero_point + shift(declared, stored))


def as_int8(tensor: Tensor) -> Quantization:
    """The scale and zero point of a quantized step's input or output, as the chip holds it."""
    assert tensor.quantization
    return as_stored(tensor.quantization, tensor.dtype, INT8)


def quantizer_fields(quantization: Quantization) -> dict[str, float]:
    """The fields of a `QuantizerTiling`."""
    return {"scale": quantization.scale, "zeroPoint": quantization.zero_point}
