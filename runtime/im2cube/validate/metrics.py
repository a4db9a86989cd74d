"""How far one tensor is from another."""

import math
from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import Array


@dataclass(frozen=True)
class Metrics:
    """Figures over a whole tensor. They are NaN where a NaN or an Inf leaves them undefined."""

    cosine: float
    max_abs_error: float
    relative_l2: float
    rms_error: float
    mean_relative_error: float  # over the elements that should not be zero
    kl_divergence: float  # between both tensors, each shifted to start at 0 and scaled to sum to 1


def measure(actual: Array, expected: Array) -> Metrics:
    actual, expected = _flat(actual), _flat(expected)
    errors = np.abs(actual - expected)
    distance, sizes = _norm(errors), np.abs(expected)
    live = np.count_nonzero(sizes)
    relative = np.divide(errors, sizes, out=np.zeros_like(errors), where=sizes != 0)
    return Metrics(
        cosine=1.0 if distance == 0 else _cosine(actual, expected),
        max_abs_error=float(errors.max(initial=0)),
        relative_l2=_ratio(distance, _norm(expected)),
        rms_error=_ratio(distance, math.sqrt(errors.size)),
        mean_relative_error=float(relative.sum()) / max(int(live), 1),
        kl_divergence=0.0 if distance == 0 else _divergence(actual, expected),
    )


class RelativeL2:
    """A relative L2 error, summed over runs. It is NaN once a run's shapes have differed."""

    def __init__(self) -> None:
        self._error = self._size = 0.0  # sums of squares

    def add(self, actual: Array, expected: Array) -> None:
        if actual.shape != expected.shape:  # as when a threshold lets other boxes through
            self._error = math.nan
            return
        with np.errstate(all="ignore"):
            expected = _flat(expected)
            errors = _flat(actual) - expected
            self._error += float(errors @ errors)
            self._size += float(expected @ expected)

    @property
    def value(self) -> float:
        with np.errstate(all="ignore"):
            return _ratio(math.sqrt(self._error), math.sqrt(self._size))


def relative_l2(actual: Array, expected: Array) -> float:
    error = RelativeL2()
    error.add(_flat(actual), _flat(expected))
    return error.value


def relative_peak(actual: Array, expected: Array) -> float:
    """The largest error of any element, over the largest expected magnitude."""
    errors = np.abs(_flat(actual) - _flat(expected))
    return _ratio(float(errors.max(initial=0)), float(np.abs(_flat(expected)).max(initial=0)))


def decibels(relative_error: float) -> float:
    """The signal-to-noise ratio of a relative L2 error, in dB."""
    return -20 * math.log10(relative_error) if relative_error else math.inf


def agreement(actual: Array, expected: Array) -> float:
    """The share of elements that are equal.

    One that only the larger tensor has counts as unequal.
    """
    if actual.ndim != expected.ndim:
        return 0.0
    both = tuple(slice(min(sizes)) for sizes in zip(actual.shape, expected.shape, strict=True))
    if size := max(actual.size, expected.size):
        return int(np.count_nonzero(actual[both] == expected[both])) / size
    return float(actual.shape == expected.shape)


def _flat(array: Array) -> Array:
    return np.asarray(array, np.float64).reshape(-1)


def _norm(flat: Array) -> float:
    return math.sqrt(flat @ flat)


def _ratio(part: float, whole: float) -> float:
    return 0.0 if part == 0 else float(np.divide(part, whole))


def _cosine(actual: Array, expected: Array) -> float:
    lengths = _norm(actual) * _norm(expected)
    return float(np.clip(actual @ expected / lengths, -1, 1)) if lengths else 0.0


def _divergence(actual: Array, expected: Array) -> float:
    p, q = (_distribution(flat) for flat in (expected, actual))
    return max(float(p @ np.log(p / q)), 0.0)


def _distribution(flat: Array) -> Array:
    shifted: Array = flat - flat.min()
    shifted += 1e-12 * (shifted.max() or 1)  # keeps the logarithm finite
    shifted /= shifted.sum()
    return shifted
