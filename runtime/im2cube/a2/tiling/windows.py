"""One axis of a sliding window, and its tiles: as in `window.h` and `window_tile.h`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from im2cube.a2.target.cycles import Numbers
from im2cube.common.integers import ceil_div
from im2cube.model.windows import Pair, Window


@dataclass(frozen=True)
class Axis:
    """The rows or the columns of a sliding window, with the sizes of its input and output."""

    size: int
    out_size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0

    def extent(self, outputs: Numbers) -> Numbers:
        """Positions, padding included, under the windows of `outputs` neighbouring outputs."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def fields(self, band: int) -> dict[str, Any]:
        """The fields of an `AxisTiling`."""
        return {
            "size": self.size,
            "outSize": self.out_size,
            "kernel": self.kernel,
            "stride": self.stride,
            "dilation": self.dilation,
            "padBefore": self.pad_before,
            "padAfter": self.pad_after,
            "band": band,
        }


@dataclass(frozen=True)
class WindowTile:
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
        """The most positions under a tile that are not padding."""
        return np.minimum(self.extent, self.axis.size)

    def fields(self) -> dict[str, Any]:
        """The fields of a `WindowTiling`."""
        return {"axis": self.axis.fields(self.band), "taps": self.taps}


def window_axes(window: Window, size: Pair, out_size: Pair) -> tuple[Axis, Axis]:
    """A window's rows and its columns. A dilation that has no effect becomes 1."""
    y, x = (
        Axis(
            size[i],
            out_size[i],
            window.kernel[i],
            window.strides[i],
            window.dilations[i] if window.kernel[i] > 1 else 1,
            *window.pads[2 * i : 2 * i + 2],
        )
        for i in range(2)
    )
    return y, x
