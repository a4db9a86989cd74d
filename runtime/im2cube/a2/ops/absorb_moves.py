"""Takes out the steps that only move data, where a neighbour's strides can do their work.

Attention's heads are read from the projection's result and written into the next one's input, and
Transposes with Reshapes between them become one.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from im2cube.a2.ops.batched_matmul import check_strides
from im2cube.a2.ops.transpose import has_few_axes
from im2cube.common.arrays import FLOAT16, FLOAT32
from im2cube.graph import Graph, Step, terms
from im2cube.graph.editor import Editor, nodes_of
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.matmul import BatchedMatMul
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.strided import ReshapedTranspose, Scores, StridedMatMul
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.strides import Strided
from im2cube.graph.terms import Input, Term
from im2cube.model import Unhandled

_MOST_STEPS = 12  # in one run of moves
_MOST_PARTS = 4  # a product may read one part in so many, since the whole may have to be converted
_SCALES = 2.0**-16, 2.0**16  # the range in which a scale is sure to keep fp32 scores in theirs


def absorb_moves(graph: Graph) -> Graph:
    editor = Editor(graph)
    for step in editor:
        if isinstance(step.op, BatchedMatMul) and not step.is_quantized:
            _absorb_into_product(editor, step)
    for step in editor:
        if isinstance(step.op, Transpose) and _permutes(editor, step):
            _join_transposes(editor, step)
    return editor.finish()


def _absorb_into_product(editor: Editor, step: Step) -> None:
    op = StridedMatMul.dense(*(editor.tensors[name].shape for name in step.inputs))
    reader = _scaling_reader(editor, step)
    inputs, skipped = list(step.inputs), list[Step]()
    for index, side in enumerate(("left", "right")):
        path = [*_way_back(editor, step.inputs[index], takes_scale=bool(reader))][::-1]
        for start in range(len(path)):
            with suppress(Unhandled):
                view = _followed(editor, path[start:]).reshaped(getattr(op, side).shape)
                op = check_strides(replace(op, **{side: view}))
                inputs[index] = _data(editor, path[start][0])
                skipped += (each for each, _ in path[start:])
                break
    later = [*_way_on(editor, step)]
    while later:
        with suppress(Unhandled):
            view = _undone(editor, later).reshaped(op.result.shape)
            op = check_strides(replace(op, result=view))
            break
        later.pop()
    if not skipped and not later:
        return
    new = replace(step, op=op, inputs=tuple(inputs), outputs=[step, *later][-1].outputs)
    scales = [scale for each in skipped if (scale := _scale(editor, each))]
    if scales and reader:
        new, later = _with_later_scale(editor, new, reader, math.prod(scales)), [reader]
    editor.replace([step, *later][::-1], new)
    unread = []
    for each in sorted(skipped, key=lambda each: editor.rank(each.outputs[0]), reverse=True):
        if editor.writer(each.outputs[0]) and not any(map(editor.is_read, each.outputs)):
            editor.remove(each)
            unread.append(each)
    editor.replace([new], replace(new, nodes=nodes_of([*reversed(unread), step, *later])))


def _scaling_reader(editor: Editor, product: Step) -> Step | None:
    """The formula after a product, if it could apply the scales of that one's operands."""
    (name,), tensors = product.outputs, editor.tensors
    reader = editor.sole_reader(name)
    if not reader or not editor.source(name) or not isinstance(reader.op, Formula):
        return None
    # The largest input sets a formula's layout, which must be the one that the product writes.
    leads = all(tensors[each].size < tensors[name].size for each in {*reader.inputs} - {name})
    is_narrow = product.types.input == reader.types.output == FLOAT16 and not reader.is_quantized
    return reader if leads and is_narrow else None


def _with_later_scale(editor: Editor, product: Step, reader: Step, scale: float) -> Step:
    """One step for a product and its reader, which scales the sums."""
    (name,) = product.outputs
    sums = f"{name}:unscaled"
    editor.tensors[sums] = replace(editor.tensors[name], dtype=FLOAT32)

    def scaled(term: Term) -> Term:
        is_product = isinstance(term, Input) and reader.inputs[term.index] == name
        return term * scale if is_product else term

    assert isinstance(reader.op, Formula)
    changed = replace(
        reader,
        op=replace(reader.op, result=terms.rewrite(reader.op.result, scaled)),
        inputs=tuple(sums if each == name else each for each in reader.inputs),
        assigned_types=replace(reader.types, input=FLOAT32),
    )
    bare = replace(product, outputs=(sums,), assigned_types=replace(product.types, output=FLOAT32))
    others = (each for each in reader.inputs if each != name)
    return replace(
        product,
        op=Scores(reader.op.name),
        inputs=(*product.inputs, *others),
        outputs=reader.outputs,
        parts=(bare, changed),
    )


def _join_transposes(editor: Editor, step: Step) -> None:
    """Joins a Transpose with the Reshape before it, and with the moves after it."""
    source = editor.source(step.inputs[0])
    before = [source] if source and source.op == Reshape() and _permutes(editor, source) else []
    later = [*_way_on(editor, step)]
    for count in range(len(later), -1, -1):
        run = [*before, step, *later[:count]]
        with suppress(Unhandled):
            view = _followed(editor, [(each, each.outputs[0]) for each in run])
            if len(run) > 1 and has_few_axes(*view.as_transpose()):
                op = ReshapedTranspose(*view.as_transpose())
                joined = replace(run[-1], op=op, inputs=run[0].inputs, nodes=nodes_of(run))
                editor.replace(run[::-1], joined)
                return


def _way_back(editor: Editor, name: str, takes_scale: bool) -> Iterator[tuple[Step, str]]:
    """The steps that made a tensor by moves or one scale, last first, each with its result."""
    size = editor.tensors[name].size
    for _ in range(_MOST_STEPS):
        if not (step := editor.writer(name)):
            return
        # `validate` would hold the product to a scaled tensor that is stored for another reader.
        takes_scale &= editor.source(name) is not None
        if takes_scale and _scale(editor, step):
            takes_scale = False
        elif not _permutes(editor, step) and not _slices(editor, step, name):
            return
        if editor.tensors[_data(editor, step)].size > _MOST_PARTS * size:
            return
        yield step, name
        name = _data(editor, step)


def _way_on(editor: Editor, step: Step) -> Iterator[Step]:
    """The Reshapes and Transposes after a step, for as long as each alone reads the last."""
    for _ in range(_MOST_STEPS):
        reader = editor.sole_reader(step.outputs[0])
        if not reader or not editor.source(step.outputs[0]) or not _permutes(editor, reader):
            return
        yield (step := reader)


def _data(editor: Editor, step: Step) -> str:
    """A step's first input that is not a constant."""
    return next(name for name in step.inputs if name not in editor.constants)


def _only_copies(editor: Editor, step: Step) -> bool:
    """Whether a step has one input, which is no constant, and keeps its type and its scale."""
    tensors = [editor.tensors[name] for name in (*step.inputs, *step.outputs)]
    is_alike = len({(tensor.dtype, tensor.quantization) for tensor in tensors}) == 1
    is_of_data = len(step.inputs) == 1 and step.inputs[0] not in editor.constants
    return is_alike and is_of_data and not step.is_quantized


def _permutes(editor: Editor, step: Step) -> bool:
    return isinstance(step.op, Reshape | Transpose) and _only_copies(editor, step)


def _slices(editor: Editor, step: Step, name: str) -> bool:
    """Whether a step's output of this name is one stretch of its input."""
    if not isinstance(op := step.op, Gather) or op.others or op.fills:
        return False
    is_stretch = (np.diff(op.indices[step.outputs.index(name)]) == 1).all()
    return bool(is_stretch) and _only_copies(editor, step)


def _scale(editor: Editor, step: Step) -> float | None:
    """The number that a step multiplies by, if it does nothing else, and does so in fp16."""
    if not isinstance(op := step.op, Binary) or op.activation or step.is_quantized:
        return None
    places = {"mul": step.inputs, "div": step.inputs[1:]}.get(op.kind, ())
    values = [editor.constants[name] for name in places if name in editor.constants]
    if len(values) != 1 or values[0].size != 1 or step.types.output != FLOAT16:
        return None
    value = float(values[0].item())
    if not _SCALES[0] <= abs(value) <= _SCALES[1]:
        return None
    return value if op.kind == "mul" else 1 / value


def _followed(editor: Editor, path: Sequence[tuple[Step, str]]) -> Strided:
    """Where the last result of these steps lies in the first one's input."""
    view = Strided.dense(editor.tensors[_data(editor, path[0][0])].shape)
    for step, name in path:
        if isinstance(step.op, Transpose):
            view = view.transposed(step.op.perm)
        elif isinstance(step.op, Gather):
            taken = step.op.indices[step.outputs.index(name)]
            view = view.sliced(step.op.axis, int(taken[0]), len(taken))
        view = view.reshaped(editor.tensors[name].shape)
    return view


def _undone(editor: Editor, run: Sequence[Step]) -> Strided:
    """Where the input of these Reshapes and Transposes lies in their last result."""
    view = Strided.dense(editor.tensors[run[-1].outputs[0]].shape)
    for step in reversed(run):
        if isinstance(step.op, Transpose):
            view = view.transposed(np.argsort(step.op.perm).tolist())
        view = view.reshaped(editor.tensors[step.inputs[0]].shape)
    return view
