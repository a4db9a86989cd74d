"""A Program: everything that an A2 needs to run a graph, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from im2cube.a2.target.layouts import TensorDesc
from im2cube.a2.target.variants import Variants
from im2cube.common.arrays import Array
from im2cube.execution.device import PlanStep


@dataclass(frozen=True)
class Region:
    """Bytes of the arena, the one allocation of global memory that a Program uses."""

    offset: int
    size: int


@dataclass(frozen=True)
class Placed:
    """A tensor in the arena."""

    region: Region
    desc: TensorDesc
    # Of a batch in some planes of a wider tensor, in bytes. `region` is then its first image.
    image_pitch: int = 0
    channels: tuple[int, ...] | None = None  # as in `Tensor`

    @property
    def pieces(self) -> list["Placed"]:
        """The contiguous tensors whose bytes, end to end, are this one's."""
        if not self.image_pitch:
            return [self]
        offsets = (self.region.offset + n * self.image_pitch for n in range(self.desc.nchw[0]))
        return [Placed(Region(at, self.region.size), self.desc.resized(0, 1)) for at in offsets]

    def unpack(self, data: Array) -> Array:
        """A copy of its values as [N, C, H, W], without any gaps in the channels."""
        values = self.desc.unpack(data, self.desc.nchw)
        return values.copy() if self.channels is None else values.take(self.channels, axis=1)


@dataclass(frozen=True)
class Launch:
    kernel: str  # a key of `kernels()`
    cores: int  # Cube cores, Vector cores, or groups of one and two for a mixed kernel
    tiling: bytes
    # Indices into `Program.steps`, one for each phase. `TPipe::Reset` ends a phase.
    steps: tuple[int, ...]


@dataclass(frozen=True)
class ProgramStep:
    summary: PlanStep
    launches: tuple[Launch, ...]  # this step's share of `Program.launches`, to run on its own
    inputs: Mapping[str, Placed]
    outputs: Mapping[str, Placed]
    extras: Mapping[str, Placed] = field(default_factory=dict)  # as in `StepValues`


@dataclass(frozen=True)
class Program:
    arena_bytes: int
    constants: bytes  # at the start of the arena; kernels never write them
    launches: tuple[Launch, ...]  # one inference
    steps: tuple[ProgramStep, ...]
    inputs: Mapping[str, Placed]
    outputs: Mapping[str, Placed]
    variants: Variants = field(default_factory=dict)

    def nodes(self, launch: Launch) -> list[str]:
        """The ONNX nodes that a launch works on, for messages."""
        steps = dict.fromkeys(launch.steps)
        return [node for step in steps for node in self.steps[step].summary.nodes]
