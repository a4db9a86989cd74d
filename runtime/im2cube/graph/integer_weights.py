"""Turns the float weights and bias of a conv or a matrix product back into the file's integers."""

from dataclasses import replace

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.graph.ops.activation import limits_of
from im2cube.graph.ops.weighted import Weighted
from im2cube.model import Unhandled

_LARGEST = 255  # of an 8-bit value less its zero point
_MOST_ERROR = 1 / 16  # of an output's step: what rounding the constants may cost
_ROOM = 2**30  # half of int32's, so that a device may add a zero point's share in any order
_MULTIPLIERS = (2.0**-100, 2.0**100)


def with_integers(op: Weighted, input_scale: float, output_scale: float) -> Weighted:
    """The operator of a quantized step. Raises `Unhandled` if integers cannot stand for it."""
    if op.weight_scale is None:
        raise Unhandled("weights that are not quantized with a scale for each output or for all")
    limits = limits_of(op.activation)
    if limits is None:
        raise Unhandled("an activation other than Relu or Clip before its quantizer")
    with np.errstate(all="ignore"):
        # A channel with no weights is only its bias, which any fine scale can hold.
        is_used = op.by_channel(op.weight).any(axis=1)
        scale = np.where(is_used, op.weight_scale, output_scale / input_scale / 4096)
        weight = np.rint(op.weight / op.along_weight(scale.astype(FLOAT32)))
        if not np.abs(weight).max() <= _LARGEST:
            raise Unhandled("weights that are not 8-bit")
        scale, weight, error = _within_int32(op, scale.astype(np.float64), weight, input_scale)
        exact_bias = op.bias / (scale * input_scale)
        error += np.abs(np.rint(exact_bias) - exact_bias)
        multiplier = multiplier_of(input_scale, scale, output_scale)
        if not (error * multiplier <= _MOST_ERROR).all():
            raise Unhandled("a bias or a sum that int32 cannot hold closely enough")
        if not ((_MULTIPLIERS[0] < multiplier) & (multiplier < _MULTIPLIERS[1])).all():
            raise Unhandled("scales that are too far apart")
    return replace(  # type: ignore[call-arg]
        op,
        weight=weight.astype(np.int16),
        bias=np.rint(exact_bias).astype(np.int32),
        weight_scale=scale.astype(FLOAT32),
        activation=None,
        limits=limits,
    )


def with_integer_sums(op: Weighted, input_scale: float, output_scale: float) -> Weighted:
    """The operator of a quantized step that `dequantizes`. With no quantizer, the scale is Inf."""
    assert op.weight_scale is not None
    # No result may be off by more than one unit of the coarsest channel's sums.
    step = min(output_scale, input_scale * float(op.weight_scale.max()) / _MOST_ERROR)
    integers = with_integers(replace(op, activation=None), input_scale, step)  # type: ignore[call-arg]
    return replace(integers, activation=op.activation, dequantizes=True)  # type: ignore[call-arg]


def multiplier_of(input_scale: float, weight_scale: Array, output_scale: float) -> Array:
    """The factor from sums to output steps, computed in fp32 in the order that runtimes use."""
    unit = np.float32(input_scale) * weight_scale.astype(FLOAT32)
    return np.asarray(unit / np.float32(output_scale))


def _within_int32(
    op: Weighted, scale: Array, weight: Array, input_scale: float
) -> tuple[Array, Array, Array]:
    """Scales and weights whose sums cannot overflow, and the most that this changes each sum by.

    A channel that training has switched off has tiny weights, beside which its bias is vast.
    """
    sizes = _LARGEST * np.abs(op.by_channel(weight)).sum(axis=1, dtype=np.float64)
    reach = sizes + np.abs(op.bias / (scale * input_scale))
    shrink = 2 ** np.ceil(np.log2(np.maximum(reach / _ROOM, 1)))
    if (shrink == 1).all():
        return scale, weight, np.zeros(len(scale))
    exact = weight / op.along_weight(shrink)
    lost = np.abs(op.by_channel(np.rint(exact) - exact)).sum(axis=1)
    return scale * shrink, np.rint(exact), _LARGEST * lost
