"""One axis of a sliding window, as `window.h` sees it."""

from dataclasses import dataclass
from typing import Any

from im2cube.a2.target.cycles import Numbers
from im2cube.graph.windows import Pair, Window


@dataclass(frozen=True)
class Axis:
    size: int
    out_size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0

    def extent(self, outputs: Numbers) -> Numbers:
        """Positions, padding included, under so many neighbouring windows."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def fields(self, band: int) -> dict[str, Any]:
        """An `AxisTiling`."""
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


def window_axes(window: Window, size: Pair, out_size: Pair) -> tuple[Axis, Axis]:
    """Rows and columns. A dilation that has no effect becomes 1."""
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


def describe_window(window: Window) -> str:
    """Such as "3×3/2"."""
    strides = "×".join(str(stride) for stride in dict.fromkeys(window.strides))
    return f"{window.kernel[0]}×{window.kernel[1]}" + ("" if strides == "1" else f"/{strides}")
