"""The interface that every device stands behind."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from im2cube.common.arrays import Array, DType, Values
from im2cube.graph import Graph, Operator, Step
from im2cube.graph.rounding import Rounding
from im2cube.lowering import Lowered, Verdict
from im2cube.model import Types

PEAK = ":peak"  # ends the name of a result that holds the largest magnitudes in a tensor
Unit: TypeAlias = Literal["cube", "vector", "mixed", "cpu", "host"]
# Is told the name of each pass that has run, and the graph that it left.
Observer: TypeAlias = Callable[[str, Graph], None]


def unobserved(name: str, graph: Graph) -> None:
    """The `Observer` of ordinary planning, which does nothing."""


def least_bytes(step: Step, read: int, written: int) -> int:
    """The bytes that a step must move, given those of its inputs and outputs.

    One that only copies, such as a Slice, need read no more than it writes.
    """
    return (
        step.op.weight_bytes(step) + (min(read, written) if step.op.moves_data else read) + written
    )


@dataclass(frozen=True)
class PlanStep:
    """A row of `inspect`, `validate` and `bench`: work whose inputs and outputs can be read.

    A step with no nodes changes the layout or type of one tensor, its input and its output.
    """

    nodes: tuple[str, ...]
    operator: str  # for people, such as "Conv 3×3/2"
    unit: Unit
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    precision: str  # what weights and results are rounded to: fp16, bf16, fp32 or "exact"
    macs: int = 0
    bytes: int = 0  # inputs, weights and outputs, once each, less what a copy leaves alone
    tiling: str = ""
    buffers: Mapping[str, int] = field(default_factory=dict)  # bytes of each on-chip memory
    rounding: Rounding = field(default_factory=Rounding)  # for the error bounds of `validate`
    by_reference: bool = False  # the reference itself computes it, so there is nothing to check

    @classmethod
    def of(
        cls,
        step: Step | None,
        graph: Graph,
        lowered: Lowered,
        unit: Unit,
        *,
        inputs: Iterable[str],
        outputs: Iterable[str],
        precision: str,
        moved_bytes: int,
    ) -> "PlanStep":
        """The row for a lowered step, or, with no step, for a change of layout or type."""
        return cls(
            nodes=step.nodes if step else (),
            operator=lowered.operator,
            unit=unit,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            precision="exact" if lowered.exact else precision,
            macs=graph.macs(step) if step else 0,
            bytes=moved_bytes,
            tiling=lowered.tiling,
            buffers=lowered.buffers,
            rounding=lowered.rounding,
        )

    def as_dict(self) -> dict[str, Any]:
        """The fields that reports and JSON documents show."""
        hidden = "rounding", "by_reference"
        return {name: value for name, value in asdict(self).items() if name not in hidden}


@dataclass(frozen=True)
class StepValues:
    """What one step read and wrote: plain layout, and any type that holds the values exactly."""

    inputs: Values
    outputs: Values
    extras: Values = field(default_factory=dict)  # made on the way, such as a column matrix


@dataclass(frozen=True)
class Span:
    """One instruction on a timeline."""

    core: str  # such as "AIC 3"
    pipe: str
    name: str
    start_us: float  # from the start of its step; below 0 if the core ran ahead
    us: float


@dataclass(frozen=True)
class StepTime:
    """The measured or modelled time of one step."""

    samples_us: tuple[float, ...]  # kernel time; one sample when modelled
    launch_us: float = 0.0  # launch costs, apart from kernel time
    launches: int = 0  # launches that begin in this step
    pipes: Mapping[str, float] = field(default_factory=dict)  # busy ratios, by msprof's names
    timeline: Sequence[Span] = ()
    wait_us: float = 0.0  # the part of the kernel time that all-core barriers take
    waits: Sequence[tuple[float, float]] = ()  # with a timeline: each barrier's start and length
    slices: int = 1  # of the batch, which run in turn; a timeline shows the first
    copy_us: float = 0.0  # copies between host and device, just before this step
    # The share of its time, without the wait, that each pipe or other cause holds it up for.
    critical_path: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Peaks:
    """The roofline of a device, at the session's precision and thread count."""

    macs_per_us: float
    bytes_per_us: float


@dataclass(frozen=True)
class Profile:
    """The times of whole inferences and of steps. Host steps are always measured."""

    timing: Literal["modelled", "measured"]
    samples_us: tuple[float, ...]  # the device's part of each inference, launch costs included
    steps: tuple[StepTime, ...]  # one for each PlanStep
    peaks: Peaks | None
    host_samples_us: tuple[float, ...] = (0.0,)
    # What each input and output takes to copy, on a device that has memory of its own.
    copies_us: Mapping[str, float] = field(default_factory=dict)


class Executable(Protocol):
    """A graph made ready for a device. Feeds are contiguous and of the graph's shapes and types.

    Results are fresh arrays of the graph's shapes and types. Any thread may call.
    """

    @property
    def steps(self) -> Sequence[PlanStep]: ...

    @property
    def memory(self) -> Mapping[str, int]:
        """The bytes of "weights" and of "activations" that it needs."""

    @property
    def holdings(self) -> Mapping[int, int]:
        """The bytes of each piece of memory that it keeps in use, by the `id` of that piece.

        Plans that share a piece list it alike, so that it counts once.
        """

    @property
    def limits(self) -> Mapping[str, float]:
        """The largest magnitude that some feeds and results may have, if the graph `is_watched`.

        While all are within their limits, nothing has overflowed and no NaN was lost. The results
        may include some that the graph lacks, whose names end in `PEAK`.
        """

    def run(self, feeds: Values) -> dict[str, Array]: ...

    def run_many(self, feeds: Iterable[Values]) -> Iterator[dict[str, Array]]:
        """The results of the feeds, in order. A device may read ahead, to overlap copies."""

    def trace(self, feeds: Values) -> Iterator[StepValues]:
        """Runs the kernels and memory plan of `run`, and pauses after each of `steps`."""

    def profile(self, feeds: Values, *, warmup: int, repeats: int, timeline: bool) -> Profile: ...

    def close(self) -> None: ...


class Device(Protocol):
    """Hardware, or a simulator, that says which steps it can run and compiles graphs of them."""

    @property
    def name(self) -> str: ...

    @property
    def precision(self) -> str: ...

    @property
    def description(self) -> str:
        """The hardware, such as "Ascend910B2" or "AVX-512, 2 threads"."""

    def host_kernels(self) -> "Device | None":
        """The device, if there is one, that runs on the host what this one lacks."""

    def types(self, op: Operator, working: DType) -> Types:
        """The types that the device gives an operator's operands and result: its `TypePolicy`."""

    def supports(self, step: Step, graph: Graph) -> Verdict: ...

    def compile(self, graph: Graph, observer: Observer = unobserved) -> Executable:
        """Runs the device's own passes, which `pipeline.py` lists, and tells the observer of each.

        Every step of the graph is supported, and every output is written by one.
        """

    def close(self) -> None: ...
