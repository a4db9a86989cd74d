"""One case of the self-test: its kernels against the reference, then their times."""

import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal

from im2cube.a2.device import A2Executable
from im2cube.a2.program import Program
from im2cube.bench import Benchmark, bench
from im2cube.common.arrays import Values
from im2cube.common.options import Options
from im2cube.doctor.cases import Case
from im2cube.errors import Error, HostFallbackWarning
from im2cube.execution.plan import Plan
from im2cube.npu.build import cached_library
from im2cube.npu.library import Contents
from im2cube.npu.toolkit import find_toolkit
from im2cube.session import Session
from im2cube.validate import validate

_WARMUP, _REPEATS = 3, 10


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


def build_kernels(case: Case, options: Options) -> None:
    """Fill the cache, so that no timeout pays for the compiler. `try_case` reports a failure."""
    planned = replace(options, **case.options, device="sim", strict=True)
    with suppress(Error), Session(case.model(), **asdict(planned)) as session:
        for program in _programs(session.plan(case.feeds())):
            cached_library(find_toolkit(), Contents.of([program]))


def try_case(case: Case, options: Options) -> Outcome:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HostFallbackWarning)
            return _try(case, replace(options, **case.options))
    except Exception as error:  # whatever went wrong belongs in the report
        return Outcome(case.name, "fail", f"{type(error).__name__}: {error}")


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
    modelled = bench(case.model(), feeds, **asdict(replace(options, device="sim")))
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
    """Validation launches each step on its own, and then the whole program."""
    programs = _programs(plan)
    lists = [step.launches for program in programs for step in program.steps]
    lists += [program.launches for program in programs]
    return tuple(dict.fromkeys(launch.kernel for launches in lists for launch in launches))
