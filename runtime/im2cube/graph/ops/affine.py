from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from im2cube.common.arrays import Array
from im2cube.graph.ops.activation import Activation, WithEpilogue


class Linear(WithEpilogue):
    """An operator that a later scale and shift for each output channel can be folded into."""

    channel_axis: ClassVar[int] = 1
    is_batchwise = True

    @abstractmethod
    def scaled(self, scale: Array, shift: Array) -> Self: ...


@dataclass(frozen=True, eq=False)
class Affine(Linear):
    """x·scale + shift for each channel: a BatchNormalization that did not fold."""

    scale: Array  # [C]
    shift: Array  # [C]
    activation: Activation | None = None

    def scaled(self, scale: Array, shift: Array) -> Self:
        return replace(self, scale=self.scale * scale, shift=self.shift * scale + shift)
