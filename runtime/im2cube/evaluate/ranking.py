"""From a model's output to its best classes."""

import math

import numpy as np

from im2cube.common.arrays import Array, is_float
from im2cube.model import Quantization

SUM_TOLERANCE = 0.02  # bf16 probabilities sum to 1 no more closely


def class_scores(output: Array, quantization: Quantization | None) -> Array | None:
    """The output as [items, classes], if it has one axis of real numbers after the batch."""
    output = quantization.dequantize(output) if quantization else output
    item = output.shape[1:] or output.shape
    classes = math.prod(item)
    if not is_float(output.dtype) or classes < 2 or classes not in item:
        return None
    return output.astype(np.float64).reshape(-1, classes)


def best_classes(scores: Array, count: int) -> list[int]:
    """The best classes in order. The lower index wins a tie, and a score of NaN has no rank."""
    order = np.argsort(-scores, kind="stable")[:count]
    return [int(index) for index in order if not np.isnan(scores[index])]


def probabilities(scores: Array) -> Array:
    """The softmax of one item's scores, unless the model has taken it already."""
    if scores.min() >= 0 and abs(scores.sum() - 1) < SUM_TOLERANCE:
        return scores
    # In 8 bits the small ones are all 0, so the sum falls short.
    is_8_bit = any(np.allclose(scores * n, np.rint(scores * n), 0, 1e-3) for n in (255, 256))
    if is_8_bit and scores.min() >= 0 and 0 < scores.sum() < 1:
        return scores
    with np.errstate(invalid="ignore"):
        powers: Array = np.exp(scores - scores.max())
    return powers / float(powers.sum())
