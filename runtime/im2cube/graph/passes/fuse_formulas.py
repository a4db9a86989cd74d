"""Fuses a run of element-wise steps and reductions into one `Formula`.

A step joins the run if nothing else reads its result. So a normalisation that an exporter spelled
out becomes one step however it was spelled, and its squares never leave fp32.

Before: convs have taken the scales, residuals and activations that they can.
After: such steps lie side by side only where a result is shared, or a formula would grow too large.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import Shape, Values, is_float
from im2cube.graph import Step, terms
from im2cube.graph.editor import Rewriter
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.formula import MAX_ARRAYS, MAX_REDUCTIONS, Formula
from im2cube.graph.ops.matmul import BatchedMatMul
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.terms import Activate, Axes, Constant, Input, Term
from im2cube.model import Tensor

_MAX_STEPS = 24


def as_formula(
    step: Step, tensors: Mapping[str, Tensor], constants: Values
) -> tuple[Formula, tuple[str, ...]]:
    """The step's operator as a formula, and the inputs that are not constants, which it reads."""
    op, names = step.op, tuple(name for name in step.inputs if name not in constants)
    if isinstance(op, Formula):
        return op, step.inputs
    if isinstance(op, Activation):
        return Formula(op.title, activated(Input(0), op)), names
    if isinstance(op, Binary):
        operands = (
            terms.constant(constants[name]) if name in constants else Input(names.index(name))
            for name in step.inputs
        )
        result = activated(terms.apply(op.kind, *operands), op.activation)
        return Formula(op.kind.title(), result), names
    shape = tensors[names[0]].shape
    if isinstance(op, GlobalAverage):
        return Formula("GlobalAverage", Axes(shape, range(2, len(shape))).mean(Input(0))), names
    assert isinstance(op, Affine)
    along = (-1, *[1] * (len(shape) - 2))
    scale, shift = (terms.constant(values.reshape(along)) for values in (op.scale, op.shift))
    return Formula("Affine", activated(Input(0) * scale + shift, op.activation)), names


def activated(term: Term, op: Activation | None) -> Term:
    if op is None or op == Activation("clip", -math.inf, math.inf):
        return term
    return Activate(op.kind, op.alpha, op.beta, operands=(term,))


@dataclass(frozen=True)
class _Member:
    step: Step
    formula: Formula
    inputs: tuple[str, ...]
    domain: Shape
    constants: int
    reduced: tuple[tuple[int, ...], ...]  # the axes of each reduction


def fuse_formulas(rewriter: Rewriter) -> None:
    taken: set[str] = set()
    for step in reversed(list(rewriter)):
        if step.outputs[0] in taken or not (last := _member(rewriter, step)):
            continue
        run = _grow(rewriter, last)
        taken.update(member.step.outputs[0] for member in run)
        formula, inputs = _joined(run) if len(run) > 1 else (last.formula, last.inputs)
        reader = rewriter.sole_reader(step.outputs[0])
        if formula.writes_fp32 and reader and isinstance(reader.op, BatchedMatMul):
            formula = replace(formula, writes_fp32=False)  # the product would round it anyway
        if formula is not last.formula:
            rewriter.merge([member.step for member in run], formula, inputs)


def _member(rewriter: Rewriter, step: Step | None) -> _Member | None:
    """None also for an ArgMax, where rounding an input less could change the winner."""
    if not step or not isinstance(step.op, Activation | Affine | Binary | Formula | GlobalAverage):
        return None
    if not is_float(rewriter.tensors[step.outputs[0]].dtype):
        return None
    formula, inputs = as_formula(step, rewriter.tensors, rewriter.constants)
    constants = sum(isinstance(term, Constant) for term in terms.in_order(formula.result))
    reduced = tuple(term.axes for term in terms.reductions(formula.result))
    domain = formula.domain(inputs, rewriter.tensors)
    return _Member(step, formula, inputs, domain, constants, reduced)


def _grow(rewriter: Rewriter, last: _Member) -> list[_Member]:
    """The run that ends in this step, last step first."""
    run, inside, pending = [last], {last.step.outputs[0]}, list(last.inputs)
    while pending and len(run) < _MAX_STEPS:
        name = pending.pop(0)
        if name in inside or name in rewriter.requested:
            continue
        if any(reader.outputs[0] not in inside for reader in rewriter.readers(name)):
            continue
        if not (member := _member(rewriter, rewriter.writer(name))):
            continue
        keeps_axes = member.formula.shape(member.inputs, rewriter.tensors)
        if keeps_axes == rewriter.tensors[name].shape and _fits([*run, member]):
            run.append(member)
            inside.add(name)
            pending += member.inputs
    return run


def _fits(run: Sequence[_Member]) -> bool:
    try:
        np.broadcast_shapes(*{member.domain for member in run})
    except ValueError:  # a reduction's result is spread over an axis of another size
        return False
    reduced = [axes for member in run for axes in member.reduced]
    arrays = len(_inputs(run)) + sum(member.constants for member in run)
    return arrays <= MAX_ARRAYS and len(reduced) <= MAX_REDUCTIONS and len(set(reduced)) <= 1


def _inputs(run: Sequence[_Member]) -> tuple[str, ...]:
    inside = {member.step.outputs[0] for member in run}
    read = (name for member in reversed(run) for name in member.inputs)
    return tuple(dict.fromkeys(name for name in read if name not in inside))


def _joined(run: Sequence[_Member]) -> tuple[Formula, tuple[str, ...]]:
    inputs = _inputs(run)
    known: dict[str, Term] = {name: Input(index) for index, name in enumerate(inputs)}
    for member in reversed(run):

        def bind(term: Term, names: Sequence[str] = member.inputs) -> Term:
            return known[names[term.index]] if isinstance(term, Input) else term

        known[member.step.outputs[0]] = terms.rewrite(member.formula.result, bind)
    # A reduction is the larger part of the work, so it names the step.
    reducing = [member.formula.name for member in run if member.reduced]
    name = "Elementwise" if not reducing else reducing[0] if len(reducing) == 1 else "Reductions"
    return replace(run[0].formula, name=name, result=known[run[0].step.outputs[0]]), inputs
