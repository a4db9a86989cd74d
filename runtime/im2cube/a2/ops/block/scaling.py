"""Scales that turn a block's Clips into saturation, which Fixpipe does for free.

If a conv's result is stored times 65504 / high, then ReLU and fp16's range are Clip(0, high). The
next conv's weights take that scale out again. A result with no Clip gets the power of two that its
worst case allows, which keeps those weights as far from subnormal as they can be.

Two ReLUs would need a second Mmad and store, and lose more than one rounding: relu(x) − relu(x − 6)
is off by 2⁻¹⁰·x however far x is past 6, and 6 − relu(6 − relu(x)) by 0.002 however small x is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import FLOAT16, Array, DType
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv

_LARGEST = float(np.finfo(np.float16).max)
_UNIT = 2.0**-11
_MOST_SCALE = 2.0**14  # its reciprocal is fp16's least normal number
_HEADROOM = 1.01  # for the rounding of weights and inputs
_PASSES = (1, 2, 4)
_RELU = Activation("relu")


@dataclass(frozen=True)
class BlockEpilogue:
    """The Mmad after a block's last conv, as in `BlockEpilogueTiling`."""

    parts: tuple[tuple[float, ...], ...] = ()  # each a factor for the result, and for any residual
    relu: bool = False
    bias: int = 0
    scale: int = 0  # Fixpipe's parameter, in a quantized block


@dataclass(frozen=True)
class ScaledConvs:
    """A block's convs, with no activation but ReLU. The epilogue undoes any scale."""

    convs: tuple[Conv, ...]
    epilogue: BlockEpilogue
    saturates: bool = False
    shrink: float = 1.0  # the most that any weights were divided by
    expand_passes: int = 1  # the first conv's weights are a share, which is added so many times
    rests: tuple[Conv | None, ...] = ()  # for each quantized conv, what int8 cannot hold of it


def scaled(convs: Sequence[Conv], dtype: DType, has_residual: bool) -> ScaledConvs | None:
    """A block's convs, scaled so that Fixpipe alone can apply their activations.

    None if the block needs a Vector core: for another activation, or for lack of range.
    """
    kinds = [conv.activation.kind if conv.activation else None for conv in convs]
    if set(kinds) <= {None, "relu"}:
        return ScaledConvs(*_with_epilogue(convs, 1.0, has_residual))
    # Saturation must not hide an overflow, so every result needs a bound: the first by its Clip.
    # The last Clip would come before the residual is added, instead of after.
    if dtype != FLOAT16 or kinds[0] != "clip" or (has_residual and kinds[-1] == "clip"):
        return None
    result: list[Conv] = []
    scale, shrink, low, high = 1.0, 1.0, 0.0, 0.0
    expands, passes = not convs[0].is_depthwise, 1
    for conv, kind in zip(convs, kinds, strict=True):
        activation, before, reads = conv.activation, scale, max(-low, high)
        if activation and kind == "clip" and activation.alpha == 0 < activation.beta < _LARGEST:
            low, high, scale = 0.0, activation.beta, _LARGEST / activation.beta
        elif kind in (None, "relu"):
            low, high = _range(conv, low, high)
            peak = _HEADROOM * max(-low, high)
            if not peak < _LARGEST:
                return None
            scale = 2.0 ** math.floor(math.log2(_LARGEST / max(peak, _LARGEST / _MOST_SCALE)))
        else:
            return None
        factor = scale / before
        if not result and expands:
            passes = next((n for n in _PASSES if _peak(conv.weight) * factor <= n * _LARGEST), 1)
            factor /= passes
        if not (_peak(conv.weight) * factor <= _LARGEST and _peak(conv.bias) * scale < 1e30):
            return None
        if factor < 1 and _loses_precision(conv, factor, reads):
            return None
        weight, bias = conv.weight.astype(np.float64) * factor, conv.bias.astype(np.float64) * scale
        result.append(replace(conv, weight=weight, bias=bias, activation=activation and _RELU))
        shrink = max(shrink, 1 / factor)
    unscale = float(np.float16(1 / scale))
    if abs(unscale * scale - 1) > _UNIT / 2:  # the last Clip's bound has no reciprocal in fp16
        return None
    return ScaledConvs(*_with_epilogue(result, unscale, has_residual), True, shrink, passes)


def _with_epilogue(
    convs: Sequence[Conv], unscale: float, has_residual: bool
) -> tuple[tuple[Conv, ...], BlockEpilogue]:
    *earlier, last = convs
    if has_residual:  # which comes before the activation
        epilogue = BlockEpilogue(((unscale, 1.0),), last.activation is not None)
        return (*earlier, replace(last, activation=None)), epilogue
    return tuple(convs), BlockEpilogue(() if unscale == 1 else ((unscale,),))


def _peak(values: Array) -> float:
    return float(np.abs(values).max())


def _loses_precision(conv: Conv, factor: float, reads: float) -> bool:
    """Whether subnormal weights cost a channel more than two roundings. Inputs reach `reads`."""
    weight = conv.weight.reshape(len(conv.weight), -1).astype(np.float64)

    def error(by: float) -> Array:
        with np.errstate(over="ignore"):
            rounded = (weight * by).astype(np.float16).astype(np.float64)
        return np.asarray(np.linalg.norm(rounded / by - weight, axis=1))

    size = np.linalg.norm(weight, axis=1) + np.abs(conv.bias) / reads
    return bool(np.any(error(factor) > error(1.0) + 2 * _UNIT * size))


def _range(conv: Conv, low: float, high: float) -> tuple[float, float]:
    """The bounds of a conv's result. The input's range includes 0, as padding does."""
    weight = conv.weight.reshape(len(conv.weight), -1).astype(np.float64)
    up, down = np.maximum(weight, 0).sum(axis=1), np.minimum(weight, 0).sum(axis=1)
    least, most = up * low + down * high + conv.bias, up * high + down * low + conv.bias
    return min(float(least.min()), 0.0), max(float(most.max()), 0.0)
