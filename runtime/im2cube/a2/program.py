"""A Program, and the protocol of the drivers that run it: the card and the simulator.

A Program is everything that an A2 needs to run a graph, as plain data. A driver takes and returns
tensors as flat arrays of bytes.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from im2cube.a2.target.abi import Variants
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import TensorDesc
from im2cube.a2.target.user_kernel import UserKernel
from im2cube.common.arrays import Array
from im2cube.execution.device import PlanStep, Profile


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
class ProgramLaunch:
    """One call of a kernel by the host."""

    kernel: str | UserKernel  # a key of `kernels()`, or a user's
    cores: int  # Cube cores, Vector cores, or groups of one and two for a mixed kernel
    tiling: bytes
    # Indices into `Program.steps`, one for each phase. `TPipe::Reset` ends a phase.
    steps: tuple[int, ...]


@dataclass(frozen=True)
class ProgramStep:
    """One step of a Program, with where its tensors lie."""

    summary: PlanStep
    launches: tuple[
        ProgramLaunch, ...
    ]  # this step's share of `Program.launches`, to run on its own
    inputs: Mapping[str, Placed]
    outputs: Mapping[str, Placed]
    extras: Mapping[str, Placed] = field(default_factory=dict)  # as in `StepValues`


@dataclass(eq=False)
class Turns:
    """The right to use an arena, and a count of the runs that have."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    runs: int = 0  # lets a paused trace see that the arena was used meanwhile


@dataclass(eq=False)
class SharedArena:
    """An arena in which several Programs take turns.

    Their constants come first, each once, and are only ever added to. The activations of every
    Program begin where the room for constants ends.
    """

    constants: Array  # the bytes of that whole room
    size: int
    used: int = 0  # of the room
    offsets: dict[bytes, int] = field(default_factory=dict)  # of each constant, by its digest
    turns: Turns = field(default_factory=Turns)


@dataclass(frozen=True)
class Program:
    """A graph's launches, constants and memory plan, which either driver can run."""

    arena_bytes: int
    constants: bytes | memoryview  # at the start of the arena; kernels never write them
    launches: tuple[ProgramLaunch, ...]  # one inference
    steps: tuple[ProgramStep, ...]
    inputs: Mapping[str, Placed]
    outputs: Mapping[str, Placed]
    variants: Variants = field(default_factory=dict)
    # If it has this, `constants` holds those of the Programs that came before it too.
    shared: SharedArena | None = None
    own_bytes: Mapping[str, int] = field(default_factory=dict)  # as in `Executable.memory`

    @property
    def user_kernels(self) -> list[UserKernel]:
        launched = dict.fromkeys(launch.kernel for launch in self.launches)
        return [kernel for kernel in launched if isinstance(kernel, UserKernel)]

    def nodes(self, launch: ProgramLaunch) -> list[str]:
        """The ONNX nodes that a launch works on, for messages."""
        steps = dict.fromkeys(launch.steps)
        return [node for step in steps for node in self.steps[step].summary.nodes]


class Arena(Protocol):
    """A loaded Program: its memory, with the constants in place. One thread calls at a time."""

    @property
    def holdings(self) -> Mapping[int, int]:
        """The memory that it keeps in use, as in `Executable`."""

    def write(self, region: Region, data: Array) -> None: ...

    def read(self, region: Region) -> Array: ...

    def launch(self, launches: Sequence[ProgramLaunch]) -> None:
        """Run the launches in order, and wait for them."""

    def run_many(self, inputs: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        """Runs whole inferences, with data in the order of `Program.inputs` and `outputs`.

        Other calls may come between two results without harming either side.
        """

    def profile(self, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        """Device time of the Program and of each step, on the inputs last written."""

    def close(self) -> None: ...


class Driver(Protocol):
    """A card or the simulator: it has one chip, and loads Programs for it."""

    @property
    def name(self) -> str: ...

    @property
    def chip(self) -> Chip: ...

    def load(self, program: Program) -> Arena: ...

    def close(self) -> None: ...
