"""How a lowering tells the schedule its ways to run a step, or several steps as one.

A module of `a2/ops` lists functions in `OFFERS`. Each looks over the whole graph, and yields an
`Offer` for every way that its kernels can run some of it. A fusion is an offer that spans several
steps. A step with no offer of its own goes to its `Lowering`, and counts as taking no time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias, TypeVar

from im2cube.a2.builder import Builder
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.splits import Split, output_splits
from im2cube.common.arrays import FLOAT16, DType
from im2cube.common.options import Options
from im2cube.graph import Graph, Operator, Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.lowering import Lowered, Lowering, Verdict

_Op = TypeVar("_Op", bound=Operator)
_SMALL_STEP_US = 1.0


@dataclass(frozen=True)
class A2Lowering(Lowering[Builder]):
    """A lowering that some of the session's options rule out."""

    allows: Callable[[Options], Verdict] = lambda options: True


@dataclass(frozen=True)
class Assignment:
    """A step, and how to lower it. `lower` holds the split and the tiles that were offered."""

    step: Step
    lower: Callable[[Builder], Lowered] | None = None  # None for the step's own `Lowering`
    # Whether its kernels heed `Stored.image_planes`. Any other step gets contiguous tensors.
    takes_image_pitch: bool = False
    # A grouped conv multiplies each group by zeros for the others, which makes NaN of an Inf.
    mixes_groups: bool = False
    saturates: bool = False  # it stores the largest number in place of an Inf


@dataclass(frozen=True)
class Code:
    """A large kernel's instructions, which each core fetches the first time that it runs them."""

    kernel: str
    dtype: DType  # each type has its own copy
    instructions: int  # that a stage must fetch after its barrier


@dataclass(frozen=True)
class Offer:
    """One way to run the graph's steps from `first` on, `span` of them."""

    first: int
    assignments: tuple[Assignment, ...]  # what is lowered in their place, in order
    cycles: float = 0  # an estimate, without the barrier before it
    # If it reads the last result under the split that wrote it, no barrier among all cores is due.
    reads: Mapping[str, Split | None] = field(default_factory=dict)
    writes: Split | None = None
    span: int = 1
    prefetch: float = 0  # the cycles of its own that a barrier among all cores would hide
    launches: bool = True  # a view launches nothing, and so waits at no barrier
    keeps: tuple[str, ...] = ()  # the kinds of split that a view's results have if its inputs do
    # An offer that leaves its activation to the next step is followed by one that takes it.
    leaves_activation: bool = False
    takes_activation: bool = False
    groups: Mapping[Code, int] = field(default_factory=dict)  # of cores, that run each
    ends_on_cube: bool = False  # no Vector core has work after the Cube's


@dataclass(frozen=True)
class OfferContext:
    """What offers are made for: a graph, on one chip, with the session's options."""

    graph: Graph
    chip: Chip
    options: Options

    @property
    def barrier_cycles(self) -> float:
        """The time of a barrier among all cores."""
        return self.options.barrier_us * self.chip.mhz

    @property
    def small_step_cycles(self) -> float:
        """The time of a stage that has next to no work."""
        return _SMALL_STEP_US * self.chip.mhz

    def idle_cube_cycles(self, step: Step) -> float:
        """How long the Cube cores are sure to be free before a step, while its input is gated."""
        return self.barrier_cycles if self.options.fuse and step.inputs[0] in self._gated else 0

    def steps_of(self, *kinds: type[_Op]) -> Iterator[tuple[int, Step, _Op]]:
        """The steps of these operators, each with its index in the graph and its operator."""
        for index, step in enumerate(self.graph.steps):
            if isinstance(step.op, kinds):
                yield index, step, step.op

    def average_after(self, index: int) -> Step | None:
        """The next step, if it is a global average of this one's result, in the same float type."""
        step, *following = self.graph.steps[index : index + 2]
        for pool in following:
            is_average = isinstance(pool.op, GlobalAverage) and pool.inputs == step.outputs
            if is_average and pool.types == step.types and not pool.is_quantized:
                return pool
        return None

    def activation_for_squeeze(self, index: int) -> Step | None:
        """The activation of a conv, if a squeeze of the one image that it makes could apply it."""
        step = self.graph.steps[index]
        if len(step.parts) != 2 or not isinstance(step.parts[-1].op, Activation):
            return None
        is_one_image = self.graph.tensors[step.outputs[0]].nchw[0] == 1
        is_summed = isinstance(step.op, Conv) and self.average_after(index)
        return step.parts[-1] if is_one_image and is_summed else None

    def splits(self, result: TensorDesc, cuts_row: bool = False) -> list[Split | None]:
        """The splits worth offering for a result. None lets the kernel share the work freely."""
        found = output_splits(result, self.chip, cuts_row) if self.options.fuse else []
        if self._has_integers and result.dtype == FLOAT16:  # two of its planes make one of int8
            odd = [each for each in found if each.by == "planes" and each.size % 2]
            found += (replace(each, size=each.size + 1) for each in odd)
        return [None, *found]

    @cached_property
    def _gated(self) -> set[str]:
        return {step.outputs[0] for _, step, op in self.steps_of(Binary) if op == Binary("mul")}

    @cached_property
    def _has_integers(self) -> bool:
        return any(step.is_quantized for step in self.graph.steps)


def planar_descs(step: Step, graph: Graph) -> tuple[TensorDesc, TensorDesc]:
    """The descriptors of a step's first input and first output, in the planar layout."""
    return (
        TensorDesc(Layout.PLANAR, step.types.input, graph.tensors[step.inputs[0]].nchw),
        TensorDesc(Layout.PLANAR, step.types.output, graph.tensors[step.outputs[0]].nchw),
    )


Offers: TypeAlias = Callable[[OfferContext], Iterable[Offer]]
