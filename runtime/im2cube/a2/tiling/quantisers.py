"""The scale and zero point of a tensor as the chip holds it."""

from dataclasses import replace

from im2cube.a2.target.layouts import shift
from im2cube.common.arrays import INT8, DType
from im2cube.graph.tensors import Quantisation, Tensor


def as_stored(quantisation: Quantisation, declared: DType, stored: DType) -> Quantisation:
    return replace(quantisation, zero_point=quantisation.zero_point + shift(declared, stored))


def as_int8(tensor: Tensor) -> Quantisation:
    """Of an input or an output of a quantised step."""
    assert tensor.quantisation
    return as_stored(tensor.quantisation, tensor.dtype, INT8)


def quantiser_fields(quantisation: Quantisation) -> dict[str, float]:
    """A `QuantiserTiling`."""
    return {"scale": quantisation.scale, "zeroPoint": quantisation.zero_point}
