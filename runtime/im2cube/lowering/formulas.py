"""A formula as passes over memory, for any back end.

In a pass, each tile is loaded, computed and stored with no regard to the others, so a reduction is
part of a pass only if its axes fit one tile. A longer one first gets a pass of its own, which
stores a partial result for each tile. Sums are therefore trees, as `sum_depth` assumes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any, Protocol

from im2cube.common.arrays import BOOL, FLOAT32, Array, DType, Shape, contiguous_runs, dense_strides
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import Graph, Step, terms
from im2cube.graph.ops.formula import Formula
from im2cube.graph.terms import Activate, Constant, Input, Reduce, Term
from im2cube.lowering.registry import Refusal, Verdict
from im2cube.model.indexing import with_rank

_WIDEST_COLUMNS = 256  # a tile that is reduced down its rows should have many of them


@dataclass(frozen=True, eq=False)
class View(Term):
    """An array in a device's memory. Its last axis is contiguous, or has a size of 1."""

    place: Any
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]  # in elements
    # Along this axis it holds a partial result for each tile. A tile writes one, or reads them all.
    partial_axis: int | None = None

    @classmethod
    def dense(cls, place: Any, dtype: DType, shape: Shape) -> "View":
        return cls(place, dtype, shape, dense_strides(shape))

    def spans(self, axis: int) -> bool:
        return self.shape[axis] > 1 and axis != self.partial_axis

    @property
    def walk(self) -> tuple[int, ...]:
        """Its strides, with 0 along the axes that it does not span."""
        return tuple([self.strides[a] * self.spans(a) for a in range(-len(self.shape), 0)])


@dataclass(frozen=True)
class MemoryPass:
    """One pass over memory, which computes a term and stores it, tile by tile.

    The leaves of the term are numbers, and views of one rank. Axes count from the end.
    """

    result: Term
    target: View

    @cached_property
    def sources(self) -> list[View]:
        return [term for term in terms.in_order(self.result) if isinstance(term, View)]

    @property
    def axes(self) -> range:
        return range(-len(self.target.shape), 0)

    @cached_property
    def shape(self) -> Shape:
        shape = [1] * len(self.target.shape)
        for view in (*self.sources, self.target):
            for axis, size in enumerate(view.shape, -len(view.shape)):
                if size > shape[axis] and axis != view.partial_axis:
                    shape[axis] = size
        return tuple(shape)

    @cached_property
    def reduced(self) -> set[int]:
        return {axis for term in terms.reductions(self.result) for axis in term.axes}

    @cached_property
    def whole(self) -> set[int]:
        """The axes that a tile must cover."""
        return {a for term in _pending(self.result) for a in term.axes} - {self.target.partial_axis}

    def tile(self, axes: Sequence[int], elements: int, unit: int) -> Shape:
        """A tile of about so many elements, filled along `axes` in turn. Rows pad to `unit`."""
        tile = [
            size if a in self.whole else 1 for a, size in zip(self.axes, self.shape, strict=True)
        ]
        for axis in (axis for axis in axes if axis not in self.whole):
            room = elements // (
                math.prod(tile[:-1]) * (1 if axis == -1 else round_up(tile[-1], unit))
            )
            if axis == -1:
                room = min(room, _WIDEST_COLUMNS) if self.reduced - {-1} else room
            least, multiple = (unit, unit) if axis == -1 else (1 + (axis in self.reduced), 1)
            pieces = ceil_div(self.shape[axis], max(room // multiple * multiple, least))
            tile[axis] = min(
                round_up(ceil_div(self.shape[axis], pieces), multiple), self.shape[axis]
            )
        return tuple(tile)

    def counts(self, tile: Shape) -> Shape:
        """The tiles along each axis."""
        return tuple(map(ceil_div, self.shape, tile))

    def steps(self, view: View, tile: Shape) -> list[int]:
        """How many elements a view's tile moves on by, along each axis."""
        writes = view.partial_axis if view is self.target else None
        return [view.strides[a] * (tile[a] if view.spans(a) else a == writes) for a in self.axes]


class FormulaViews(ABC):
    """A formula's inputs, constants and result as views, in the layout that a back end picks."""

    def __init__(self, formula: Formula, inputs: tuple[str, ...], step: Step, graph: Graph) -> None:
        self._formula, self._inputs, (self._output,) = formula, inputs, step.outputs
        self._is_bool = {n: graph.tensors[n].dtype == BOOL for n in (*inputs, self._output)}
        self.domain = formula.domain(inputs, graph.tensors)
        self._rank = len(self.domain)
        self._shape = with_rank(formula.shape(inputs, graph.tensors), self._rank)  # of the result

    def result(self) -> Term:
        """The formula with views for its leaves. Each input is read once.

        In memory a bool is 0 or 1, and among the terms it is a mask.
        """

        @cache
        def read(index: int) -> Term:
            view = self._input(index)
            return terms.apply("less", 0.0, view) if self._is_bool[self._inputs[index]] else view

        def bind(term: Term) -> Term:
            if isinstance(term, Constant):
                return self._constant(term.value.reshape(with_rank(term.value.shape, self._rank)))
            if isinstance(term, Input):
                return read(term.index)
            if isinstance(term, Reduce):
                return replace(term, axes=self._reduced_axes(term.axes))
            return term

        result = terms.rewrite(self._formula.result, bind)
        return terms.apply("and", result, 1.0) if self._is_bool[self._output] else result

    @abstractmethod
    def _input(self, index: int) -> Term:
        """The term that reads one of the formula's inputs."""

    @abstractmethod
    def _constant(self, value: Array) -> View:
        """A constant, stored in the device's memory. It has the rank of the domain."""

    @abstractmethod
    def _reduced_axes(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """The axes of the views that stand for these axes of ONNX's."""


def accepts_formula(
    formula: Formula, domain: Shape, has_kernel: Callable[[str], object], most_axes: int
) -> Verdict:
    """Whether a back end has each of a formula's activations, and can walk all of its axes."""
    for term in terms.in_order(formula.result):
        if isinstance(term, Activate) and not has_kernel(term.kind):
            return Refusal(f"no kernel for {term.kind}")
    return sum(size > 1 for size in domain) <= most_axes or Refusal(f"more than {most_axes} axes")


class PassLauncher(Protocol):
    """What a back end offers `launch_passes`."""

    def scratch(self, shape: Shape) -> Any:
        """The place of a new array of float32."""

    def tile(self, work: MemoryPass) -> Shape | None:
        """The tile for a pass, or None if no tile can cover the axes in `work.whole`."""

    def rereads(self, partials: View) -> bool:
        """Whether every tile should reduce the partial results itself, which spares a pass."""

    def launch(self, work: MemoryPass, tile: Shape) -> None: ...


def merge_axes(
    work: MemoryPass, least: int, apart: Collection[int] = ()
) -> tuple[MemoryPass, dict[int, int]]:
    """A pass on as few axes as can be, but at least `least`, and where each axis went.

    The axes in `apart` stay as they are.
    """
    reduced = tuple(term.axes for term in terms.reductions(work.result))
    walks = frozenset(view.walk for view in (*work.sources, work.target))
    groups = _merged_axes(work.shape, walks, reduced, tuple(apart), least)
    moved = {axis: new for new, group in enumerate(groups, -len(groups)) for axis in group}

    def change(term: Term) -> Any:
        if isinstance(term, View):
            shape = tuple([math.prod(map(term.shape.__getitem__, group)) for group in groups])
            strides = tuple([term.strides[group[-1]] if group else 0 for group in groups])
            return View(term.place, term.dtype, shape, strides, term.partial_axis)
        if isinstance(term, Reduce):
            return replace(term, axes=tuple(sorted({moved[axis] for axis in term.axes})))
        return term

    return MemoryPass(terms.rewrite(work.result, change), change(work.target)), moved


@lru_cache(1024)  # a net repeats its shapes
def _merged_axes(
    shape: Shape,
    walks: frozenset[tuple[int, ...]],
    reduced: tuple[tuple[int, ...], ...],
    apart: tuple[int, ...],
    least: int,
) -> tuple[tuple[int, ...], ...]:
    """The runs of axes along which every array is contiguous. Empty runs make up the `least`."""
    axes = range(-len(shape), 0)
    sizes = [max(shape[axis], 2) if axis in apart else shape[axis] for axis in axes]
    dense = dense_strides(sizes)
    # Each reduction's axes, and each axis that stays apart, count as one more array, which spans
    # only those axes.
    spans = [*reduced, *([axis] for axis in apart)]
    runs = contiguous_runs(
        sizes, *walks, *([dense[axis] * (axis in span) for axis in axes] for span in spans)
    )
    return ((),) * (least - len(runs)) + tuple(tuple(axes[i] for i in run) for run in runs)


def launch_passes(backend: PassLauncher, work: MemoryPass) -> list[Shape]:
    """Launches the work, after the passes that its long reductions need. Returns their tiles."""
    tiles: list[Shape] = []
    while (tile := backend.tile(work)) is None:
        first = _pending(work.result)[0]
        if len(first.axes) > 1:
            inner = replace(first, axes=first.axes[-1:])
            simpler: Term = replace(first, axes=first.axes[:-1], operands=(inner,))
        else:
            simpler = _reduce_in_memory(backend, first, tiles)
        work = MemoryPass(_replaced(work.result, first, simpler), work.target)
    backend.launch(work, tile)
    return [*tiles, tile]


def describe(tiles: Sequence[Shape]) -> str:
    """The tiling of a formula, in words for its step's report."""
    largest = "×".join(str(size) for size in max(tiles, key=math.prod) if size > 1) or "1"
    return f"{largest} a tile" + (f", {len(tiles)} passes" if len(tiles) > 1 else "")


def _pending(result: Term) -> list[Reduce]:
    """The reductions, other than those that only finish partial results."""
    return [
        term
        for term in terms.reductions(result)
        if not (isinstance(view := term.operands[0], View) and view.partial_axis is not None)
    ]


def _replaced(result: Term, old: Term, new: Term) -> Term:
    return terms.rewrite(result, lambda term: new if term is old else term)


def _reduce_in_memory(backend: PassLauncher, term: Reduce, tiles: list[Shape]) -> Term:
    """Launches a reduction over one axis, and returns the term that reads it back."""
    (axis,) = term.axes
    shape = list(terms.shape_of(term, lambda leaf: leaf.shape if isinstance(leaf, View) else ()))

    def scratch(size: int, partial_axis: int | None = None) -> View:
        shape[axis] = size
        view = View.dense(backend.scratch(tuple(shape)), FLOAT32, tuple(shape))
        return replace(view, partial_axis=partial_axis)

    # The number of partial results follows from the tile, which does not depend on it.
    trial = MemoryPass(term, replace(View.dense(None, FLOAT32, tuple(shape)), partial_axis=axis))
    tile = backend.tile(trial)
    assert tile, "a tile need not cover any axis"
    partials = scratch(trial.counts(tile)[axis], axis)
    backend.launch(MemoryPass(term, partials), tile)
    tiles.append(tile)
    if partials.shape[axis] == 1:
        return replace(partials, partial_axis=None)
    if backend.rereads(partials):
        return replace(term, operands=(partials,))
    total, rest = scratch(1), replace(term, operands=(replace(partials, partial_axis=None),))
    tiles += launch_passes(backend, MemoryPass(rest, total))
    return total
