"""A quantised conv in the Cube's terms: all is int8, and Fixpipe requantises the sums."""

from dataclasses import dataclass, field, replace

import numpy as np

from im2cube.common.arrays import INT8, INT32, UINT8, Array
from im2cube.execution.lowering import Refusal, Verdict
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.quantised import Requantisation, short_multiplier
from im2cube.graph.steps import Graph, Step
from im2cube.graph.tensors import Tensor, Types

_OFFSET_SHIFT, _OFFSET_MASK, _SIGNED = 37, 0x1FF, 1 << 46


@dataclass(frozen=True, eq=False)
class IntegerConv(Conv):
    """Its bias makes up for the input's zero point, and its activation is at most a ReLU."""

    input_zero_point: int = field(kw_only=True)
    scales: Array = field(kw_only=True)  # Fixpipe's parameter for each output channel


def accepts(op: Weighted, step: Step, graph: Graph) -> Verdict:
    """Fixpipe can clip only at the ends of the type, and from below at the zero point."""
    requantisation = Requantisation.of(without_residual(step), graph)
    result = graph.tensors[without_residual(step).outputs[0]]
    is_free = needs_relu(requantisation.low, requantisation.high, result) is not None
    return is_free or Refusal("it clips inside its 8-bit range")


def without_residual(step: Step) -> Step:
    """A quantised conv rounds its own result before any residual is added."""
    return step.parts[0] if len(step.inputs) > 1 else step


def cube_types(step: Step) -> Types:
    """Those that the kernel works in."""
    return Types(INT8, INT8, INT32, INT8) if step.is_quantised else step.types


def on_cube(conv: Conv, step: Step, graph: Graph) -> Conv:
    """`conv` computes the step, which has no residual if it is quantised."""
    if not step.is_quantised:
        return conv
    requantisation, result = Requantisation.of(step, graph), graph.tensors[step.outputs[0]]
    zero = signed_zero_point(graph.tensors[step.inputs[0]])
    bias = conv.bias - zero * conv.by_channel(conv.weight).sum(axis=1, dtype=np.int64)
    has_relu = needs_relu(requantisation.low, requantisation.high, result)
    return IntegerConv(
        conv.weight,
        bias.astype(INT32),
        conv.window,
        conv.groups,
        Activation("relu") if has_relu else None,
        input_zero_point=zero,
        scales=fixpipe_scales(requantisation.multiplier, signed_zero_point(result)),
    )


def weight_parts(conv: Conv) -> list[Conv]:
    """Convs whose weights fit the Cube's operand, and add up to this one's."""
    if conv.weight.dtype.kind == "f":
        return [conv]
    return [replace(conv, weight=part) for part in conv.weight_parts()]


def pad_value(conv: Conv | None) -> int:
    return conv.input_zero_point if isinstance(conv, IntegerConv) else 0


def signed_zero_point(tensor: Tensor) -> int:
    assert tensor.quantisation
    return tensor.quantisation.zero_point - 128 * (tensor.dtype == UINT8)


def needs_relu(low: int, high: int, result: Tensor) -> bool | None:
    """Whether Fixpipe needs its ReLU to clip a result to these values. None if it cannot."""
    limits = np.iinfo(result.dtype)
    assert result.quantisation
    if high < limits.max or low not in (limits.min, result.quantisation.zero_point):
        return None
    return low > limits.min


def fixpipe_scales(multiplier: Array, zero_point: int) -> Array:
    """The 64-bit parameters of mode VREQ8. Fixpipe would truncate a longer multiplier."""
    bits = short_multiplier(multiplier).view(np.uint32).astype(np.uint64)
    return bits | np.uint64((zero_point & _OFFSET_MASK) << _OFFSET_SHIFT | _SIGNED)
