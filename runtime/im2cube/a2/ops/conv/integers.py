"""A quantized conv in the Cube's terms: all is int8, and Fixpipe requantizes the sums."""

import math
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from im2cube.a2.target.layouts import as_int8
from im2cube.a2.tiling.epilogue import QuantizedSum, Quantizing, accepts_activation, has_kernel
from im2cube.common.arrays import FLOAT16, INT8, INT32, Array
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation, WithEpilogue, limits_of
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.weighted import Weighted, dequantizes
from im2cube.graph.rounding import Format
from im2cube.graph.terms import Input
from im2cube.lowering import Refusal, Verdict
from im2cube.lowering.requantization import Requantization, short_multiplier
from im2cube.model import Tensor, Types

_OFFSET_SHIFT, _OFFSET_MASK, _SIGNED = 37, 0x1FF, 1 << 46
_MOST_GAINS = 4096  # channels, so that their factors leave room in UB
_Epilogue: TypeAlias = QuantizedSum | Quantizing | None


@dataclass(frozen=True, eq=False)
class IntegerConv(Conv):
    """A quantized conv whose bias makes up for the input's zero point.

    Its activation is at most Fixpipe's ReLU, unless it `dequantizes` and its result is fp16.
    """

    input_zero_point: int = field(kw_only=True)
    scales: Array = field(kw_only=True)  # Fixpipe's parameter for each output channel
    # What Fixpipe cannot do on the way to an 8-bit result.
    epilogue: _Epilogue = field(kw_only=True)


def accepts_integers(op: Weighted, step: Step, graph: Graph) -> Verdict:
    """Whether Fixpipe and the epilogue can make a quantized step's result of its sums."""
    check = _accepts_floats if op.dequantizes else _accepts_residual
    return accepts_activation(op, step, graph) and check(op, step, graph)


def _accepts_floats(op: Weighted, step: Step, graph: Graph) -> Verdict:
    """Fixpipe turns sums only into fp16. Before a quantizer they go unwatched, so must fit."""
    result = graph.tensors[step.outputs[0]].quantization
    if not result:
        return step.types.output == FLOAT16 or Refusal("integer sums can become only fp16")
    half = Format.of(FLOAT16)
    gain = 1.0 if op.gains is None else float(np.abs(op.gains).max())
    fits = op.real_sums(graph.tensors[step.inputs[0]]).peak < half.largest / 2
    is_fine = 64 * half.tiny * gain < result.scale
    return fits and is_fine and (op.gains is None or len(op.gains) <= _MOST_GAINS)


def _accepts_residual(op: Weighted, step: Step, graph: Graph) -> Verdict:
    """Refuses a quantized conv that clips both before and after an Add: the epilogue clips once."""
    if len(step.inputs) == 1:
        return True
    conv, add = step.parts
    can_add = _limits(add) and _clip(op.limits, graph.tensors[conv.outputs[0]]).is_free
    return bool(can_add) or Refusal("an activation that a conv's epilogue cannot apply")


def cube_types(step: Step) -> Types:
    """The types that the Cube kernels work in for a step."""
    if not step.is_quantized:
        return step.types
    return Types(INT8, INT8, INT32, FLOAT16 if step.types.output == FLOAT16 else INT8)


def on_cube(conv: Conv, step: Step, graph: Graph) -> Conv:
    """A step's conv as the Cube computes it: an `IntegerConv` if the step is quantized.

    `conv` has the step's weights.
    """
    if not step.is_quantized:
        return conv
    zero_point = as_int8(graph.tensors[step.inputs[0]]).zero_point
    bias = conv.bias - zero_point * conv.by_channel(conv.weight).sum(axis=1, dtype=np.int64)
    activation, scales, epilogue = (_through_fp16 if dequantizes(step) else _rounding)(step, graph)
    return IntegerConv(
        conv.weight,
        bias.astype(INT32),
        conv.window,
        conv.groups,
        activation,
        dequantizes=dequantizes(step),
        input_zero_point=zero_point,
        scales=scales,
        epilogue=epilogue,
    )


def _through_fp16(step: Step, graph: Graph) -> tuple[Activation | None, Array, Quantizing | None]:
    """The activation, the scales and the epilogue of a conv whose sums Fixpipe dequantizes."""
    op, result = step.op, graph.tensors[step.outputs[0]]
    assert isinstance(op, Weighted)
    source, *added = (graph.tensors[name] for name in step.inputs)
    scales = short_multiplier(op.units(source)).view(np.uint32).astype(np.uint64)
    if not result.quantization:
        return op.activation, scales, None
    residual = as_int8(added[0]) if added else None
    return None, scales, Quantizing(as_int8(result), op.activation, residual, op.gains)


def _rounding(step: Step, graph: Graph) -> tuple[Activation | None, Array, _Epilogue]:
    """The same for a conv whose sums Fixpipe rounds to 8 bits, before any second part."""
    own = step.parts[0] if step.parts else step
    assert isinstance(own.op, Weighted)
    result = graph.tensors[own.outputs[0]]
    clip = _clip(own.op.limits, result)
    epilogue: _Epilogue = None if clip.is_free else clip
    if len(step.inputs) > 1:
        limits = _limits(step.parts[1])
        assert limits
        terms = as_int8(result), as_int8(graph.tensors[step.inputs[1]])
        epilogue = replace(_clip(limits, graph.tensors[step.outputs[0]]), terms=terms)
    elif step.parts:
        epilogue = activating(step.parts[1], graph)
    scales = fixpipe_scales(Requantization.of(own, graph).multiplier, clip.result.zero_point)
    return Activation("relu") if clip.has_relu else None, scales, epilogue


def takes_activation(conv: Step, after: Step, graph: Graph) -> bool:
    """Whether the epilogue of a conv that rounds to 8 bits can also run the step after it."""
    if not conv.is_quantized or dequantizes(conv) or conv.parts or not after.is_quantized:
        return False
    return _rounding(conv, graph)[2] is None and activating(after, graph) is not None


def activating(step: Step, graph: Graph) -> Quantizing | None:
    """The epilogue for an 8-bit activation, a change of scale, or x times its own gate.

    None for other steps.
    """
    first, *product = step.parts or (step,)
    if isinstance(first.op, Formula) and isinstance(first.op.result, Input):
        first = replace(first, op=Activation("clip", -math.inf, math.inf))
    if len(step.inputs) > 1 or not isinstance(first.op, Activation) or not has_kernel(first.op):
        return None
    if product and (product[0].op, {*product[0].inputs}) != (
        Binary("mul"),
        {*step.inputs, *first.outputs},
    ):
        return None
    source, gate, result = (
        as_int8(graph.tensors[n]) for n in (*step.inputs, *first.outputs, *step.outputs)
    )
    return Quantizing(result, first.op, source=source, gate=gate if product else None)


def integer_epilogue(conv: Conv) -> _Epilogue:
    return conv.epilogue if isinstance(conv, IntegerConv) else None


def weight_parts(conv: Conv) -> list[Conv]:
    """Convs whose weights fit the Cube's operand, and add up to this one's."""
    if conv.weight.dtype.kind == "f":
        return [conv]
    return [replace(conv, weight=part) for part in conv.weight_parts()]


def pad_value(conv: Conv | None) -> int:
    return conv.input_zero_point if isinstance(conv, IntegerConv) else 0


def fixpipe_scales(multiplier: Array, zero_point: int) -> Array:
    """The 64-bit parameters of mode VREQ8. Fixpipe would truncate a longer multiplier."""
    bits = short_multiplier(multiplier).view(np.uint32).astype(np.uint64)
    return bits | np.uint64((zero_point & _OFFSET_MASK) << _OFFSET_SHIFT | _SIGNED)


def _clip(limits: tuple[float, float], result: Tensor) -> QuantizedSum:
    held = as_int8(result)
    return QuantizedSum(held, *held.quantize(limits, INT8).tolist())


def _limits(add: Step) -> tuple[float, float] | None:
    """The range that an Add's activation clips to, or None if it does something else."""
    assert isinstance(add.op, WithEpilogue)
    return limits_of(add.op.activation)
