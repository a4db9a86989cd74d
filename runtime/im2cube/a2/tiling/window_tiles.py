"""Tiles of a sliding window on the Vector cores, as `sweep.h` sees them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from im2cube.a2.target.cycles import Numbers
from im2cube.a2.tiling.windows import Axis
from im2cube.common.integers import ceil_div


@dataclass(frozen=True)
class Sweep:
    """An axis cut into bands of outputs and groups of taps: one way, or an array of ways."""

    axis: Axis
    band: Numbers
    taps: Numbers

    @property
    def bands(self) -> Numbers:
        return ceil_div(self.axis.out_size, self.band)

    @property
    def tap_groups(self) -> Numbers:
        return ceil_div(self.axis.kernel, self.taps)

    @property
    def extent(self) -> Numbers:
        """Positions under a tile, padding included."""
        return (self.band - 1) * self.axis.stride + (self.taps - 1) * self.axis.dilation + 1

    @property
    def inside(self) -> Numbers:
        """The most of them that are not padding."""
        return np.minimum(self.extent, self.axis.size)

    def pick(self, index: int) -> "Sweep":
        return Sweep(self.axis, int(self.band[index]), int(self.taps[index]))

    def fields(self) -> dict[str, Any]:
        """A `SweepTiling`."""
        return {"axis": self.axis.fields(self.band), "taps": self.taps}
