"""What is known of a tensor before anything runs, and the types that a step computes in."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from im2cube.common.arrays import FLOAT32, Array, DType, Shape, precision_name


@dataclass(frozen=True)
class Quantization:
    """A scale, which is a positive float32, and a zero point.

    An integer q stands for (q − zero_point)·scale.
    """

    scale: float
    zero_point: int

    def quantize(self, values: ArrayLike, dtype: DType) -> Array:
        limits = np.iinfo(dtype)
        with np.errstate(over="ignore"):
            steps = np.rint(np.asarray(values, FLOAT32) / np.float32(self.scale))
        return np.asarray(np.clip(steps + self.zero_point, limits.min, limits.max), dtype)

    def dequantize(self, values: ArrayLike) -> Array:
        steps = np.asarray(values, FLOAT32) - np.float32(self.zero_point)
        return np.asarray(steps * np.float32(self.scale))

    def saturates_at(self, limits: tuple[float, float], dtype: DType) -> bool:
        """Whether its range lies within the limits, so that clipping to them changes nothing."""
        ends = np.iinfo(dtype)
        return bool(self.quantize(limits, dtype).tolist() == [ends.min, ends.max])

    def share_outside(self, values: Array, dtype: DType) -> float:
        """The share of real values that saturate, and so are off by more than half a step."""
        ends = np.iinfo(dtype)
        low, high = self.dequantize([ends.min - 0.5, ends.max + 0.5])
        return np.count_nonzero((values < low) | (values > high)) / max(values.size, 1)


@dataclass(frozen=True)
class Tensor:
    """A tensor's shape and type, and how a device's copy differs from ONNX's."""

    shape: Shape
    dtype: DType
    # Set where a Transpose was absorbed: ONNX's value is this tensor transposed by `axes`.
    axes: tuple[int, ...] | None = None
    # Set on an 8-bit tensor, if its writer and all its readers agree on it.
    quantization: Quantization | None = None
    # Set where gaps were left in the channels: the place of each of ONNX's.
    channels: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nchw(self) -> tuple[int, int, int, int]:
        """The same elements as an image: axis 1 is channels, and the last axis after it width."""
        if len(self.shape) < 2:
            return 1, self.size, 1, 1
        batch, channels, *plane = self.shape
        return batch, channels, math.prod(plane[:-1]), math.prod(plane[-1:])

    @property
    def without_gaps(self) -> "Tensor":
        if self.channels is None:
            return self
        shape = self.shape[0], len(self.channels), *self.shape[2:]
        return replace(self, shape=shape, channels=None)

    def to_onnx(self, value: Array) -> Array:
        return value if self.axes is None else value.transpose(self.axes)

    def from_onnx(self, value: Array) -> Array:
        if self.axes is None:
            return value
        return value.transpose([self.axes.index(axis) for axis in range(len(self.axes))])


@lru_cache(4096)
def plain_tensor(shape: Shape, dtype: DType) -> Tensor:
    """A tensor as ONNX has it. Equal ones are one object, since each plan keeps hundreds."""
    return Tensor(tuple(map(int, shape)), dtype)


@dataclass(frozen=True)
class Types:
    """The types that a step converts its inputs and weights to, sums in, and stores."""

    input: DType
    weight: DType
    accumulator: DType
    output: DType

    @classmethod
    def of(cls, dtype: DType) -> "Types":
        """One float type throughout, with sums in fp32."""
        return cls(dtype, dtype, FLOAT32, dtype)

    @property
    def precision(self) -> str:
        """The name of the narrowest type, which is what reports show."""
        return precision_name(min(self.input, self.weight, self.output, key=lambda t: t.itemsize))
