"""How a quantized conv or matrix product turns its int32 sums into 8 bits."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.graph import Graph, Step
from im2cube.graph.integer_weights import multiplier_of
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.rounding import Rounding

_SHORT_BITS = 11  # the leading 1, and Fixpipe's 10


@dataclass(frozen=True, eq=False)
class Requantization:
    """The numbers that turn a quantized conv's or matrix product's sums into 8 bits.

    y = clip(round(float32(Σ (x − input_zero_point)·weight + bias)·multiplier) + zero_point)

    Ties go to even, and padding stands for the input's zero point. Numbers are in the types of the
    file's tensors.
    """

    input_zero_point: int
    multiplier: Array  # float32 [O]
    zero_point: int
    low: int
    high: int

    @classmethod
    def of(cls, step: Step, graph: Graph) -> "Requantization":
        """The requantization of a step. For a step with a residual, pass its first part."""
        op, result = step.op, graph.tensors[step.outputs[0]]
        before, after = graph.tensors[step.inputs[0]].quantization, result.quantization
        assert isinstance(op, Weighted) and op.weight_scale is not None and before and after
        multiplier = multiplier_of(before.scale, op.weight_scale, after.scale)
        low, high = after.quantize(op.limits, result.dtype).tolist()
        return cls(before.zero_point, multiplier, after.zero_point, low, high)


def rounding_of(step: Step, graph: Graph) -> Rounding:
    """How a conv or a matrix product rounds, if it turns integer sums into floats."""
    if not (isinstance(step.op, Weighted) and step.op.dequantizes):
        return Rounding()
    return Rounding(bias_error=float(step.op.units(graph.tensors[step.inputs[0]]).max()))


def short_multiplier(multiplier: Array) -> Array:
    """The nearest float32 with 10 bits of mantissa, which is all that Fixpipe keeps."""
    mantissa, exponent = np.frexp(multiplier)
    return np.asarray(np.ldexp(np.rint(mantissa * 2**_SHORT_BITS), exponent - _SHORT_BITS), FLOAT32)
