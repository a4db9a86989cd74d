"""Passes that fuse element-wise steps and reductions.

A step joins a `Formula` if nothing else reads its result. So a normalisation that an exporter
spelled out becomes one step however it was spelled, and its squares never leave fp32.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import BOOL, PRECISIONS, Shape, Values, broadcast_shapes
from im2cube.graph import Step, terms
from im2cube.graph.editor import Editor, nodes_of
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.formula import MAX_ARRAYS, MAX_REDUCTIONS, Formula
from im2cube.graph.ops.matmul import BatchedMatMul
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.ops.quantize import RESCALE, Quantize, rounded
from im2cube.graph.terms import Activate, Axes, Constant, Input, Term
from im2cube.model import Tensor
from im2cube.model.indexing import reduced_axes

_MAX_STEPS = 24
GATES = ("sigmoid", "hard_sigmoid")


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
    along = (-1, *[1] * (len(shape) - 2))
    if isinstance(op, Conv):
        sums = Axes(shape, [1]).sum(Input(0) * terms.constant(op.weight.reshape(along)))
        return Formula("Conv", activated(sums + op.bias.item(), op.activation)), names
    assert isinstance(op, Affine)
    scale, shift = (terms.constant(values.reshape(along)) for values in (op.scale, op.shift))
    return Formula("Affine", activated(Input(0) * scale + shift, op.activation)), names


def activated(term: Term, op: Activation | None) -> Term:
    """The term with an activation applied, if there is one that changes anything."""
    if op is None or op == Activation("clip", -math.inf, math.inf):
        return term
    return Activate(op.kind, op.alpha, op.beta, operands=(term,))


@dataclass(frozen=True)
class _Member:
    """A step of a run, as a formula."""

    step: Step
    formula: Formula
    inputs: tuple[str, ...]
    domain: Shape
    constants: int
    reduced: tuple[tuple[int, ...], ...]  # the axes of each reduction


def fuse_formulas(editor: Editor) -> None:
    """Makes one `Formula` of each run of such steps that no conv has taken as its epilogue."""
    taken: set[str] = set()
    for step in reversed(list(editor)):
        if step.outputs[0] in taken or not (last := _member(editor, step)):
            continue
        run = _grow(editor, last)
        taken.update(member.step.outputs[0] for member in run)
        formula, inputs = _joined(run) if len(run) > 1 else (last.formula, last.inputs)
        reader = editor.sole_reader(step.outputs[0])
        if formula.writes_fp32 and reader and isinstance(reader.op, BatchedMatMul):
            formula = replace(formula, writes_fp32=False)  # the product would round it anyway
        if formula is not last.formula:
            editor.merge([member.step for member in run], formula, inputs)


def fuse_int8_formulas(editor: Editor, step: Step) -> None:
    """Fuses into an element-wise 8-bit step a Concat's rescaling, or the gate of a product.

    What lies between them is still rounded. Longer runs stay apart, since they would magnify a
    value that fell on the other side of a tie.
    """
    if not (last := _member(editor, step)) or last.reduced:
        return
    is_product = isinstance(step.op, Binary) and step.op.kind == "mul"
    for name in last.inputs:
        first = _member(editor, editor.source(name))
        if not first or not first.step.is_quantized:
            continue
        op, between = first.step.op, editor.tensors[name]
        is_gate = is_product and isinstance(op, Activation) and op.kind in GATES
        if (is_gate or first.formula.name == RESCALE) and _fits([last, first]):
            inner = replace(first.formula, result=_requantized(first.formula.result, between))
            formula, inputs = _joined([last, replace(first, formula=inner)])
            nodes = nodes_of([step, first.step])  # a quantized step lists its own operator first
            parts = (first.step, step) if is_gate else ()
            if editor.merge([first.step, step], formula, inputs, parts, nodes=nodes):
                return


def _requantized(term: Term, tensor: Tensor) -> Term:
    """The term as it would be read back from this 8-bit tensor."""
    kind, ends = tensor.quantization, np.iinfo(tensor.dtype)
    assert kind
    low, high = (float(end - kind.zero_point) for end in (ends.min, ends.max))
    return rounded(term / kind.scale, low, high) * kind.scale


def _member(editor: Editor, step: Step | None) -> _Member | None:
    """The step as a member of a run, or None if it can be in none.

    An ArgMax cannot, since rounding its input less could change the winner.
    """
    kinds = Activation | Affine | Binary | Formula | GlobalAverage
    if not step or not (isinstance(step.op, kinds) or _weighs_channels(editor, step)):
        return None
    is_plain = editor.tensors[step.outputs[0]].dtype in (BOOL, *PRECISIONS.values())
    if not is_plain and not step.is_quantized:
        return None
    formula, inputs = as_formula(step, editor.tensors, editor.constants)
    constants = sum(isinstance(term, Constant) for term in terms.in_order(formula.result))
    reduced = tuple(term.axes for term in terms.reductions(formula.result))
    domain = formula.domain(inputs, editor.tensors)
    return _Member(step, formula, inputs, domain, constants, reduced)


def _weighs_channels(editor: Editor, step: Step) -> bool:
    """Whether a conv is one weighted sum of the channels that a formula has just normalised.

    So YOLO turns each Softmax over distances into its mean.
    """
    if not isinstance(conv := step.op, Conv) or not conv.is_pointwise or len(conv.weight) > 1:
        return False
    source = len(step.inputs) == 1 and not step.is_quantized and editor.source(step.inputs[0])
    if not source or not isinstance(source.op, Formula):
        return False
    channels = (1 - len(editor.tensors[step.inputs[0]].shape),)
    return {term.axes for term in terms.reductions(source.op.result)} == {channels}


def _grow(editor: Editor, last: _Member) -> list[_Member]:
    """The run that ends in this step, last step first."""
    run, inside, pending = [last], {last.step.outputs[0]}, list(last.inputs)
    while pending and len(run) < _MAX_STEPS:
        name = pending.pop(0)
        if name in inside or name in editor.requested:
            continue
        if any(reader.outputs[0] not in inside for reader in editor.readers(name)):
            continue
        if not (member := _member(editor, editor.writer(name))):
            continue
        if isinstance(member.step.op, GlobalAverage) and _scales_for_quantizer(editor, last):
            continue  # each of the two has a faster kernel than a formula's
        keeps_axes = member.formula.shape(member.inputs, editor.tensors)
        if keeps_axes == editor.tensors[name].shape and _fits([*run, member]):
            run.append(member)
            inside.add(name)
            pending += member.inputs
    return run


def _scales_for_quantizer(editor: Editor, last: _Member) -> bool:
    reader = editor.sole_reader(last.step.outputs[0])
    is_scaling = last.step.op == Binary("mul") and len(last.inputs) == 1
    return is_scaling and reader is not None and isinstance(reader.op, Quantize)


def _fits(run: Sequence[_Member]) -> bool:
    try:
        broadcast_shapes(*{member.domain for member in run})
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


def join_means(editor: Editor, step: Step) -> None:
    """Makes one `GlobalAverage` of a mean over the columns and a mean over the rows."""
    second = editor.context(step, "ReduceMean")
    if not second or len(step.inputs) != 1 or not (source := editor.source(step.inputs[0])):
        return
    first = editor.context(source, "ReduceMean")
    if not first or source.inputs != first.node.inputs[:1]:
        return
    shape, result = first.shape(), editor.tensors[step.outputs[0]]
    if (
        len(shape) > 2
        and result.dtype in PRECISIONS.values()
        and result.nchw == (*shape[:2], 1, 1)
        and all(axis >= 2 for axis in reduced_axes(first) + reduced_axes(second))
    ):
        editor.merge([source, step], GlobalAverage(), source.inputs)
