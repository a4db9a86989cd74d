"""The self-test: each case's kernels against the reference, under a timeout, and their times."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from statistics import median
from typing import Any, Literal

from im2cube.a2.device import A2Executable
from im2cube.a2.program import Driver, Program
from im2cube.bench import Benchmark, bench
from im2cube.common.arrays import Values
from im2cube.common.options import Options
from im2cube.doctor.cases import CASES, Case
from im2cube.doctor.machine import examine
from im2cube.doctor.probes import KERNEL, PROBES, Probe
from im2cube.doctor.worker import CrashError, TimedWorker
from im2cube.errors import Error, HostFallbackWarning, InputError
from im2cube.execution.plan import Plan
from im2cube.npu import NpuDriver
from im2cube.npu.build import cached_library
from im2cube.npu.library import Contents
from im2cube.npu.socs import nearest_soc
from im2cube.npu.toolkit import find_toolkit
from im2cube.session import Session
from im2cube.sim import SimDriver
from im2cube.validate import validate

_WARMUP, _REPEATS = 3, 10
ALL_CASES: tuple[Case | Probe, ...] = (*CASES, *PROBES)


@dataclass(frozen=True)
class StepTimes:
    nodes: tuple[str, ...]
    operator: str
    unit: str
    macs: int
    bytes: int
    launches: int
    measured_us: float | None  # between two events, so with its launch costs
    modelled_us: float
    modelled_launch_us: float
    pipes: dict[str, float]  # modelled busy ratios


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Literal["pass", "fail", "timeout", "skipped"]
    detail: str = ""
    precision: str | None = None
    kernels: tuple[str, ...] = ()
    error: float | None = None  # the worst element's error, divided by its rounding bound
    measured_us: float | None = None
    modelled_us: float | None = None
    launches: int = 0
    steps: tuple[StepTimes, ...] = ()


def build_kernels(case: Case | Probe, options: Options) -> None:
    """Builds a case's kernels into the cache, so that no timeout pays for the compiler.

    A failure is left for `try_case` to report.
    """
    if isinstance(case, Probe):
        with suppress(Error):
            cached_library(find_toolkit(), Contents.of([case.program()]))
        return
    planned = replace(options, **case.options, device="sim", strict=True, guard=False)
    with suppress(Error), Session(case.model(), **asdict(planned)) as session:
        for program in _programs(session.plan(case.feeds())):
            cached_library(find_toolkit(), Contents.of([program]))


def try_case(case: Case | Probe, options: Options) -> Outcome:
    try:
        if isinstance(case, Probe):
            return _time_probe(case, options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HostFallbackWarning)
            return _try(
                case, replace(options, **case.options, guard=False)
            )  # it would hide a fault
    except Exception as error:  # whatever went wrong belongs in the report
        return Outcome(case.name, "fail", f"{type(error).__name__}: {error}")


def _time_probe(probe: Probe, options: Options) -> Outcome:
    def us(driver: Driver) -> float:
        with closing(driver), closing(driver.load(probe.program())) as arena:
            return median(
                arena.profile(warmup=_WARMUP, repeats=_REPEATS, timeline=False).samples_us
            )

    return Outcome(
        probe.name,
        "pass",
        kernels=(KERNEL,),
        measured_us=us(NpuDriver(options)) if options.device == "npu" else None,
        modelled_us=us(SimDriver(replace(options, device="sim"))),
        launches=1,
    )


def _try(case: Case, options: Options) -> Outcome:
    feeds = case.feeds()
    with Session(case.model(), **asdict(options)) as session:
        plan = session.plan(feeds)
        if on_host := [step.operator for step in plan.steps if step.unit == "host"]:
            return Outcome(case.name, "skipped", f"no kernel takes this {on_host[0]}")
        outcome = _judge(case, session, feeds)
        if outcome.status != "pass":
            return outcome
        times = bench(session, feeds, warmup=_WARMUP, repeats=_REPEATS)
    if times.timing == "modelled":
        return _with_times(outcome, None, times)
    fuse = options.fuse and not session.form.avoids  # a slice has no fusion
    modelled = bench(case.model(), feeds, **asdict(replace(options, device="sim", fuse=fuse)))
    return _with_times(outcome, times, modelled)


def _judge(case: Case, session: Session, feeds: Values) -> Outcome:
    checks = validate(session, feeds).steps
    faults = [f"{c.step.operator}: {c.reason}" for c in checks if c.status != "pass"]
    if case.is_exact:
        (result,), (expected,) = (
            s.run(None, feeds) for s in (session, Session(case.model(), "numpy"))
        )
        if count := int((result != expected).sum()):
            faults.append(f"{count} of {result.size} values are not exactly the reference's")
    return Outcome(
        case.name,
        "fail" if faults else "pass",
        "; ".join(faults),
        session.precision,
        _kernels(session.plan(feeds)),
        max(check.worst or 0.0 for check in checks),
    )


def _with_times(outcome: Outcome, measured: Benchmark | None, modelled: Benchmark) -> Outcome:
    steps = tuple(
        StepTimes(
            nodes=layer.step.nodes,
            operator=layer.step.operator,
            unit=layer.step.unit,
            macs=layer.step.macs,
            bytes=layer.step.bytes,
            launches=layer.launches,
            measured_us=measured.layers[layer.index].us if measured else None,
            modelled_us=layer.us,
            modelled_launch_us=layer.launch_us,
            pipes=dict(layer.pipes),
        )
        for layer in modelled.layers
    )
    return replace(
        outcome,
        measured_us=measured.latency_us if measured else None,
        modelled_us=modelled.latency_us,
        launches=modelled.launches,
        steps=steps,
    )


def _programs(plan: Plan) -> list[Program]:
    return [part.program for part in plan.executables if isinstance(part, A2Executable)]


def _kernels(plan: Plan) -> tuple[str, ...]:
    """The kernels that validation launches: each step's own, and then the whole program's."""
    programs = _programs(plan)
    lists = [step.launches for program in programs for step in program.steps]
    lists += [program.launches for program in programs]
    return tuple(dict.fromkeys(str(launch.kernel) for launches in lists for launch in launches))


MAX_SECONDS = 86_400
MAX_TIMEOUTS = 3  # in a row: by then the card itself is stuck


class SelfTest:
    def __init__(self, options: Options, seconds: float, only: Sequence[str] = ()) -> None:
        if options.device not in ("npu", "sim"):
            raise InputError(f"the self-test runs on npu or sim; got {options.device}")
        if not 0 < seconds <= MAX_SECONDS:
            raise InputError(
                f"the timeout must be above 0 and at most {MAX_SECONDS}; got {seconds}"
            )
        self.cases = _select(only) if only else ALL_CASES
        self.hardware = options.soc
        if options.device == "npu":
            with closing(NpuDriver(options)) as driver:
                self.hardware = driver.chip.name
            cached_library(find_toolkit(), Contents.plain())  # no case can pass without it
        self.options = replace(options, soc=nearest_soc(self.hardware))
        self.outcomes: list[Outcome] = []
        self._seconds = seconds

    @property
    def passed(self) -> bool:
        return all(outcome.status in ("pass", "skipped") for outcome in self.outcomes)

    def run(self) -> Iterator[Outcome]:
        worker = TimedWorker()
        timeouts = 0
        try:
            for case in self.cases:
                if timeouts == MAX_TIMEOUTS:
                    outcome = Outcome(case.name, "skipped", f"after {timeouts} timeouts in a row")
                else:
                    outcome = self._try(worker, case)
                    timeouts = timeouts + 1 if outcome.status == "timeout" else 0
                self.outcomes.append(outcome)
                yield outcome
        finally:
            worker.stop()

    def as_dict(self) -> dict[str, Any]:
        """The results as a document for a bug report."""
        return {
            "device": self.options.device,
            "hardware": self.hardware,
            "soc": self.options.soc,
            "passed": self.passed,
            "machine": {name: asdict(finding) for name, finding in examine().items()},
            "cases": [asdict(outcome) for outcome in self.outcomes],
        }

    def _try(self, worker: TimedWorker, case: Case | Probe) -> Outcome:
        if self.options.device == "npu":
            build_kernels(case, self.options)
        try:
            outcome = worker.call(self._seconds, try_case, case, self.options)
        except TimeoutError as error:
            return Outcome(case.name, "timeout", str(error))
        except CrashError as error:
            return Outcome(case.name, "fail", str(error))
        if outcome.status == "fail" and self.options.device == "npu":
            worker.stop()  # a fault can leave the process's device unusable
        return outcome


def _select(patterns: Sequence[str]) -> tuple[Case | Probe, ...]:
    for pattern in patterns:
        if not any(fnmatchcase(case.name, pattern) for case in ALL_CASES):
            raise InputError(
                f"no case matches {pattern!r}; names are like {CASES[-1].name!r},"
                " and * stands for any text"
            )
    return tuple(
        case for case in ALL_CASES if any(fnmatchcase(case.name, each) for each in patterns)
    )
