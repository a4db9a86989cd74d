"""The scale and zero point of a tensor as the chip holds it."""

from dataclasses import replace

from im2cube.a2.target.layouts import shift
from im2cube.common.arrays import INT8, DType
from im2cube.model import Quantization, Tensor


def as_stored(quantization: Quantization, declared: DType, stored: DType) -> Quantization:
    return replace(quantization, zero_point=quantization.zero_point + shift(declared, stored))


def as_int8(tensor: Tensor) -> Quantization:
    """Of an input or an output of a quantized step."""
    assert tensor.quantization
    return as_stored(tensor.quantization, tensor.dtype, INT8)


def quantizer_fields(quantization: Quantization) -> dict[str, float]:
    """A `QuantizerTiling`."""
    return {"scale": quantization.scale, "zeroPoint": quantization.zero_point}
