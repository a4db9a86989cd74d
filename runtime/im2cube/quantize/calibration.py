"""One pass over the inputs, which keeps statistics and a sample, and nothing else."""

import random
import warnings
from collections import Counter, defaultdict

import numpy as np

from im2cube.common.arrays import Array, Values
from im2cube.common.wording import abridge
from im2cube.errors import InputError
from im2cube.model import Quantization
from im2cube.quantize.layers import Choice, Layer
from im2cube.quantize.ranges import Histogram
from im2cube.session import Session

_MOST_SAMPLES = 16
_MOST_SAMPLE_BYTES = 64 << 20


class Calibration:
    def __init__(self, session: Session, choice: Choice) -> None:
        self.samples: list[Values] = []  # drawn evenly from all the runs
        self._session, self._choice = session, choice
        self._histograms: defaultdict[str, Histogram] = defaultdict(Histogram)
        self._sums: dict[Layer, Array] = {}
        self._counts: Counter[Layer] = Counter()
        self._runs, self._random = 0, random.Random(0)

    def add(self, name: str, feeds: Values) -> None:
        """`name` is that of the input, for messages."""
        names = list(self._choice.ranges)
        values = dict(zip(names, self._session.run(names, feeds), strict=True))
        for tensor, value in values.items():
            if not self._histograms[self._choice.ranges[tensor]].add(value):
                raise InputError(self._not_finite(name, tensor))
        for layer in self._choice.layers:
            value = np.moveaxis(values[layer.source], layer.op.channel_axis, -1)
            total = value.sum(axis=tuple(range(value.ndim - 1))).astype(np.float64)
            self._sums[layer] = self._sums.get(layer, 0) + total
            self._counts[layer] += value.size // len(total)
        self._sample(feeds)

    def quantizations(self) -> dict[str, Quantization]:
        """By tensor. A classifier's largest score is what counts, so the last are not clipped."""
        ranges = self._choice.ranges
        if constant := [name for name in ranges if not self._histograms[ranges[name]].varies]:
            warnings.warn(
                f"{abridge(list(map(repr, constant)), 3)} had one value throughout, so the range is"
                " a guess; calibrate on inputs like those that the model will be given",
                stacklevel=3,
            )
        whole = {ranges[name] for name in self._choice.last}
        found = {
            name: histogram.quantization(may_clip=name not in whole)
            for name, histogram in self._histograms.items()
        }
        return {name: found[shared] for name, shared in ranges.items()}

    def input_means(self, layer: Layer) -> Array:
        """For each channel."""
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
