"""What the card and the simulator both offer. All data are flat arrays of bytes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from im2cube.a2.program import Launch, Program, Region
from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array
from im2cube.execution.device import Profile


class Arena(Protocol):
    """A loaded Program: its memory, with the constants in place. One thread calls at a time."""

    def write(self, region: Region, data: Array) -> None: ...

    def read(self, region: Region) -> Array: ...

    def launch(self, launches: Sequence[Launch]) -> None:
        """Run the launches in order, and wait for them."""

    def run_many(self, inputs: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        """Whole inferences, with data in the order of `Program.inputs` and `Program.outputs`.

        Other calls may come between two results without harming either side.
        """

    def profile(self, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        """Device time of the Program and of each step, on the inputs last written."""

    def close(self) -> None: ...


class Driver(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def chip(self) -> Chip: ...

    def load(self, program: Program) -> Arena: ...

    def close(self) -> None: ...
