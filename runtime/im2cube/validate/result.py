"""What `validate` returns."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, TypeAlias

from im2cube.common.wording import counted
from im2cube.execution.device import PlanStep
from im2cube.validate.metrics import Metrics, decibels
from im2cube.validate.pattern import Fault
from im2cube.workload import IdleNodes, Workload

_MOST_GOLDEN_ERROR = 0.5  # relative L2, of a quantized model against the float one

Status: TypeAlias = Literal["pass", "fail", "unchecked"]
Trouble: TypeAlias = Literal["overflow", "underflow", "drift"]
Reason: TypeAlias = Literal[
    "",
    # Of a failure:
    "mismatch",  # further from the reference than allowed
    "golden",  # a node's output differs from another runtime's
    "off by one",  # too many 8-bit values are one step from the reference's
    "overflow",  # the working type cannot hold a value
    "underflow",  # values are subnormal or 0 in the working type. A step may pass all the same.
    "nan",  # NaN from finite inputs, as in the reference
    "rounding",  # NaN or Inf from inputs that earlier steps have rounded
    "infinity",  # an infinite input has another effect than in the reference
    "choice",  # it ranks or compares otherwise than the reference, whose values are no near tie
    "overwritten",  # an input changed between the step that wrote it and this one
    "whole run",  # an uninterrupted run gives another output
    # Of an unchecked step:
    "host",
    "input not finite",
    "not in reference",
]


@dataclass(frozen=True)
class StepCheck:
    """One step, against the reference computed from the inputs that the device gave the step."""

    step: PlanStep
    status: Status
    reason: Reason = ""
    shape: tuple[int, ...] = ()
    metrics: Metrics | None = None
    worst: float | None = None  # the largest error of an element, over what it is allowed
    drift: float | None = None  # relative L2 error against a run of the reference alone
    peak_drift: float | None = None  # the largest error against that run, over its largest value
    agreement: float | None = None  # the share of its integers that such a run has too
    gap: float | None = None  # the widest between that run's values that it chose otherwise among
    nan: int = 0
    inf: int = 0
    overflow: int = 0  # elements that are too large for the working type
    fault: Fault | None = None
    bad_node: str | None = None
    passes_unfused: bool = False  # it fails, but each of its nodes passes alone
    cause: str = ""  # for people, where `reason` alone would not say what to look at
    off_by_one: float | None = None  # the share of its 8-bit values
    # Against a golden model in float: the worst of its layers' `QuantizationCost`.
    snr_db: float | None = None
    saturated: float | None = None

    @property
    def chooses_otherwise(self) -> bool:
        return self.agreement is not None and self.agreement < 1

    def as_dict(self) -> dict[str, Any]:
        unmeasured = dict.fromkeys(field.name for field in fields(Metrics))
        own = asdict(self)
        step, metrics = own.pop("step"), own.pop("metrics")
        named = {key: step[key] for key in ("nodes", "operator", "unit", "precision", "outputs")}
        return named | own | (metrics or unmeasured)


@dataclass(frozen=True)
class Advice:
    """Names or patterns for `keep_fp32`, and what a further validation with them showed."""

    reason: Trouble
    keep_fp32: tuple[str, ...]
    works: bool
    drift: float
    nodes: int  # how many they match


@dataclass(frozen=True)
class QuantizationCost:
    """What quantization costs at one tensor, against the float model's."""

    node: str
    tensor: str  # its name in the float model
    snr_db: float  # with the noise of all the layers before it
    saturated: float  # the share of the float model's values that lie outside its range
    own_snr_db: float  # with only this layer's noise: it is given the float model's inputs
    place: Literal["input", "inside", "end"]  # the model is judged by the tensors at its end


@dataclass(frozen=True)
class GoldenTensors:
    compared: int
    unmatched: tuple[str, ...]  # golden tensors whose names the model lacks


@dataclass(frozen=True)
class WrongShape:
    output: str
    actual: tuple[int, ...]
    expected: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Validation:
    workload: Workload
    steps: tuple[StepCheck, ...]
    idle: IdleNodes
    drift: float  # the largest relative L2 error of an output, against the reference alone
    max_drift: float | None = None
    advice: Advice | None = None
    agreement: float | None = None  # the least share of an integer output that is right
    wrong_shape: WrongShape | None = None
    blamed: str | None = None  # the node at which a failing drift or a wrong shape begins
    peak_drift: float = 0.0  # the largest error of an element, over its output's largest value
    max_peak_drift: float | None = None
    costs: tuple[QuantizationCost, ...] = ()  # of quantization, if the golden model is in float
    golden: GoldenTensors | None = None

    def __repr__(self) -> str:
        verdict = "passed" if self.passed else "failed"
        if not self.passed and self.first_bad:
            verdict += f" at {self.first_bad!r}"
        steps = counted(len(self.steps), "step")
        return f"<Validation: {verdict} on {self.workload.device}; {steps}, drift {self.drift:.2g}>"

    def _repr_html_(self) -> str:
        from im2cube.report.notebook import validation_html

        return validation_html(self)

    @property
    def failures(self) -> list[StepCheck]:
        return [check for check in self.steps if check.status == "fail"]

    @property
    def drifted(self) -> bool:
        return self.max_drift is not None and not self.drift <= self.max_drift

    @property
    def peak_drifted(self) -> bool:
        return self.max_peak_drift is not None and not self.peak_drift <= self.max_peak_drift

    @property
    def has_outliers(self) -> bool:
        """Whether some elements are so far off that the drift alone would mislead."""
        return self.max_drift is not None and self.peak_drift > self.max_drift / 2

    @property
    def far_from_golden(self) -> QuantizationCost | None:
        """The worst tensor at the model's end, if it is too noisy to be of use."""
        least = decibels(max(_MOST_GOLDEN_ERROR, self.max_drift or 0))
        far = (cost for cost in self.costs if cost.place == "end" and cost.snr_db < least)
        return min(far, key=lambda cost: cost.snr_db, default=None)

    @property
    def passed(self) -> bool:
        is_off = self.drifted or self.peak_drifted or self.wrong_shape or self.far_from_golden
        return not (self.failures or is_off)

    @property
    def severity(self) -> tuple[bool, float]:
        """A key that sorts results: failures are equal, and above the pass nearest to failing."""
        nearest = max((check.worst or 0.0 for check in self.steps), default=0.0)
        return (False, nearest) if self.passed else (True, 0.0)

    @property
    def first_bad(self) -> str | None:
        """The first ONNX node that fails, or None."""
        return next((check.bad_node for check in self.failures), self.blamed)

    def as_dict(self) -> dict[str, Any]:
        """The document that `--json` writes."""
        return {
            "passed": self.passed,
            "first_bad": self.first_bad,
            **asdict(self.workload),
            "drift": self.drift,
            "max_drift": self.max_drift,
            "peak_drift": self.peak_drift,
            "max_peak_drift": self.max_peak_drift,
            "agreement": self.agreement,
            "wrong_shape": self.wrong_shape and asdict(self.wrong_shape),
            "advice": self.advice and asdict(self.advice),
            **asdict(self.idle),
            "golden_tensors": self.golden and asdict(self.golden),
            "costs": [asdict(cost) for cost in self.costs],
            "steps": [{"step": at, **check.as_dict()} for at, check in enumerate(self.steps)],
        }
