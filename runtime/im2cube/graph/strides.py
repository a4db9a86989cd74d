"""Follows a tensor's elements through reshapes, transposes and slices, without moving any."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from im2cube.common.arrays import Shape, coalesce
from im2cube.model import Unhandled


class Factor(NamedTuple):
    """One loop over memory. The stride counts elements."""

    size: int
    stride: int


@dataclass(frozen=True)
class Strided:
    """Where a tensor's elements lie in another, dense one.

    Each axis is a nest of loops, outermost first, so two axes can be joined though they lie apart.
    What no such nest describes raises `Unhandled`.
    """

    axes: tuple[tuple[Factor, ...], ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape) -> "Strided":
        return cls(((Factor(math.prod(shape), 1),),)).reshaped(shape)

    @cached_property
    def shape(self) -> Shape:
        return tuple(math.prod(factor.size for factor in axis) for axis in self.axes)

    @property
    def factors(self) -> list[Factor]:
        """The fewest loops that visit its elements in row-major order."""
        loops = [factor for axis in self.axes for factor in axis]
        merged = coalesce([each.size for each in loops], [each.stride for each in loops])
        return [Factor(size, stride) for size, (stride,) in merged]

    def stride(self, axis: int) -> int:
        """The distance between neighbours along an axis, or 0 if it has one position."""
        if len(loops := Strided((self.axes[axis],)).factors) > 1:
            raise Unhandled("an axis has no one stride")
        return loops[0].stride if loops else 0

    def transposed(self, perm: Sequence[int]) -> "Strided":
        return replace(self, axes=tuple(self.axes[axis] for axis in perm))

    def reshaped(self, shape: Shape) -> "Strided":
        rest, axes = self.factors, []
        for wanted in reversed(shape):
            axis: list[Factor] = []
            while wanted > 1:
                size, stride = rest.pop()
                taken = min(size, wanted)
                if size % taken or wanted % taken:
                    raise Unhandled("a reshape cuts across a loop")
                if taken < size:
                    rest.append(Factor(size // taken, stride * taken))
                axis.insert(0, Factor(taken, stride))
                wanted //= taken
            axes.append(tuple(axis))
        return replace(self, axes=tuple(reversed(axes)))

    def sliced(self, axis: int, start: int, count: int) -> "Strided":
        stride = self.stride(axis)
        axes = (*self.axes[:axis], (Factor(count, stride),), *self.axes[axis + 1 :])
        return Strided(axes, self.offset + start * stride)

    def as_transpose(self) -> tuple[Shape, Shape]:
        """The shape to give the dense tensor and the `perm` that makes this of it, if unsliced."""
        factors = self.factors
        stored = sorted(factors, key=lambda factor: -factor.stride)
        return tuple(factor.size for factor in stored), tuple(map(stored.index, factors))
