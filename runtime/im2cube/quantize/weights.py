"""A layer's weights in int8, with scales that the A2 applies exactly."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, all_finite
from im2cube.errors import ModelError
from im2cube.graph.integer_weights import multiplier_of
from im2cube.graph.ops.conv import ConvTranspose
from im2cube.lowering.requantization import short_multiplier
from im2cube.quantize.layers import Layer

_LARGEST_WEIGHT = 127
_LARGEST_BIAS = 2**24  # float32 holds it exactly, so a runtime may dequantize it
_SMALLEST_MULTIPLIER = 2.0**-24
_TRIES = 64  # at a short multiplier. About every other one succeeds.


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    weight: Array  # int8, in the operator's shape
    scale: Array  # float32 [O]
    bias: Array  # int32 [O]


def quantize_weights(
    layer: Layer, input_scale: float, output_scale: float, input_means: Array
) -> IntegerWeights:
    """Symmetric, with a scale for each output. The bias makes up for the mean error of each sum."""
    op = layer.op
    if not (all_finite(op.weight) and all_finite(op.bias)):
        raise ModelError(f"{layer.node} has weights that are NaN or Inf; keep it in float")
    least = np.maximum.reduce([
        np.abs(op.by_channel(op.weight)).max(axis=1).astype(np.float64) / _LARGEST_WEIGHT,
        np.abs(op.bias).astype(np.float64) / (input_scale * _LARGEST_BIAS),
        np.full(len(op.bias), _SMALLEST_MULTIPLIER * output_scale / input_scale),
    ])  # fmt: skip
    if isinstance(op, ConvTranspose):  # ONNX has a scale for each index of an axis, in all groups
        least = np.tile(least.reshape(op.groups, -1).max(axis=0), op.groups)
    scale = _with_short_multipliers(least, input_scale, output_scale)
    weight = np.rint(op.weight / op.along_weight(scale))
    bias = op.bias.astype(np.float64)
    if not isinstance(op, ConvTranspose):  # whose outputs each meet only some of the taps
        errors = weight * op.along_weight(scale.astype(np.float64)) - op.weight
        means = input_means.reshape(-1, 1, op.weight.shape[1])  # by group
        by_input = errors.reshape(len(means), -1, means.shape[2], op.weight[0, 0].size).sum(axis=3)
        bias -= (by_input * means).sum(axis=2).ravel()
    unit = np.float32(input_scale) * scale
    return IntegerWeights(weight.astype(np.int8), scale, np.rint(bias / unit).astype(np.int32))


def _with_short_multipliers(least: Array, input_scale: float, output_scale: float) -> Array:
    """Scales from `least` up whose multipliers Fixpipe holds, whether found in fp32 or in fp64."""
    ratio = input_scale / output_scale
    scale, is_open = least.astype(FLOAT32), np.ones(len(least), bool)
    for step in range(1, _TRIES):
        wanted = short_multiplier(least * ratio * (1 + step * 2.0**-11))
        tried = (wanted.astype(np.float64) / ratio).astype(FLOAT32)
        fits = is_open & (multiplier_of(input_scale, tried, output_scale) == wanted)
        fits &= (tried.astype(np.float64) * ratio).astype(FLOAT32) == wanted
        scale[fits], is_open = tried[fits], is_open & ~fits
        if not is_open.any():
            break
    return scale
