"""A pass that folds the Dequantizes before a step, and the Quantize after it, into the step.

Each step that the device has an integer kernel for then reads and writes 8-bit tensors. A conv or
a matrix product may also just read them. Any other step stays as it was, and `widened` says why.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import FLOAT32, QUANTIZED_TYPES, Array
from im2cube.graph import Graph, HostOperator, Step, terms
from im2cube.graph.editor import Editor, nodes_of
from im2cube.graph.integer_weights import with_integer_sums, with_integers
from im2cube.graph.ops.activation import Activation, WithEpilogue, limits_of
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.pool import Pool
from im2cube.graph.ops.quantize import RESCALE, Dequantize, Quantize
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.passes.assign_types import TypeRules
from im2cube.graph.passes.fuse_layers import as_affine
from im2cube.graph.registry import import_node
from im2cube.model import Names, NodeContext, Quantization, Tensor, Unhandled

TWIN = ":quantized"  # ends the name of an 8-bit tensor that the file has only in float


def fold_quantizers(graph: Graph, rules: TypeRules) -> Graph:
    if not any(tensor.dtype in QUANTIZED_TYPES for tensor in graph.tensors.values()):
        return graph
    editor = Editor(graph, rules.accept)
    for step in editor:
        if selection := _on_integers(editor, step):
            editor.replace([step], rules.typed(selection, editor.tensors))
    for step in reversed(editor):
        _quantize_earlier(editor, step)
    for step in editor:
        _fold(editor, step)
    for step in editor:
        _fold_rescaling(editor, step)
    return editor.finish()


def split_concats(editor: Editor, step: Step) -> None:
    """Makes a Concat between scales a copy of bytes, and a formula that rescales each channel.

    The copy can then be done in place, and the formula can join the next. If only convs' results
    need another scale, they get it before the copy, so that those convs can do it.
    """
    op, sources = step.op, [editor.tensors[name] for name in step.inputs]
    if not isinstance(op, Gather) or not op.is_on_channels or op.fills or len(step.outputs) > 1:
        return
    kinds = [each.quantization for each in sources if each.quantization]
    if not 1 < len(kinds) == len(sources) or len({each.dtype for each in sources}) > 1:
        return
    result = editor.tensors[step.outputs[0]]
    if sources[0].dtype == result.dtype and _rescale_convs(editor, step):
        return
    owners = np.repeat(range(len(sources)), [each.shape[1] for each in sources])[op.indices[0]]
    table = np.array([(kind.scale, kind.zero_point) for kind in kinds], FLOAT32)[owners]
    scales, zero_points = map(terms.constant, table.T.reshape(2, -1, *[1] * len(result.shape[2:])))
    joined = Names(editor.tensors).new(step.outputs[0] + ":bytes")
    editor.tensors[joined] = Tensor(result.shape, sources[0].dtype, quantization=Quantization(1, 0))
    formula = Formula(RESCALE, (terms.Input(0) - zero_points) * scales)
    with suppress(Unhandled):
        rescale = editor.accepted(replace(step, op=formula, inputs=(joined,)))
        copy = editor.accepted(Step(op, step.inputs, (joined,), step.nodes[:1]))
        editor.replace([step], copy)
        editor.insert(rescale, after=copy)


def _rescale_convs(editor: Editor, concat: Step) -> bool:
    """Moves a Concat's quantizer to each input with another scale, if convs write all of those."""
    nodes = filter(None, (editor.node(replace(concat, nodes=(name,))) for name in concat.nodes))
    dequantizers = {node.inputs[0]: node for node in nodes if node.op_type == "DequantizeLinear"}
    kind = editor.tensors[concat.outputs[0]].quantization
    convs = {n: editor.source(n) for n in concat.inputs if editor.tensors[n].quantization != kind}
    op, rescalings = Formula(RESCALE, terms.Input(0)), {}
    with suppress(Unhandled):
        for name, conv in convs.items():
            is_bare = conv and isinstance(conv.op, Conv) and not (conv.parts or conv.op.dequantizes)
            if not (conv and is_bare and (node := dequantizers.get(name))):
                raise Unhandled
            twin = Names(editor.tensors).new(node.outputs[0] + TWIN)
            editor.tensors[twin] = replace(editor.tensors[name], quantization=kind)
            rescale = Step(op, (name,), (twin,), (node.name,), is_quantized=True)
            rescalings[name] = conv, editor.accepted(rescale)
        inputs = tuple(rescalings[n][1].outputs[0] if n in convs else n for n in concat.inputs)
        editor.replace(
            [concat], editor.accepted(replace(concat, inputs=inputs, is_quantized=False))
        )
        for conv, rescale in rescalings.values():
            editor.insert(rescale, after=conv)
        return True
    return False


def _on_integers(editor: Editor, step: Step) -> Step | None:
    """A quantized step for a MaxPool or a Clip that the file applies to the integers themselves."""
    if not isinstance(step.op, HostOperator) or step.op.op_type not in ("Clip", "MaxPool"):
        return None
    node, names = editor.node(step), step.inputs + step.outputs
    tensors = [editor.tensors[name] for name in names]
    if not node or len(names) != 2 or any(each.dtype not in QUANTIZED_TYPES for each in tensors):
        return None
    first, *others = {t.quantization for t in tensors if t.quantization} or [Quantization(1, 0)]
    if others or any(name not in editor.constants for name in node.reads[1:]):
        return None
    reals = {name: first.dequantize(editor.constants[name]) for name in node.reads[1:]}
    floats = {name: Tensor(editor.tensors[name].shape, FLOAT32) for name in node.reads}
    imported = import_node(NodeContext(node, floats, reals, unused=node.outputs[1:]))
    if not imported or not imported.op:
        return None
    for name in names:
        editor.tensors[name] = replace(editor.tensors[name], quantization=first)
    return replace(step, op=imported.op, is_quantized=True)


def _quantize_earlier(editor: Editor, step: Step) -> None:
    """Moves a Quantize before a step that only moves a result, such as a Transpose."""
    if not keeps_values(step) or not _moves_a_result(editor, step):
        return
    if not (quantizer := _quantizer(editor, step.outputs[0])):
        return
    early = _integer_twin(editor, step.inputs[0], quantizer.outputs[0])
    with suppress(Unhandled):
        mover = _in_8_bits(editor, step, (early,), quantizer.outputs)
        moved = editor.accepted(replace(quantizer, inputs=step.inputs, outputs=(early,)))
        editor.replace([step, quantizer], moved)
        editor.insert(mover, after=moved)


def _fold(editor: Editor, step: Step) -> None:
    """Replaces a step with the first of its 8-bit forms that the device takes, or says why not."""
    if isinstance(step.op, HostOperator | Quantize | Dequantize):
        return
    forms = [_fold_whole]
    if (
        isinstance(step.op, Conv | MatMul)
        and _has_integer_weights(step)
        and _integers(editor, step.inputs[0])
    ):
        forms += [_fold_around_floats, _fold_input]
    for fold in forms:
        try:
            fold(editor, step)
            return
        except Unhandled as unhandled:
            reasons = filter(None, (unhandled.reason, step.widened))
    editor.replace([step], replace(step, widened="; ".join(dict.fromkeys(reasons))))


def _fold_whole(editor: Editor, step: Step) -> None:
    """Folds a step that goes from 8 bits to 8 bits with nothing in floats between."""
    inputs = tuple(_integers(editor, name) for name in step.inputs)
    whole, clips = _with_clip(editor, step)
    quantizers = [each for name in whole.outputs if (each := _quantizer(editor, name))]
    has_inputs, has_outputs = all(inputs), len(quantizers) == len(step.outputs)
    if has_inputs and has_outputs:
        outputs = tuple(quantizer.outputs[0] for quantizer in quantizers)
        _put(editor, _in_8_bits(editor, whole, inputs, outputs), step, *clips, *quantizers)
    elif has_inputs and keeps_values(step):
        _dequantize_later(editor, step, inputs[0])
    elif _has_integer_weights(step):
        raise Unhandled(f"its {'result' if inputs[0] else 'input'} is not quantized")


def _fold_rescaling(editor: Editor, step: Step) -> None:
    """Makes one step of a Quantize that reads a Dequantize, as where a copy was dropped."""
    if not isinstance(step.op, Quantize) or not _agrees(editor, step.op, step.outputs[0]):
        return
    if source := _integers(editor, step.inputs[0]):
        op = Formula(RESCALE, terms.Input(0))
        with suppress(Unhandled):
            _put(editor, _in_8_bits(editor, replace(step, op=op), (source,), step.outputs), step)


def _fold_around_floats(editor: Editor, step: Step) -> None:
    """Folds a layer that has a residual, an activation or gains before its quantizer."""
    assert isinstance(step.op, Weighted)
    inputs = tuple(_integers(editor, name) for name in step.inputs)
    scaling, gains = _gains_after(editor, step)
    quantizer = _quantizer(editor, (scaling or [step])[0].outputs[0])
    if not quantizer or not isinstance(quantizer.op, Quantize) or not all(inputs):
        raise Unhandled
    largest = 1.0 if gains is None else float(np.abs(gains).max())
    scale = quantizer.op.quantization.scale / (largest or 1.0)
    op = replace(_with_integer_sums(editor, step.op, inputs[0], scale), gains=gains)
    folded = Step(op, inputs, quantizer.outputs, nodes_of([step, *scaling]), is_quantized=True)
    _put(editor, editor.accepted(folded), step, *scaling, quantizer)


def _fold_input(editor: Editor, step: Step) -> None:
    """Folds only the Dequantize before a layer, whose result then stays in floats."""
    assert isinstance(step.op, Weighted)
    inputs = (_integers(editor, step.inputs[0]), *step.inputs[1:])
    readers = (reader.op for reader in editor.readers(step.outputs[0]))
    scales = (op.quantization.scale for op in readers if isinstance(op, Quantize))
    op = _with_integer_sums(editor, step.op, inputs[0], min(scales, default=math.inf))
    _put(
        editor, editor.accepted(Step(op, inputs, step.outputs, step.nodes, is_quantized=True)), step
    )


def _put(editor: Editor, folded: Step, step: Step, *later: Step) -> None:
    """Runs a folded step in place of these, and of the Dequantizes that only the first read."""
    editor.replace([step, *later], folded)
    nodes = nodes_of([folded, *_drop_dequantizers(editor, step), *later])
    editor.replace([folded], replace(folded, nodes=nodes))


def _has_integer_weights(step: Step) -> bool:
    return isinstance(step.op, Weighted) and step.op.weight_scale is not None


def _with_integer_sums(editor: Editor, op: Weighted, source: str, scale: float) -> Weighted:
    kind = editor.tensors[source].quantization
    if not kind:  # a constant
        raise Unhandled("its input is not quantized")
    return with_integer_sums(op, kind.scale, scale)


def _gains_after(editor: Editor, step: Step) -> tuple[list[Step], Array | None]:
    """The step that multiplies each channel of a layer's result by a constant, and those."""
    assert isinstance(step.op, Weighted)
    if reader := editor.sole_reader(step.outputs[0]):
        axis = step.op.channel_axis % len(editor.tensors[step.outputs[0]].shape)
        affine = as_affine(editor, reader, axis)
        is_bare = isinstance(reader.op, Binary) and reader.op.activation is None
        if affine and is_bare and not affine.shift.any() and np.isfinite(affine.scale).all():
            return [reader], affine.scale
    return [], None


def _with_clip(editor: Editor, step: Step) -> tuple[Step, list[Step]]:
    """A conv with the Relu or Clip after it, and that one's step, where fusion left them apart.

    There is no integer conv without it: its result is the first that has a scale.
    """
    op, clip = step.op, editor.sole_reader(step.outputs[0])
    if not (isinstance(op, Weighted) and op.activation is None):
        return step, []
    if not (clip and isinstance(clip.op, Activation) and limits_of(clip.op)):
        return step, []
    op, nodes = op.with_activation(clip.op), step.nodes + clip.nodes
    return replace(step, op=op, outputs=clip.outputs, nodes=nodes), [clip]


def _dequantize_later(editor: Editor, step: Step, source: str) -> None:
    """Moves a Dequantize past a step that keeps values, after which exporters put no quantizer."""
    dequantizer = editor.writer(step.inputs[0])
    assert dequantizer
    late = _integer_twin(editor, step.outputs[0], source)
    moved = editor.accepted(replace(dequantizer, inputs=(late,), outputs=step.outputs))
    mover = _in_8_bits(editor, step, (source,), (late,))
    editor.replace([step], mover)
    editor.insert(moved, after=mover)
    _drop_dequantizers(editor, step)


def _drop_dequantizers(editor: Editor, step: Step) -> list[Step]:
    """Takes out the Dequantize steps that only this float step read, and returns them."""
    unread = (name for name in dict.fromkeys(step.inputs) if not editor.is_read(name))
    dropped = [writer for name in unread if (writer := editor.writer(name))]
    for writer in dropped:
        editor.remove(writer)
    return dropped


def _in_8_bits(
    editor: Editor, step: Step, inputs: tuple[str, ...], outputs: tuple[str, ...]
) -> Step:
    """The step on these 8-bit tensors. Raises `Unhandled` if the device cannot run that."""
    op, tensors = step.op, [editor.tensors[name] for name in inputs + outputs]
    first, result = tensors[0], tensors[len(inputs)]
    kinds = {(tensor.dtype, tensor.quantization) for tensor in tensors}
    only_moves = op.moves_data and len(kinds) == 1 and not op.inserts_zeros
    assert result.quantization
    if only_moves and isinstance(op, Gather):
        op = replace(op, fill=int(result.quantization.quantize(op.fill, result.dtype)))
    elif isinstance(op, Weighted):
        if len(inputs) > 1:
            raise Unhandled("a residual that is added before its quantizer")
        assert first.quantization
        op = with_integers(op, first.quantization.scale, result.quantization.scale)
    elif isinstance(op, WithEpilogue) and _saturation_does(op.activation, result):
        op = replace(op, activation=None)  # type: ignore[type-var]
    return editor.accepted(Step(op, inputs, outputs, step.nodes, is_quantized=not only_moves))


def _integers(editor: Editor, name: str) -> str:
    """The 8-bit tensor that a float one is dequantized from, or "". A constant stays."""
    if name in editor.constants:
        return name
    step = editor.writer(name)
    if step and isinstance(step.op, Dequantize) and _agrees(editor, step.op, step.inputs[0]):
        return step.inputs[0]
    return ""


def _quantizer(editor: Editor, name: str) -> Step | None:
    """The Quantize that is all that reads this tensor, if there is one."""
    step = editor.sole_reader(name)
    if step and isinstance(step.op, Quantize) and _agrees(editor, step.op, step.outputs[0]):
        return step
    return None


def _agrees(editor: Editor, op: Quantize | Dequantize, integers: str) -> bool:
    """Whether a quantizer has the scale of its 8-bit tensor, which another node may have given."""
    return editor.tensors[integers].quantization == op.quantization


def _moves_a_result(editor: Editor, step: Step | None) -> bool:
    """Whether a step moves values that a device step has computed, and that go nowhere else."""
    while step and keeps_values(step):
        is_private = editor.sole_reader(step.inputs[0]) is not None
        step = editor.writer(step.inputs[0]) if is_private else None
    return step is not None and not isinstance(step.op, HostOperator | Dequantize)


def _integer_twin(editor: Editor, name: str, like: str) -> str:
    """Adds a tensor that holds a float one with the quantization of another, and names it."""
    twin = Names(editor.tensors).new(name + TWIN)
    tensor, kind = editor.tensors[name], editor.tensors[like]
    editor.tensors[twin] = replace(tensor, dtype=kind.dtype, quantization=kind.quantization)
    return twin


def keeps_values(step: Step) -> bool:
    """Whether each element of a step's one output is an element of its one input, or 0."""
    op = step.op
    if len(step.inputs + step.outputs) != 2 or (isinstance(op, Gather) and op.fill != 0):
        return False
    return op.moves_data or (isinstance(op, Pool) and op.kind == "max")


def _saturation_does(activation: Activation | None, result: Tensor) -> bool:
    """Whether saturating to the result's type already does all that the activation would."""
    limits = limits_of(activation)
    kind = result.quantization
    return limits is not None and kind is not None and kind.saturates_at(limits, result.dtype)
