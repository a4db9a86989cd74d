"""The step behind every operator that joins, cuts, pads or repeats tensors; Concat and Split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import Array, Shape
from im2cube.errors import ModelError
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import attribute_axis
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ranges import Range, hull
from im2cube.graph.rounding import EXACT
from im2cube.model import NodeContext, indexing
from im2cube.model.indexing import with_size
from im2cube.model.limits import check_size


class Run(NamedTuple):
    """A stretch of `length` positions, from `start` in one source to `to` in the result."""

    source: int  # -1 for the fill value
    start: int
    to: int
    length: int


def find_runs(indices: Array, sizes: Sequence[int]) -> list[Run]:
    """The longest runs in indices into sources of these sizes, laid end to end."""
    starts = np.cumsum([0, *sizes])
    sources = np.searchsorted(starts, indices, side="right") - 1
    continues = (np.diff(sources) == 0) & ((np.diff(indices) == 1) | (indices[1:] < 0))
    firsts = np.flatnonzero(np.r_[True, ~continues])
    offsets = np.maximum(indices[firsts] - starts[sources[firsts]], 0)
    fields = sources[firsts], offsets, firsts, np.diff(firsts, append=len(indices))
    return list(map(Run, *(each.tolist() for each in fields)))


@dataclass(frozen=True, eq=False)
class Gather(Operator):
    """A copy of elements at fixed indices, which joins, cuts, pads or repeats tensors.

    Along `axis`, element j of output i is element `indices[i][j]` of the inputs laid end to end.
    Each output is then indexed on the axes of `others`, in their order. An index of -1 gives
    `fill`. All tensors have the same rank.
    """

    axis: int
    indices: tuple[Array, ...]
    others: Mapping[int, Array] = field(default_factory=dict)
    fill: float = 0

    moves_data = True
    reads_constants = True

    @property
    def is_on_channels(self) -> bool:
        return self.axis == 1 and not self.others

    @property
    def fills(self) -> bool:
        return any((each < 0).any() for each in (*self.indices, *self.others.values()))

    def title_of(self, step: Step, graph: Graph) -> str:
        """The step's ONNX operators, unless it is only a part of a node, such as a 3-D Conv."""
        is_part = not graph.decomposed.keys().isdisjoint(step.nodes)
        return self.title if is_part else graph.onnx_name(step)

    def by_axis(self, output: int = 0) -> dict[int, Array]:
        return {self.axis: self.indices[output], **self.others}

    def transposed(self, perm: Sequence[int]) -> Self:
        """The operator for inputs, and so outputs, that are transposed by `perm`."""
        others = {perm.index(axis): indices for axis, indices in self.others.items()}
        return replace(self, axis=perm.index(self.axis), others=others)

    def rounded_constants(self) -> Sequence[Array]:
        return [np.array(self.fill)] if self.fills else []

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return hull((*inputs, *map(Range.of, self.rounded_constants())))

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        shapes = [graph.tensors[name].shape for name in step.inputs]
        first = sum(shape[self.axis] for shape in shapes[:index])
        taken = {self.axis: np.concatenate(self.indices) - first, **self.others}
        return all(np.isin(range(shapes[index][axis]), each).all() for axis, each in taken.items())

    def sliced(self, step: Step) -> tuple[int, Array] | None:
        is_slice = len(step.inputs) == 1 and not self.others
        return (self.axis, np.concatenate(self.indices)) if is_slice else None

    def with_outputs(self, wanted: Sequence[int]) -> Self:
        return replace(self, indices=tuple(self.indices[index] for index in wanted))

    def keeps_items_apart(self, step: Step, graph: Graph) -> bool:
        has_constant = any(name in graph.constants for name in step.inputs)
        return not has_constant and 0 not in self.by_axis()

    def with_channels(self, step: Step, graph: Graph, taken: Array) -> Self | None:
        return None if 1 in self.by_axis() else self


def gathered(
    context: NodeContext,
    shape: Shape,
    changed: Sequence[bool],
    indices: Callable[[int], Array],
    fill: float = 0,
) -> Imported:
    """Imports a node that reads its first input at `indices(axis)` along each changed axis."""
    check_size("the output", shape, context.dtype)
    axes = [axis for axis in range(len(shape)) if changed[axis]]
    if not axes:
        return Imported(Reshape(), [shape])
    # What shrinks goes first. Inner axes move in short runs, so they go while the tensor is small.
    grows = [new > old for new, old in zip(shape, context.shape(), strict=True)]
    first, *rest = sorted(axes, key=lambda axis: (grows[axis], -axis if grows[axis] else axis))
    others = {axis: indices(axis) for axis in rest}
    return Imported(Gather(first, (indices(first),), others, fill), [shape])


def _concat(context: NodeContext) -> Imported:
    axis = context.axis(context.attribute("axis"))
    tensors = [context.tensors[name] for name in context.node.inputs]
    if len({(len(t.shape), with_size(t.shape, axis, 0), t.dtype) for t in tensors}) > 1:
        given = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors)
        raise ModelError(f"the inputs may differ only on axis {axis}; got {given}")
    shape = with_size(context.shape(), axis, sum(tensor.shape[axis] for tensor in tensors))
    check_size("the output", shape, context.dtype)
    operands = [index for index, tensor in enumerate(tensors) if tensor.size]
    if len(operands) <= 1:
        return Imported(Reshape(), [shape], operands)
    return Imported(Gather(axis, (np.arange(shape[axis]),)), [shape], operands)


def _split(context: NodeContext) -> Imported:
    axis, ranges = indexing.split_ranges(context)
    op = Gather(axis, tuple(map(indexing.to_indices, ranges)))
    return Imported(op, [with_size(context.shape(), axis, len(part)) for part in ranges])


ONNX_OPS = (
    OnnxOp("Concat", attribute_axis(0), EXACT, _concat, takes_either_layout=True),
    OnnxOp("Split", attribute_axis(0), EXACT, _split, is_parametric=True, takes_either_layout=True),
)
