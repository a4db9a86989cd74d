"""Each tensor's 8-bit range, from one pass over the inputs in constant memory."""

import random
import warnings
from collections import Counter, defaultdict

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, Values
from im2cube.common.wording import abridge
from im2cube.errors import InputError
from im2cube.model import Quantization
from im2cube.quantize.layers import Selection, WeightedLayer
from im2cube.session import Session

_DROPPED_BITS = 18  # of a float32. Its sign, exponent and five bits of mantissa make a bin.
_BINS = 1 << (32 - _DROPPED_BITS)
_SHARES = 2 ** -np.linspace(0, 3, 25)  # of the lowest and the highest value: the ends to try
_STEPS = 255
_SMALLEST_SCALE = 2.0**-40  # so that the product of two is a normal float32


class Histogram:
    """The values that a tensor has taken. Bins are 3% wide at any size, so no range is needed."""

    def __init__(self) -> None:
        self.low, self.high = 0.0, 0.0  # a range always holds 0
        self.varies = False
        self._first: float | None = None
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, values: Array) -> bool:
        """Counts the values. If one is not finite, it counts none and returns False."""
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
        """An int8 scale and zero point. With `may_clip`, those of the least mean squared error."""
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


_MOST_SAMPLES = 16
_MOST_SAMPLE_BYTES = 64 << 20


class Calibrator:
    """Runs the float model on each input, and keeps statistics and a sample of the inputs."""

    def __init__(self, session: Session, selection: Selection) -> None:
        self.samples: list[Values] = []  # drawn evenly from all the runs
        self._session, self._selection = session, selection
        self._histograms: defaultdict[str, Histogram] = defaultdict(Histogram)
        self._sums: dict[WeightedLayer, Array] = {}
        self._counts: Counter[WeightedLayer] = Counter()
        self._runs, self._random = 0, random.Random(0)

    def add(self, name: str, feeds: Values) -> None:
        """Runs one batch of feeds, which messages call `name`."""
        names = list(self._selection.ranges)
        values = dict(zip(names, self._session.run(names, feeds), strict=True))
        for tensor, value in values.items():
            if not self._histograms[self._selection.ranges[tensor]].add(value):
                raise InputError(self._not_finite(name, tensor))
        for layer in self._selection.layers:
            value = np.moveaxis(values[layer.source], layer.op.channel_axis, -1)
            total = value.sum(axis=tuple(range(value.ndim - 1))).astype(np.float64)
            self._sums[layer] = self._sums.get(layer, 0) + total
            self._counts[layer] += value.size // len(total)
        self._sample(feeds)

    def quantizations(self) -> dict[str, Quantization]:
        """Each tensor's scale and zero point.

        The last tensors are not clipped, since a classifier's largest score is what counts.
        """
        ranges = self._selection.ranges
        if constant := [name for name in ranges if not self._histograms[ranges[name]].varies]:
            warnings.warn(
                f"{abridge(list(map(repr, constant)), 3)} had one value throughout, so the range is"
                " a guess; calibrate on inputs like those that the model will be given",
                stacklevel=3,
            )
        whole = {ranges[name] for name in self._selection.last}
        found = {
            name: histogram.quantization(may_clip=name not in whole)
            for name, histogram in self._histograms.items()
        }
        return {name: found[shared] for name, shared in ranges.items()}

    def input_means(self, layer: WeightedLayer) -> Array:
        """The mean of each channel of a layer's input."""
        return self._sums[layer] / max(self._counts[layer], 1)

    def _sample(self, feeds: Values) -> None:
        size = sum(value.nbytes for value in feeds.values())
        room = max(min(_MOST_SAMPLES, _MOST_SAMPLE_BYTES // max(size, 1)), 1)
        self._runs += 1
        at = len(self.samples) if len(self.samples) < room else self._random.randrange(self._runs)
        if at < room:
            self.samples[at : at + 1] = [{name: value.copy() for name, value in feeds.items()}]

    def _not_finite(self, name: str, tensor: str) -> str:
        if any(tensor == each.name for each in self._session.model.inputs):
            return f"{name} holds NaN or Inf, which no range can hold; leave that input out"
        return (
            f"with {name}, the float model's tensor {tensor!r} holds NaN or Inf, which no range can"
            " hold; leave that input out, or keep the layers beside that tensor in float"
        )
