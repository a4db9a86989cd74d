"""A tensor whose elements lie in another's memory, so that Reshape and Transpose copy nothing."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from im2cube.common.arrays import DType, coalesce
from im2cube.cpu.plan.program import Buffer

Axis: TypeAlias = tuple[int, int]  # a size, and a stride in elements


class Strided(NamedTuple):
    """Its axes give the elements in ONNX's order. They need not be those of the tensor's shape."""

    buffer: Buffer
    dtype: DType
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, buffer: Buffer, dtype: DType, axes: Iterable[Axis]) -> "Strided":
        """The view with as few axes as can be."""
        given = list(axes)
        merged = coalesce([size for size, _ in given], [stride for _, stride in given])
        return cls(buffer, dtype, tuple((size, stride) for size, (stride,) in merged))

    @property
    def sizes(self) -> list[int]:
        return [size for size, _ in self.axes]

    @property
    def strides(self) -> list[int]:
        return [stride for _, stride in self.axes]

    def transposed(self, shape: Sequence[int], order: Sequence[int]) -> "Strided | None":
        """None if an axis of `shape` would end in the middle of one of these."""
        rest, parts = list(self.axes), []
        for wanted in shape:
            part: list[Axis] = []
            while wanted > 1:
                size, stride = rest.pop(0)
                if (taken := math.gcd(size, wanted)) < min(size, wanted):
                    return None
                part.append((taken, stride * (size // taken)))
                rest[:0] = [(size // taken, stride)] * (taken < size)
                wanted //= taken
            parts.append(part)
        return self.of(self.buffer, self.dtype, (axis for i in order for axis in parts[i]))
