"""The terms in which an operator says which axes it works along.

It works along an axis if it combines or moves elements on it, or tells them apart by position.
`execution/batching.py` changes a model's batch size only if no node works along the batch's axis.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from im2cube.common.arrays import Shape
from im2cube.model import NodeContext

# Gives the axes that a node works along, for its input at this position.
WorkedAxes: TypeAlias = Callable[[NodeContext, int], Iterable[int]]


def no_axes(context: NodeContext, index: int) -> tuple[()]:
    """The axes of an operator that treats each element alone, or only gives it another place."""
    return ()


def all_axes(context: NodeContext, index: int) -> range:
    """Every axis of the input. It is safe for any operator, but then no batch size may change."""
    return range(len(context.shape(index)))


def data_axes(axes: Callable[[NodeContext], Iterable[int]]) -> WorkedAxes:
    """These axes of the first input. The others are weights or settings, which it reads whole."""
    return lambda context, index: all_axes(context, index) if index else axes(context)


def axes_from(first: int) -> WorkedAxes:
    """The first input's axes from this one on, and all of the other inputs'."""
    return data_axes(lambda context: all_axes(context, 0)[first:])


def changed_axes(flags: Callable[[NodeContext], Iterable[object]]) -> WorkedAxes:
    """The first input's axes whose flags are true, and all of the other inputs'."""
    return data_axes(lambda context: [axis for axis, flag in enumerate(flags(context)) if flag])


def attribute_axis(default: int) -> WorkedAxes:
    """The one axis that the node's attribute `axis` gives, in each of its inputs."""
    return lambda context, _: [context.axis(context.attribute("axis", default))]


image_axes = axes_from(1)  # an image's channels, rows and columns


@dataclass(frozen=True)
class BatchPlace:
    """Where a tensor has its batch.

    `axis` counts through `outer` things, then the items, then whatever else was folded into it.
    """

    axis: int = 0
    outer: int = 1

    def before(self, shape: Shape) -> int:
        """How many times the batch comes round, as the elements are read in order."""
        return math.prod(shape[: self.axis]) * self.outer


def reshaped_place(shape: Shape, axis: int, before: int, batch: int) -> BatchPlace | None:
    """The place on this axis of a reshaped tensor, if the batch falls wholly within it."""
    outer, rest = divmod(before, math.prod(shape[:axis]))
    if outer and not rest and shape[axis] % (outer * batch) == 0:
        return BatchPlace(axis, outer)
    return None


@dataclass(frozen=True)
class ShapeInput:
    """The input that holds a node's output shape, into which exporters write the batch size."""

    index: int
    # Finds which of its entries holds the batch, if any, from the batch's place in the first
    # input and the batch's size.
    batch_entry: Callable[[NodeContext, BatchPlace, int], int | None]
