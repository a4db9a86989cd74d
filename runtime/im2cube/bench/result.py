"""What `bench` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.errors import InputError
from im2cube.execution.device import Peaks, PlanStep, Span
from im2cube.workload import Workload

PIPES = ("mac", "mte1", "mte2", "mte3", "fixpipe", "vec", "scalar")  # as msprof names them
# With no pipe busier than this, a step mostly waits: for memory, for flags or for other cores.
_IDLE = 0.3


@dataclass(frozen=True)
class Times:
    us: float  # the median
    p90_us: float
    spread: float  # from the 10th percentile to the 90th, over the median

    @classmethod
    def of(cls, samples_us: Sequence[float]) -> "Times":
        low, median, high = map(float, np.percentile(samples_us, (10, 50, 90)))
        return cls(median, high, (high - low) / median if median else 0.0)


@dataclass(frozen=True)
class Layer:
    """One step of the plan. Its times are the kernel's alone, without launch costs."""

    index: int
    step: PlanStep
    shape: Shape  # of its first output
    start_us: float  # with all steps laid end to end
    times: Times
    launch_us: float
    launches: int
    pipes: Mapping[str, float]  # busy ratios
    peaks: Peaks | None
    timeline: Sequence[Span] = ()
    old_us: float | None = None  # in the result that this one is compared with

    @property
    def us(self) -> float:
        return self.times.us

    @property
    def floor_us(self) -> float | None:
        """The roofline time: the longer of its MACs at peak rate and its bytes at peak rate."""
        return max(self._limits().values(), default=None)

    @property
    def floor_share(self) -> float | None:
        return self.floor_us / self.us if self.floor_us is not None and self.us else None

    @property
    def bound(self) -> str | None:
        """What limits it: the busiest pipe where pipes are known, else its side of the roofline."""
        if self.us == 0:
            return None
        if self.launch_us > self.us:
            return "launch"
        limits = self.pipes or self._limits()
        if self.pipes and max(self.pipes.values()) < _IDLE:
            return "latency"
        return max(limits, key=limits.__getitem__, default=None)

    def as_dict(self) -> dict[str, Any]:
        keys = ("nodes", "operator", "unit", "precision", "outputs")
        step = {key: getattr(self.step, key) for key in keys}
        return {
            "step": self.index,
            **step,
            "shape": self.shape,
            "tiling": self.step.tiling,
            **asdict(self.times),
            "launch_us": self.launch_us,
            "launches": self.launches,
            "macs": self.step.macs,
            "bytes": self.step.bytes,
            "floor_us": self.floor_us,
            "floor_share": self.floor_share,
            "bound": self.bound,
            "pipes": dict(self.pipes),
            "old_us": self.old_us,
        }

    def _limits(self) -> dict[str, float]:
        if self.peaks is None:
            return {}
        return {
            "memory": self.step.bytes / self.peaks.bytes_per_us,
            "compute": self.step.macs / self.peaks.macs_per_us,
        }


@dataclass(frozen=True)
class Benchmark:
    """Totals are those of a whole inference, even after `select`."""

    workload: Workload
    timing: Literal["modelled", "measured"]
    times: Times
    launches: int
    launch_us: float
    macs: int
    floor_us: float | None
    peaks: Peaks | None
    warmup: int
    repeats: int
    layers: tuple[Layer, ...]
    old_latency_us: float | None = None

    @property
    def latency_us(self) -> float:
        """On the A2: device time with launch costs, without copies to and from the host."""
        return self.times.us

    @property
    def calibration(self) -> str | None:
        """The calibration profile that its modelled times come from, if one was given."""
        return self.workload.options.calibration if self.timing == "modelled" else None

    def select(self, patterns: Sequence[str]) -> "Benchmark":
        """Keep the layers with a node whose name is one of these, or matches it as a glob."""

        def matches(layer: Layer, pattern: str) -> bool:
            return any(node == pattern or fnmatchcase(node, pattern) for node in layer.step.nodes)

        for pattern in patterns:
            if not any(matches(layer, pattern) for layer in self.layers):
                some = [layer.step.nodes[0] for layer in self.layers if layer.step.nodes][:3]
                raise InputError(
                    f"no node matches {pattern!r}; names are like {', '.join(map(repr, some))},"
                    " and * stands for any text"
                )
        kept = (layer for layer in self.layers if any(matches(layer, each) for each in patterns))
        return replace(self, layers=tuple(kept))

    def as_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        return {
            **asdict(self.workload),
            "timing": self.timing,
            "latency_us": self.latency_us,
            "p90_us": self.times.p90_us,
            "spread": self.times.spread,
            "old_latency_us": self.old_latency_us,
            "launches": self.launches,
            "launch_us": self.launch_us,
            "macs": self.macs,
            "floor_us": self.floor_us,
            "peaks": self.peaks and asdict(self.peaks),
            "warmup": self.warmup,
            "repeats": self.repeats,
            "layers": [layer.as_dict() for layer in self.layers],
        }
