"""`bench`: times a plan on its device, and compares each step with the roofline."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

from im2cube.bench.result import Benchmark, Layer, Times
from im2cube.errors import InputError
from im2cube.execution.device import Profile
from im2cube.execution.plan import Plan
from im2cube.session import Session
from im2cube.workload import ModelSource, Workload, open_workload, output_shape

MAX_RUNS = 100_000


def bench(
    model: Session | ModelSource,
    feeds: Mapping[str, Any] | None = None,
    *,
    warmup: int = 5,
    repeats: int = 30,
    timeline: bool = False,
    **options: Any,
) -> Benchmark:
    """Time a whole inference, and each step of its plan.

    model: a `Session`, or what one takes; `options` are then the session's, on `sim` by default.
    feeds: the inputs by name. Seeded values by default.
    warmup, repeats: untimed and timed runs. Modelled times need neither.
    timeline: on `sim`, also keep the start and length of each instruction.
    """
    for name, count, least in (("warmup", warmup, 0), ("repeats", repeats, 1)):
        if not isinstance(count, Integral) or count not in range(least, MAX_RUNS + 1):
            raise InputError(f"{name} must be from {least} to {MAX_RUNS}; got {count!r}")
    with open_workload(model, feeds, options) as (session, checked):
        plan = session.plan(checked)
        profile = plan.profile(checked, warmup=warmup, repeats=repeats, timeline=timeline)
        workload = Workload.of(session, checked)
    layers = tuple(_layers(plan, profile))
    repeated = len(profile.samples_us) > 1 or profile.timing == "measured"
    return Benchmark(
        workload=workload,
        timing=profile.timing,
        times=Times.of(profile.samples_us),
        launches=sum(layer.launches for layer in layers),
        launch_us=sum(layer.launch_us for layer in layers),
        macs=sum(step.macs for step in plan.steps),
        floor_us=sum(layer.floor_us or 0 for layer in layers) if profile.peaks else None,
        peaks=profile.peaks,
        warmup=warmup if repeated else 0,
        repeats=len(profile.samples_us),
        layers=layers,
    )


def _layers(plan: Plan, profile: Profile) -> Iterator[Layer]:
    clock = 0.0
    for index, (step, time) in enumerate(zip(plan.steps, profile.steps, strict=True)):
        times = Times.of(time.samples_us)
        yield Layer(
            index=index,
            step=step,
            shape=output_shape(plan, step),
            start_us=clock + time.launch_us,
            times=times,
            launch_us=time.launch_us,
            launches=time.launches,
            pipes=time.pipes,
            peaks=None if step.unit == "host" else profile.peaks,
            timeline=time.timeline,
        )
        clock += time.launch_us + times.us
