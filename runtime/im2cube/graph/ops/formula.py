"""One operator for element-wise arithmetic, reductions and normalisations, alone or fused."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import FLOAT32, Array, DType, Shape, broadcast_shapes, is_float
from im2cube.graph import Graph, Imported, Operator, Step, terms
from im2cube.graph.ops.activation import Activation, survives
from im2cube.graph.ranges import UNBOUNDED, Range, applied
from im2cube.graph.terms import Activate, Apply, Constant, Input, Number, Reduce, Term
from im2cube.model import NodeContext, Tensor, Unhandled
from im2cube.model.indexing import with_rank

# Kernels keep a tile of each array on chip, and a reduction that goes through memory is one more.
MAX_ARRAYS = 8
MAX_REDUCTIONS = 3
_TINY = 1e-30  # an ε that no square which fp32 flushes to 0 comes near
# What an element is sure to be: an Inf of one sign or of either, unless it is NaN; or just NaN.
_Infinity: TypeAlias = Literal["+", "-", "±", "NaN"]


@dataclass(frozen=True, eq=False)
class Formula(Operator):
    """Terms that are computed in fp32, so only the result is rounded to the working type.

    The output has the result's elements in their order, but may lack axes of size 1.
    """

    name: str  # for reports
    result: Term
    writes_fp32: bool = False

    is_fp32_inside = True

    @property
    def title(self) -> str:
        return self.name

    def working_type(self, requested: DType, source: Tensor) -> DType:
        return FLOAT32 if self.writes_fp32 else requested

    def saturates(self, index: int) -> bool:
        readers = (
            term
            for term in terms.in_order(self.result)
            if any(isinstance(each, Input) and each.index == index for each in term.operands)
        )
        return not isinstance(self.result, Input) and all(
            isinstance(term, Activate) and Activation(term.kind, term.alpha, term.beta).saturates(0)
            for term in readers
        )

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        domain, found = self.domain(step.inputs, graph.tensors), dict[Term, Range]()
        for term in terms.in_order(self.result):
            operands = [found[operand] for operand in term.operands]
            found[term] = _range(term, operands, inputs, domain)
        return found[self.result]

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        def keeps(sign: _Infinity) -> bool:
            found: dict[Term, _Infinity | None] = {}
            for term in terms.in_order(self.result):
                is_source = isinstance(term, Input) and term.index == index
                found[term] = (
                    sign if is_source else _carried(term, [found[t] for t in term.operands])
                )
            return found[self.result] is not None

        return keeps("+") and (given.is_rectified or keeps("-"))

    def keeps_items_apart(self, step: Step, graph: Graph) -> bool:
        """Whether each input has the batch first, and no constant or reduction spans it."""
        rank = len(self.domain(step.inputs, graph.tensors))
        mixes = any(
            (isinstance(term, Reduce) and -rank in term.axes)
            or (isinstance(term, Constant) and with_rank(term.value.shape, rank)[0] > 1)
            for term in terms.in_order(self.result)
        )
        aligned = all(len(graph.tensors[name].shape) == rank for name in step.inputs)
        return aligned and not mixes

    def with_channels(self, step: Step, graph: Graph, taken: Array) -> Self | None:
        domain = self.domain(step.inputs, graph.tensors)
        rank, output = len(domain), graph.tensors[step.outputs[0]]
        mixes = any(1 - rank in term.axes for term in terms.reductions(self.result))
        if mixes or len(output.shape) != rank or not is_float(output.dtype):
            return None

        def change(term: Term) -> Term:
            if isinstance(term, Constant) and with_rank(term.value.shape, rank)[1] > 1:
                return Constant(term.value.take(taken, 1 - rank))
            return term

        return replace(self, result=terms.rewrite(self.result, change))

    def domain(self, inputs: Sequence[str], tensors: Mapping[str, Tensor]) -> Shape:
        """The shape that all its inputs and constants broadcast to."""
        constants = (t.value for t in terms.in_order(self.result) if isinstance(t, Constant))
        shapes = [tensors[name].shape for name in inputs] + [value.shape for value in constants]
        return broadcast_shapes(*shapes)

    def shape(self, inputs: Sequence[str], tensors: Mapping[str, Tensor]) -> Shape:
        """The result's shape, with its reduced axes kept."""

        def leaf_shape(term: Term) -> Shape:
            if isinstance(term, Constant):
                return term.value.shape
            assert isinstance(term, Input)
            return tensors[inputs[term.index]].shape

        return terms.shape_of(self.result, leaf_shape)

    def transposed(self, perm: Sequence[int]) -> Self:
        """The formula for inputs, and so a result, that are transposed by `perm`."""
        rank = len(perm)

        def change(term: Term) -> Term:
            if isinstance(term, Constant):
                value = term.value.reshape(with_rank(term.value.shape, rank))
                return Constant(value.transpose(perm))
            if isinstance(term, Reduce):
                axes = sorted(perm.index(axis + rank) - rank for axis in term.axes)
                return replace(term, axes=tuple(axes))
            return term

        return replace(self, result=terms.rewrite(self.result, change))


def _range(term: Term, operands: Sequence[Range], inputs: Sequence[Range], domain: Shape) -> Range:
    if (peak := _standard_peak(term)) and all(each.is_finite for each in operands):
        return Range(-peak, peak)
    match term:
        case Input(index):
            return inputs[index]
        case Number(value) | Constant(value):
            return Range.of(np.asarray(value))
        case Apply("mul") if len({*term.operands}) == 1:
            return applied("mul", applied("abs", operands[0]), applied("abs", operands[0]))
        case Apply(kind) if len(operands) <= 2:
            return applied(kind, *operands)
        case Activate(kind, alpha, beta):
            return Activation(kind, alpha, beta).image(operands[0])
        case Reduce(kind, axes):
            count = math.prod(domain[axis] for axis in axes) if kind == "add" else 1
            return applied("mul", operands[0], Range(count, count))
    return UNBOUNDED


def _standard_peak(term: Term) -> float | None:
    """The largest that a term can be if it is x / √(Σx² / count + ε), as in a normalisation."""
    match term:
        case Apply("mul", operands=(x, Apply("div", operands=(Number(1.0), deviation)))):
            pass
        case Apply("div", operands=(x, deviation)):
            pass
        case _:
            return None
    match deviation:
        case Apply("sqrt", operands=(Apply("add", operands=(variance, Number(epsilon))),)):
            pass
        case _:
            return None
    match variance:
        case Apply("div", operands=(Reduce("add", operands=(square,)), Number(count))):
            is_own = isinstance(square, Apply) and (square.kind, square.operands) == ("mul", (x, x))
            return math.sqrt(count) if is_own and min(epsilon, count) >= _TINY else None
    return None


def _carried(term: Term, operands: Sequence[_Infinity | None]) -> _Infinity | None:
    """What is sure to be in a term where its operands hold these. None stands for anything."""
    match term, operands:
        case Apply(
            "add" | "sub" | "mul" | "div" | "max" | "min" | "exp" | "abs" | "sqrt" | "log"
        ) | Activate() | Reduce(), _ if "NaN" in operands:
            return "NaN"
        case Apply("sub"), (["+", "+"] | ["-", "-"]):  # as when a normalisation takes out the mean
            return "NaN"
        case Apply("add") | Reduce("add"), [first, *_]:
            return first or operands[-1]
        case Apply("mul" | "div", operands=(_, Number(factor))), [first, _] if factor > 0:
            return first
        case Apply("sub" | "mul" | "abs" | "sqrt" | "log"), _ if any(operands):
            return "±"
        case Apply("div"), [first, _] if first:
            return "±"
        case Apply("max") | Reduce("max"), _ if "+" in operands:
            return "+"
        case Apply("min"), _ if "-" in operands:
            return "-"
        case Activate(kind, alpha, beta), [first] if first:
            given = Range(0.0, 1.0) if first == "+" else UNBOUNDED
            return "±" if survives(Activation(kind, alpha, beta), given) else None
    return None


def import_formula(
    context: NodeContext, build: Callable[..., Term], shape: Shape, count: int | None = None
) -> Imported:
    """Imports a node as the formula that `build` makes.

    `build` gets a term for each of the node's first `count` inputs, or None if it is omitted.
    """
    indices = range(len(context.node.inputs) if count is None else count)
    if len(indices) > MAX_ARRAYS:
        raise Unhandled(f"more than {MAX_ARRAYS} inputs")
    data = [index for index in indices if context.has(index) and not context.is_constant(index)]
    if not data:  # it is folded
        return Imported(None, [shape])

    def operand(index: int) -> Term | None:
        if index in data:
            return Input(data.index(index))
        return terms.constant(context.value(index)) if context.has(index) else None

    return Imported(Formula(context.node.op_type, build(*map(operand, indices))), [shape], data)
