"""The values that a tensor has taken, in constant memory, and the 8-bit range that suits them."""

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.model import Quantization

_DROPPED_BITS = 18  # of a float32. Its sign, exponent and five bits of mantissa make a bin.
_BINS = 1 << (32 - _DROPPED_BITS)
_SHARES = 2 ** -np.linspace(0, 3, 25)  # of the lowest and the highest value: the ends to try
_STEPS = 255
_SMALLEST_SCALE = 2.0**-40  # so that the product of two is a normal float32


class Histogram:
    """Its bins are a fixed 3% wide at any size, so it needs no range beforehand."""

    def __init__(self) -> None:
        self.low, self.high = 0.0, 0.0  # a range always holds 0
        self.varies = False
        self._first: float | None = None
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, values: Array) -> bool:
        """False, with nothing added, if a value is not finite."""
        if not values.size:
            return True
        low, high = float(values.min()), float(values.max())
        if not np.isfinite(high - low):
            return False
        self._first = low if self._first is None else self._first
        self.varies |= not low == high == self._first
        self.low, self.high = min(self.low, low), max(self.high, high)
        bits = np.ascontiguousarray(values, FLOAT32).reshape(-1).view(np.uint32)
        self._counts += np.bincount(bits >> _DROPPED_BITS, minlength=_BINS)
        return True

    def quantization(self, *, may_clip: bool) -> Quantization:
        """In int8. If it `may_clip`, the range is that of the least mean squared error."""
        low, high = self._best_range() if may_clip else (self.low, self.high)
        if low == high:
            return Quantization(2.0**-8, -128)
        scale = np.float32(max((high - low) / _STEPS, _SMALLEST_SCALE))
        return Quantization(float(scale), -128 + min(round(-low / float(scale)), _STEPS))

    def _best_range(self) -> tuple[float, float]:
        (bins,) = np.nonzero(self._counts)
        middles = (bins.astype(np.uint32) << _DROPPED_BITS) + np.uint32(1 << _DROPPED_BITS - 1)
        values = np.clip(middles.view(FLOAT32).astype(np.float64), self.low, self.high)
        counts = np.where(
            np.abs(values) > np.finfo(FLOAT32).tiny, self._counts[bins], 0
        )  # 0 is exact
        lows, highs = self.low * _SHARES[:, np.newaxis], self.high * _SHARES[:, np.newaxis]
        below = np.maximum(lows - values, 0) ** 2 @ counts
        above = np.maximum(values - highs, 0) ** 2 @ counts
        rounding = counts.sum() * ((highs.T - lows) / _STEPS) ** 2 / 12
        errors = below[:, np.newaxis] + above + rounding
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[row, 0]), float(highs[column, 0])
