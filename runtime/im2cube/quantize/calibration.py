"""What the float model's tensors hold on some inputs, gathered in constant memory."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, Values, all_finite
from im2cube.common.wording import abridge
from im2cube.errors import InputError
from im2cube.model import Quantization
from im2cube.quantize.inputs import StoredRun
from im2cube.quantize.layers import Network, WeightedLayer
from im2cube.quantize.rounding import Patches
from im2cube.session import Session
from im2cube.validate.twins import Twin

_DROPPED_BITS = 18  # of a float32. Its sign, exponent and five bits of mantissa make a bin.
_BINS = 1 << (32 - _DROPPED_BITS)
_SHARES = 2 ** -np.linspace(0, 3, 25)  # of the lowest and the highest value: the ends to try
_STEPS = 255
_ROOM_FOR_SPREAD, _ROOM_FOR_FEW, _MOST_HEADROOM = 1.5, 4.0, 2.5
_OPEN = (-math.inf, math.inf)
_SMALLEST_SCALE = 2.0**-40  # so that the product of two is a normal float32


class Histogram:
    """The values that a tensor has taken. Bins are 3% wide at any size, so no range is needed."""

    def __init__(self) -> None:
        self.low, self.high = 0.0, 0.0  # a range always holds 0
        self.varies = False
        self._first: float | None = None
        self._counts = np.zeros(_BINS, np.int64)
        self._ends = np.zeros((3, 2))  # sums over the runs of each end's powers 0, 1 and 2
        self._per_channel = 0

    def add(self, values: Array) -> None:
        """Counts one run's values."""
        if not values.size:
            return
        low, high = float(values.min()), float(values.max())
        self._first = low if self._first is None else self._first
        self.varies |= not low == high == self._first
        self.low, self.high = min(self.low, low), max(self.high, high)
        self._ends += np.array([max(-low, 0), max(high, 0)]) ** np.arange(3)[:, np.newaxis]
        self._per_channel += values.size // math.prod(values.shape[1:2])
        bits = np.ascontiguousarray(values, FLOAT32).reshape(-1).view(np.uint32)
        self._counts += np.bincount(bits >> _DROPPED_BITS, minlength=_BINS)

    def quantization(self, limits: tuple[float, float] = _OPEN) -> Quantization:
        """An int8 scale and zero point: the range of least squared error, widened for new inputs.

        `limits` are ones that the tensor cannot pass, unless it has been seen to.
        """
        low, high = map(float, self._best_range() * self._headroom())
        low = max(low, limits[0]) if limits[0] <= self.low < 0 else low
        high = min(high, limits[1]) if 0 < self.high <= limits[1] else high
        if low == high:
            return Quantization(2.0**-8, -128)
        scale = np.float32(max((high - low) / _STEPS, _SMALLEST_SCALE))
        return Quantization(float(scale), -128 + min(round(-low / float(scale)), _STEPS))

    def _headroom(self) -> Array:
        """A factor for each end. Saturation on an unusual input costs far more than a wider step.

        It grows with how much the runs differ, and with how few values each channel has shown.
        """
        _, mean, square = self._ends / max(self._ends[0, 0], 1)
        spread = np.sqrt(np.maximum(square - mean**2, 0)) / np.where(mean > 0, mean, 1)
        rarity = _ROOM_FOR_FEW / math.sqrt(max(self._per_channel, 1))
        return np.asarray(np.minimum(1 + _ROOM_FOR_SPREAD * spread + rarity, _MOST_HEADROOM))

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


class Channels:
    """The extremes and the variance of each channel of a tensor. A range always holds 0."""

    def __init__(self, count: int) -> None:
        self.low, self.high, self._sums, self._squares = np.zeros((4, count))
        self.runs = self._count = 0

    def add(self, value: Array) -> None:
        planes = value.reshape(*value.shape[:2], -1)
        self.low = np.minimum(self.low, planes.min(axis=(0, 2)))
        self.high = np.maximum(self.high, planes.max(axis=(0, 2)))
        self._sums += np.einsum("ncp->c", planes)
        self._squares += np.einsum("ncp,ncp->c", planes, planes)
        self._count += planes[:, 0].size
        self.runs += 1

    def sizes(self, low_share: float) -> Array:
        """The larger end of each channel, where the negative one counts so many times."""
        return np.asarray(np.maximum(self.high, -low_share * self.low))

    @property
    def variance(self) -> Array:
        return np.maximum(self._squares / self._count - (self._sums / self._count) ** 2, 0)


def tensors_of(
    session: Session,
    network: Network,
    runs: Iterable[StoredRun],
    progress: Callable[[int], None] = lambda inputs: None,
) -> Iterator[Values]:
    """Each run's values of the layers' results and of what may be quantized, all finite."""
    names = list(dict.fromkeys([*network.tensors, *network.noisy(), *network.gated.values()]))
    for run in runs:
        values = dict(zip(names, session.run(names, run.feeds()), strict=True))
        if unfit := next((name for name in names if not all_finite(values[name])), None):
            raise InputError(
                f"with {run.names[0]}, the float model's tensor {unfit!r} holds NaN or Inf, which"
                " no range can hold; leave that input out, or keep the layers beside that tensor"
                " in float"
            )
        yield values
        progress(len(run.names))


def find_channels(names: Collection[str], runs: Iterable[Values]) -> dict[str, Channels]:
    """The channels of these tensors, each of which must have the same number in every run."""
    found: dict[str, Channels] = {}
    for values in runs:
        for name in names:
            if name not in found:
                found[name] = Channels(values[name].shape[1])
            found[name].add(values[name])
    return found


def calibrate(
    network: Network, twins: Mapping[str, Twin], runs: Iterable[Values]
) -> tuple[dict[str, Quantization], dict[WeightedLayer, Patches]]:
    """Each tensor's scale and zero point, and what each layer reads, once they are equalized."""
    histograms: defaultdict[str, Histogram] = defaultdict(Histogram)
    patches = {layer: Patches(layer) for layer in network.candidates}
    for exact in runs:
        values = {n: twins[n].equalized(v) if n in twins else v for n, v in exact.items()}
        for name, shared in network.range_of.items():
            histograms[shared].add(values[name])
        for layer, each in patches.items():
            each.add(values[layer.source])
    constant = [name for name, shared in network.range_of.items() if not histograms[shared].varies]
    if network.tensors[0] in constant:  # a later one may be a gate that training has left open
        warnings.warn(
            f"{abridge(list(map(repr, constant)), 3)} had one value throughout, so the range is"
            " a guess; calibrate on inputs like those that the model will be given",
            stacklevel=3,
        )
    limits = {network.range_of[n]: ends for n, ends in network.bounds().items()}
    found = {name: each.quantization(limits.get(name, _OPEN)) for name, each in histograms.items()}
    return {name: found[shared] for name, shared in network.range_of.items()}, patches
