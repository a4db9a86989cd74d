"""A layer's weights as 8-bit integers, rounded to suit the values that the layer reads.

The weights of each output are rounded one by one, and those that remain make up for the error as
far as their inputs move together (Frantar et al., "GPTQ", 2022). The bias makes up for its mean.
"""

import math
from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, all_finite
from im2cube.errors import ModelError
from im2cube.graph.integer_weights import multiplier_of
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.ops.weighted import Weighted
from im2cube.lowering.requantization import short_multiplier
from im2cube.quantize.layers import WeightedLayer

_LARGEST_WEIGHT = 127
_LARGEST_BIAS = 2**24  # float32 holds it exactly, so a runtime may dequantize it
_SMALLEST_MULTIPLIER = 2.0**-24
_TRIES = 64  # attempts to find a short multiplier; about every other one succeeds
_POSITIONS = 64  # of a layer's window that are sampled in each run
_WIDEST_SPAN = 256  # weights that make up for each other. It keeps the work in line with the layer.
_DAMPING = 0.01


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    weight: Array  # int8, in the operator's shape
    scale: Array  # float32 [O]
    bias: Array  # int32 [O]


class Patches:
    """The mean and the covariance of the values that one output's weights multiply."""

    def __init__(self, layer: WeightedLayer) -> None:
        self._op, self._groups = layer.op, layer.groups
        self._depth = layer.op.weight[0].size
        spans = math.ceil(self._depth / _WIDEST_SPAN)
        self._shape = layer.groups, spans, math.ceil(self._depth / spans)
        self._sums = np.zeros(self._shape)
        self._products = np.zeros((*self._shape, self._shape[-1]))
        self._count, self._random = 0, np.random.default_rng(0)
        self._waiting: list[Array] = []  # one product of many rows is quicker than many of few

    def add(self, source: Array) -> None:
        # Each output of a ConvTranspose meets only some of the taps.
        if source.size and not isinstance(self._op, ConvTranspose):
            self._waiting.append(self._sample(source))
            if sum(map(len, self._waiting)) >= _WIDEST_SPAN:
                self._count_waiting()

    def _count_waiting(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            spans = self.in_spans(rows.reshape(len(rows), self._groups, -1).swapaxes(0, 1))
            self._sums += spans.sum(axis=2)
            self._products += spans.swapaxes(2, 3) @ spans
            self._count += len(rows)

    def in_spans(self, rows: Array) -> Array:
        """[group, row, depth] as [group, span, row, place in the span], padded with zeros."""
        padded = np.zeros((*rows.shape[:2], math.prod(self._shape[1:])))
        padded[..., : self._depth] = rows
        return padded.reshape(*rows.shape[:2], *self._shape[1:]).swapaxes(1, 2)

    def moments(self) -> tuple[Array, Array]:
        """Each span's mean and covariance. With few samples, the latter is nearly diagonal."""
        self._count_waiting()
        count, width = max(self._count, 1), self._shape[-1]
        mean = self._sums / count
        covariance = self._products / count - mean[..., :, None] * mean[..., None, :]
        variance = np.einsum("...ii->...i", covariance)
        noise = 1e-9 * (mean**2).max(axis=-1, keepdims=True) + 1e-30  # of the subtraction
        variance += width / count * variance + _DAMPING * variance.mean(-1, keepdims=True) + noise
        return mean, covariance

    def _sample(self, source: Array) -> Array:
        """The values under the window, at some of its positions."""
        if not isinstance(self._op, Conv):
            rows = source.reshape(-1, source.shape[-1])
            return rows[self._random.permutation(len(rows))[:_POSITIONS]]
        window = self._op.window
        image = source.reshape(*source.shape[:2], -1, source.shape[-1])
        places = (len(image), *window.output_size(*image.shape[2:]))
        count = math.prod(places)
        chosen = self._random.choice(count, min(count, _POSITIONS), replace=False)
        items, *corners = np.unravel_index(chosen, places)
        ys, xs = (
            corner[:, None] * stride - pad + np.arange(size) * dilation
            for corner, stride, pad, size, dilation in zip(
                corners,
                window.strides,
                window.pads[::2],
                window.kernel,
                window.dilations,
                strict=True,
            )
        )
        ys, xs = ys[:, :, None], xs[:, None, :]
        rows, columns = ys % image.shape[2], xs % image.shape[3]
        inside = (rows == ys) & (columns == xs)
        taps: Array = image[items[:, None, None], :, rows, columns] * inside[..., None]
        return np.moveaxis(taps, 3, 1)


def quantize_weights(
    layer: WeightedLayer, op: Weighted, patches: Patches, input_scale: float, output_scale: float
) -> IntegerWeights:
    """The weights of `op` in symmetric int8, with a scale for each output that the A2 applies
    exactly.
    """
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
    exact, unit = op.weight / op.along_weight(scale), np.float32(input_scale) * scale
    if isinstance(op, ConvTranspose):
        weight, bias = np.rint(exact), op.bias / unit
    else:
        spans = patches.in_spans(exact.reshape(layer.groups, -1, exact[0].size))
        mean, covariance = patches.moments()
        rounded = _rounded_in_turn(spans, covariance)
        shift = np.einsum("gsok,gsk->go", rounded - spans, mean).ravel()
        weight = rounded.swapaxes(1, 2).reshape(len(exact), -1)[:, : exact[0].size]
        bias = op.bias / unit - shift / input_scale
    integers = weight.reshape(exact.shape).astype(np.int8)
    return IntegerWeights(integers, scale, np.rint(bias).astype(np.int32))


def _rounded_in_turn(weights: Array, covariance: Array) -> Array:
    """Rounds [..., output, k] along k from the last, passing each error on to those before it."""
    lower = np.linalg.cholesky(covariance)
    shares = lower / np.einsum("...ii->...i", lower)[..., None, :]
    exact = np.ascontiguousarray(weights.swapaxes(-1, -2))
    errors = np.zeros_like(exact)
    for k in reversed(range(exact.shape[-2])):
        owed = (shares[..., None, k + 1 :, k] @ errors[..., k + 1 :, :])[..., 0, :]
        rounded = np.clip(np.rint(exact[..., k, :] + owed), -_LARGEST_WEIGHT, _LARGEST_WEIGHT)
        errors[..., k, :] = exact[..., k, :] - rounded
    return np.asarray(np.rint(exact - errors)).swapaxes(-1, -2)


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
