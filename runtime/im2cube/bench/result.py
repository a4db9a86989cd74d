"""What `bench` returns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.common.wording import counted
from im2cube.errors import InputError
from im2cube.execution.device import Peaks, PlanStep, Span
from im2cube.workload import Workload

PIPES = ("mac", "mte1", "mte2", "mte3", "fixpipe", "vec", "scalar")  # as msprof names them
# Under this share of its roofline, a step would gain little from faster arithmetic or memory.
_FAR_FROM_PEAK = 0.1

Timing: TypeAlias = Literal["modelled", "measured"]
AdviceKind: TypeAlias = Literal[
    "activation", "squeeze_and_excite", "channels", "input_type", "host_step"
]


@dataclass(frozen=True)
class Times:
    """The samples of one time, summed up."""

    us: float  # the median
    p90_us: float
    spread: float  # from the 10th percentile to the 90th, over the median

    @classmethod
    def of(cls, samples_us: Sequence[float]) -> "Times":
        low, median, high = map(float, np.percentile(samples_us, (10, 50, 90)))
        return cls(median, high, (high - low) / median if median else 0.0)


@dataclass(frozen=True)
class Layer:
    """One step of the plan. Its times are the kernel's, without launch costs or copies."""

    index: int
    step: PlanStep
    shape: Shape  # of its first output
    start_us: float  # with all steps laid end to end
    times: Times
    launch_us: float
    launches: int
    pipes: Mapping[str, float]  # busy ratios
    peaks: Peaks | None
    timeline: Sequence[Span] = field(default=(), repr=False)  # from `start_us`
    wait_us: float = 0.0  # the part of `us` that all-core barriers take
    waits: Sequence[tuple[float, float]] = ()  # with a timeline: each barrier's start and length
    slices: int = 1  # of the batch; a timeline shows the first
    copy_us: float = 0.0  # copies between host and device, just before it
    timing: Timing = "measured"
    share: float | None = None  # its own time over the whole; None if only the whole is modelled
    op_types: tuple[str, ...] = ()  # of its nodes
    old_us: float | None = None  # in the result that this one is compared with
    critical_path: Mapping[str, float] = field(default_factory=dict)  # shares of `own_us`

    @property
    def us(self) -> float:
        return self.times.us

    @property
    def own_us(self) -> float:
        return self.us - self.wait_us

    @property
    def floor_us(self) -> float | None:
        """The roofline time: the longer of its MACs at peak rate and its bytes at peak rate."""
        return max(self._limits().values(), default=None)

    @property
    def floor_share(self) -> float | None:
        return self.floor_us / self.us if self.floor_us is not None and self.us else None

    @property
    def bound(self) -> str | None:
        """What to make faster: the most of its critical path, or if measured, of its floor."""
        if self.us == 0:
            return None
        if max(self.launch_us, self.wait_us) > self.own_us:
            return "launch" if self.launch_us > self.wait_us else "barrier"
        limits = self.critical_path or self._limits()
        if not self.critical_path and 0 < (self.floor_share or 0) < _FAR_FROM_PEAK:
            return "overhead"
        return max(limits, key=limits.__getitem__, default=None)

    def as_dict(self) -> dict[str, Any]:
        keys = ("nodes", "operator", "unit", "precision", "outputs")
        step = {key: getattr(self.step, key) for key in keys}
        return {
            "step": self.index,
            **step,
            "shape": self.shape,
            "tiling": self.step.tiling,
            "op_types": self.op_types,
            "timing": self.timing,
            **asdict(self.times),
            "own_us": self.own_us,
            "wait_us": self.wait_us,
            "share": self.share,
            "copy_us": self.copy_us,
            "launch_us": self.launch_us,
            "launches": self.launches,
            "macs": self.step.macs,
            "bytes": self.step.bytes,
            "floor_us": self.floor_us,
            "floor_share": self.floor_share,
            "bound": self.bound,
            "critical_path": dict(self.critical_path),
            "pipes": dict(self.pipes),
            "old_us": self.old_us,
        }

    def _limits(self) -> dict[str, float]:
        """The least µs that the step's bytes allow, and that its MACs allow."""
        if self.peaks is None:
            return {}
        if not self.us:  # it runs nothing: its result already lies in its input
            return {"memory": 0.0}
        return {
            "memory": self.step.bytes / self.peaks.bytes_per_us,
            "compute": self.step.macs / self.peaks.macs_per_us,
        }


@dataclass(frozen=True)
class OperatorTotal:
    """The steps that have one operator, type and kind of time."""

    operator: str
    precision: str
    timing: Timing
    steps: int
    own_us: float
    share: float | None
    fused: tuple[str, ...]  # the types of the nodes in those steps that have several

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "OperatorTotal":
        first = layers[0]
        fused = (kind for layer in layers if len(layer.op_types) > 1 for kind in layer.op_types)
        return cls(
            first.step.operator,
            first.step.precision,
            first.timing,
            len(layers),
            sum(layer.own_us for layer in layers),
            None if first.share is None else sum(layer.share or 0 for layer in layers),
            tuple(dict.fromkeys(fused)),
        )


@dataclass(frozen=True)
class Advice:
    """A change to the model, and the modelled time that it would save on its own."""

    kind: AdviceKind
    text: str  # for people: what to do, and why it helps
    names: tuple[str, ...]  # of the nodes or inputs that it touches
    saving_us: float
    in_latency: bool = True  # False if it shortens the copy of an input instead


@dataclass(frozen=True, repr=False)
class Benchmark:
    """The times of a plan and its steps. Totals are of a whole inference, even after `select`."""

    workload: Workload
    device_timing: Timing  # host steps are always measured
    times: Times
    device_us: float  # kernels, launches, and copies around host steps
    host_us: float
    launches: int
    launch_us: float
    wait_us: float
    copy_us: float
    # A measured latency, less its steps and copies. It is below 0 if steps take longer when apart.
    other_us: float
    macs: int
    floor_us: float | None
    peaks: Peaks | None
    warmup: int
    repeats: int
    layers: tuple[Layer, ...]
    old_latency_us: float | None = None
    patterns: tuple[str, ...] = ()  # that the layers were selected by
    sweep: tuple["Benchmark", ...] = ()  # the same model at several batch sizes
    advice: tuple[Advice, ...] = ()  # the largest saving of latency first
    untried: tuple[AdviceKind, ...] = ()  # changes that might save, but are slow to time

    def __repr__(self) -> str:
        where = f"on {self.workload.device} at batch {self.workload.batch}"
        steps = counted(len(self.layers), "step")
        return f"<Benchmark: {self.latency_us:,.1f} µs, {self.timing}, {where}; {steps}>"

    def _repr_html_(self) -> str:
        from im2cube.report.notebook import benchmark_html

        return benchmark_html(self)

    @property
    def latency_us(self) -> float:
        """The device's and the host's time, without copies of the model's inputs and outputs."""
        return self.times.us

    @property
    def timing(self) -> Timing | Literal["mixed"]:
        """How the latency was found. It is mixed if it adds measured times to modelled ones."""
        return "mixed" if self.device_timing == "modelled" and self.host_us else self.device_timing

    def slowest(self, count: int) -> list[Layer]:
        """The steps with the most own time. Measured ones are not ranked among modelled ones."""
        ranked = (layer for layer in self.layers if layer.timing == self.device_timing)
        return sorted(ranked, key=lambda layer: -layer.own_us)[:count]

    def by_operator(self) -> list[OperatorTotal]:
        """The totals of each operator: the slowest first, and measured ones after modelled ones."""
        groups = defaultdict(list)
        for layer in self.layers:
            groups[layer.step.operator, layer.step.precision == "int8", layer.timing].append(layer)
        totals = map(OperatorTotal.of, groups.values())
        return sorted(totals, key=lambda total: (total.timing != self.device_timing, -total.own_us))

    @property
    def calibration(self) -> str | None:
        """The calibration profile that its modelled times come from, if one was given."""
        return self.workload.options.calibration if self.device_timing == "modelled" else None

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
        return replace(self, layers=tuple(kept), patterns=tuple(patterns))

    def as_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        return {
            **asdict(self.workload),
            "timing": self.timing,
            **self._totals(),
            "p90_us": self.times.p90_us,
            "spread": self.times.spread,
            "old_latency_us": self.old_latency_us,
            "launches": self.launches,
            "launch_us": self.launch_us,
            "wait_us": self.wait_us,
            "copy_us": self.copy_us,
            "other_us": self.other_us,
            "macs": self.macs,
            "floor_us": self.floor_us,
            "peaks": self.peaks and asdict(self.peaks),
            "warmup": self.warmup,
            "repeats": self.repeats,
            "layers": [layer.as_dict() for layer in self.layers],
            "operators": [asdict(total) for total in self.by_operator()],
            "sweep": [{"batch": each.workload.batch, **each._totals()} for each in self.sweep],
            "advice": [asdict(each) for each in self.advice],
            "untried": self.untried,
        }

    def _totals(self) -> dict[str, float]:
        return {"latency_us": self.latency_us, "device_us": self.device_us, "host_us": self.host_us}
