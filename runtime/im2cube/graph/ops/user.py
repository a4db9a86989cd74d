"""The operator of every step that a user's kernel computes. `im2cube.extend` imports its nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import Self

from im2cube.common.arrays import DType
from im2cube.graph import Operator
from im2cube.model import Tensor


class Call(NamedTuple):
    """How a user's kernel is launched for one node."""

    source: Path
    kernel: str
    blocks: int
    arguments: Sequence[Any]
    workspace: int | None  # bytes; with None, the kernel has no such parameter
    auto_sync: bool


@dataclass(frozen=True)
class UserOperator(Operator):
    """It takes and gives its tensors in the model's own types, whatever the precision."""

    reads_integers = True
    reads_constants = True

    name: str
    call: Callable[[], Call]  # runs the user's code, so only a device with the kernel asks
    has_input: tuple[bool, ...]  # for each of the node's
    results: tuple[Tensor, ...]  # all that the kernel writes
    tolerance: float = 0.0  # as in `CustomOp`
    wanted: tuple[int, ...] = (0,)  # which of those are the step's outputs

    @property
    def title(self) -> str:
        return self.name

    def with_outputs(self, wanted: Sequence[int]) -> Self:
        return replace(self, wanted=tuple(wanted))

    def working_type(self, requested: DType, source: Tensor) -> DType:
        return self.results[self.wanted[0]].dtype
