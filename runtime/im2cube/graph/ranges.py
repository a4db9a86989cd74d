"""Intervals that hold every element of a tensor, and arithmetic on them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from im2cube.common.arrays import Array


class Range(NamedTuple):
    """The least and the greatest that a value can be. If either is infinite, it may be NaN too."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Array | Iterable[float]) -> "Range":
        """The least range that holds the values."""
        array = values if isinstance(values, np.ndarray) else np.array(list(values))
        if not array.size:
            return cls(0.0, 0.0)
        # NumPy has no quick search in 16-bit floats.
        array = array.astype(np.float32) if array.dtype.itemsize == 2 else array
        low, high = float(array.min()), float(array.max())
        return cls(low, high) if math.isfinite(low) and math.isfinite(high) else UNBOUNDED

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_finite(self) -> bool:
        return self.peak < math.inf

    @property
    def is_rectified(self) -> bool:
        """Whether it starts at 0, as after a ReLU, so that not even an overflow leaves -Inf."""
        return self.low == 0

    def clipped(self, low: float, high: float) -> "Range":
        return Range(min(max(self.low, low), high), max(min(self.high, high), low))


UNBOUNDED = Range(-math.inf, math.inf)
_LARGEST_EXPONENT = 88  # of a power of e that fp32 holds


def hull(ranges: Iterable[Range]) -> Range:
    """The least range that holds all of these."""
    return Range.of(end for each in ranges for end in each)


def applied(kind: str, x: Range, y: Range | None = None) -> Range:
    """The range of a function that `terms.Apply` names, from the ranges of its operands."""
    if not x.is_finite or (y and not y.is_finite):
        return UNBOUNDED
    match kind, y:
        case "add", Range(low, high):
            return Range.of((x.low + low, x.high + high))
        case "sub", Range(low, high):
            return Range.of((x.low - high, x.high - low))
        case "mul", Range() as factor:
            return Range.of(a * b for a in x for b in factor)
        case "div", Range() as divisor if divisor.low > 0 or divisor.high < 0:
            return Range.of(a / b for a in x for b in divisor)
        case "max", Range(low, high):
            return Range(max(x.low, low), max(x.high, high))
        case "min", Range(low, high):
            return Range(min(x.low, low), min(x.high, high))
        case "abs", None:
            return Range(0.0, x.peak)
        case "floor" | "rint", None:
            return Range(x.low - 1, x.high + 1)
        case "sin" | "cos", None:
            return Range(-1.0, 1.0)
        case "sqrt", None if x.low >= 0:
            return Range.of(map(math.sqrt, x))
        case "log", None if x.low > 0:
            return Range.of(map(math.log, x))
        case "exp", None if x.high < _LARGEST_EXPONENT:
            return Range.of(map(math.exp, x))
    return UNBOUNDED
