"""A Cast from uint8, alone or with all that turns stored pixels into a network's input."""

from collections.abc import Sequence
from dataclasses import dataclass

from im2cube.common.arrays import Array, Shape
from im2cube.graph import Graph, Operator, Step
from im2cube.graph.ops.resize import Taps
from im2cube.graph.ranges import Range, applied

MAX_CHANNELS = 4
_BYTES = Range(0.0, 255.0)


@dataclass(frozen=True)
class CastBytes(Operator):
    """A cast from uint8 to floats, in any shape."""

    reads_integers = True
    is_batchwise = True

    @property
    def title(self) -> str:
        return "Cast"

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return _BYTES


@dataclass(frozen=True, eq=False)
class ReadImage(Operator):
    """A uint8 image as NCHW floats: sampled, then scaled and shifted for each output channel."""

    channels_last: bool  # the input is NHWC
    channels: Array  # of the input, for each of the output
    rows: Taps
    columns: Taps
    scale: Array
    shift: Array

    reads_integers = True
    is_batchwise = True
    is_fp32_inside = True

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return applied("add", applied("mul", _BYTES, Range.of(self.scale)), Range.of(self.shift))

    def input_sizes(self, shape: Shape) -> Shape:
        """The channels, height and width of an input of this shape."""
        return (shape[3], *shape[1:3]) if self.channels_last else shape[1:]

    def input_strides(self, shape: Shape) -> tuple[int, int, int]:
        """The input's strides from one channel, row and column to the next."""
        channels, height, width = self.input_sizes(shape)
        return (1, width * channels, channels) if self.channels_last else (height * width, width, 1)
