"""Expressions over tensors: element-wise functions and reductions, with NumPy's broadcasting.

Terms form a graph in which a shared term is computed once. Axes count from the end, so they stay
right when an operand is broadcast to a higher rank.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from im2cube.common.arrays import Array, Shape, as_float32, broadcast_shapes

Operand: TypeAlias = "Term | float"


@dataclass(frozen=True, eq=False)
class Term:
    """A node of an expression. Python's arithmetic operators build further ones."""

    operands: tuple["Term", ...] = field(default=(), kw_only=True)

    @cached_property
    def below(self) -> tuple["Term", ...]:
        """The terms that it is computed from: each once, after its own operands."""
        seen: dict[Term, None] = {}
        path = [(self, iter(self.operands))]
        while path:
            for operand in path[-1][1]:
                if operand not in seen:
                    path.append((operand, iter(operand.operands)))
                    break
            else:
                seen[path.pop()[0]] = None
        return tuple(seen)[:-1]

    def with_operands(self, operands: tuple["Term", ...]) -> "Term":
        """The same function of other operands. `replace` would take three times as long."""
        return type(self)(*map(self.__getattribute__, self.__match_args__), operands=operands)

    def __add__(self, other: Operand) -> "Term":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Term":
        return apply("sub", self, other)

    def __mul__(self, other: Operand) -> "Term":
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> "Term":
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return apply("div", other, self)

    def __neg__(self) -> "Term":
        return self * -1.0


@dataclass(frozen=True, eq=False)
class Input(Term):
    """One of the step's inputs."""

    index: int  # among the step's inputs


@dataclass(frozen=True, eq=False)
class Number(Term):
    """A constant that is the same for every element."""

    value: float


@dataclass(frozen=True, eq=False)
class Constant(Term):
    """A constant array, which is broadcast."""

    value: Array  # float32


@dataclass(frozen=True, eq=False)
class Apply(Term):
    """An element-wise function of its operands."""

    # Of two: add, sub, mul, div, max, min. Of one: abs, exp, log, sqrt, sin, cos, floor, rint.
    # less and equal give a mask, whose bits are all set or all clear, for the bitwise and, or, not.
    # misses(x, best) is 0 where x is that maximum or a NaN, and vast elsewhere.
    kind: str


@dataclass(frozen=True, eq=False)
class Activate(Term):
    """The function of an `Activation`."""

    kind: str
    alpha: float
    beta: float


@dataclass(frozen=True, eq=False)
class Reduce(Term):
    """A sum or a maximum. Its axes are kept with a size of 1, which none of them had before."""

    kind: Literal["add", "max"]
    axes: tuple[int, ...]


def apply(kind: str, *operands: Operand) -> Term:
    return Apply(kind, operands=tuple(x if isinstance(x, Term) else Number(x) for x in operands))


def magnified(term: Term) -> Term:
    """The term scaled so that 0 stays 0 and any other float passes ±2^100.

    It stands in for a comparison with 0.
    """
    return term * 2.0**127 * 2.0**127


def mask(flags: Array) -> Term:
    """The constant mask of an array of bools."""
    return Constant(np.asarray(-flags.astype(np.int32)).view(np.float32))


def constant(value: Array) -> Term:
    if value.dtype == np.bool_:
        return mask(value)
    value = as_float32(value)
    return Number(float(value.item())) if value.size == 1 else Constant(value)


@dataclass(frozen=True)
class Axes:
    """Some axes of a shape, counted from the front, and reductions over them."""

    shape: Shape
    axes: Collection[int]

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    def sum(self, term: Term) -> Term:
        return self._reduce("add", term)

    def mean(self, term: Term) -> Term:
        return self.sum(term) / self.count

    def max(self, term: Term) -> Term:
        return self._reduce("max", term)

    def _reduce(self, kind: Literal["add", "max"], term: Term) -> Term:
        axes = tuple(sorted(axis - len(self.shape) for axis in self.axes if self.shape[axis] > 1))
        return Reduce(kind, axes, operands=(term,)) if axes else term


def in_order(result: Term) -> list[Term]:
    """Every term once, after its operands."""
    return [*result.below, result] if result.operands else [result]


def rewrite(result: Term, change: Callable[[Term], Term]) -> Term:
    """Passes each term through `change`, after its operands. Unchanged terms stay themselves."""
    changed: dict[Term, Term] = {}
    for term in in_order(result):
        operands = tuple(map(changed.__getitem__, term.operands))
        same = operands == term.operands
        changed[term] = change(term if same else term.with_operands(operands))
    return changed[result]


def reductions(result: Term) -> list[Reduce]:
    return [term for term in in_order(result) if isinstance(term, Reduce)]


def shape_of(result: Term, leaf_shape: Callable[[Term], Shape]) -> Shape:
    shapes: dict[Term, Shape] = {}
    for term in in_order(result):
        if not term.operands:
            shapes[term] = () if isinstance(term, Number) else leaf_shape(term)
            continue
        shape = broadcast_shapes(*(shapes[operand] for operand in term.operands))
        if isinstance(term, Reduce):
            shape = tuple(1 if a in term.axes else n for a, n in enumerate(shape, -len(shape)))
        shapes[term] = shape
    return shapes[result]
