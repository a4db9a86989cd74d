"""`bench`: times a plan on its device, and compares each step with the roofline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, TypeAlias

import numpy as np

from im2cube.bench.result import Benchmark, Layer, Times
from im2cube.common.arrays import Shape
from im2cube.common.options import switch, whole_number
from im2cube.errors import InputError
from im2cube.execution.device import PlanStep, Profile
from im2cube.opening import ModelSource
from im2cube.session import Session
from im2cube.workload import Workload, open_workload, output_shape, settled_plan

MAX_RUNS = 100_000
# A step, the shape of its first output, and the types of its nodes.
Row: TypeAlias = tuple[PlanStep, Shape, tuple[str, ...]]


def bench(
    model: Session | ModelSource,
    feeds: Mapping[str, Any] | None = None,
    *,
    warmup: int = 5,
    repeats: int = 30,
    timeline: bool = False,
    advice: bool | None = False,
    **options: Any,
) -> Benchmark:
    """Time a whole inference, and each step of its plan.

    model: a `Session`, or what one takes; `options` are then the session's, on `sim` by default.
    feeds: the inputs by name. Seeded values by default.
    warmup, repeats: untimed and timed runs. Modelled times need neither.
    timeline: on `sim`, also keep the start and length of each instruction.
    advice: on `sim`, also time changes to the model that may make it faster. Each takes about as
        long as the model itself, so None tries them only on a small one.
    """
    warmup = whole_number("warmup", warmup, 0, MAX_RUNS)
    repeats = whole_number("repeats", repeats, 1, MAX_RUNS)
    timeline = switch("timeline", timeline)
    advice = None if advice is None else switch("advice", advice)
    with open_workload(model, feeds, options) as (session, checked):
        if advice and session.device != "sim":
            raise InputError(
                f"advice is modelled, so it needs the device sim; got {session.device}"
            )
        plan = settled_plan(session, checked, is_seeded=feeds is None)
        profile = plan.profile(checked, warmup=warmup, repeats=repeats, timeline=timeline)
        types = plan.graph.op_types
        rows = [(s, output_shape(plan, s), tuple(types[n] for n in s.nodes)) for s in plan.steps]
        result = benchmark_of(Workload.of(session, checked), profile, rows, warmup)
        if advice is False or result.device_timing != "modelled":
            return result
        from im2cube.bench.advice import with_advice  # only here, as it loads the simulator

        return with_advice(result, session, checked, always=bool(advice))


def benchmark_of(
    workload: Workload, profile: Profile, rows: Sequence[Row], warmup: int = 0
) -> Benchmark:
    """The result for a profile, which has a time for each row."""
    samples = np.add(profile.samples_us, profile.host_samples_us).tolist()
    layers = tuple(_layers(rows, profile))
    times, accounted_us = Times.of(samples), sum(x.us + x.launch_us + x.copy_us for x in layers)
    result = Benchmark(
        workload=workload,
        device_timing=profile.timing,
        times=times,
        device_us=median(profile.samples_us),
        host_us=median(profile.host_samples_us),
        launches=sum(layer.launches for layer in layers),
        launch_us=sum(layer.launch_us for layer in layers),
        wait_us=sum(layer.wait_us for layer in layers),
        copy_us=sum(layer.copy_us for layer in layers),
        other_us=times.us - accounted_us if profile.timing == "measured" else 0.0,
        macs=sum(layer.step.macs for layer in layers),
        floor_us=sum(layer.floor_us or 0 for layer in layers) if profile.peaks else None,
        peaks=profile.peaks,
        warmup=warmup if any(layer.timing == "measured" for layer in layers) else 0,
        repeats=len(samples),
        layers=layers,
    )
    return _with_shares(result)


def _layers(rows: Sequence[Row], profile: Profile) -> Iterator[Layer]:
    clock = 0.0
    for index, ((step, shape, op_types), time) in enumerate(zip(rows, profile.steps, strict=True)):
        times, on_host = Times.of(time.samples_us), step.unit == "host"
        clock += time.copy_us + time.launch_us
        yield Layer(
            index=index,
            step=step,
            shape=shape,
            start_us=clock,
            times=times,
            launch_us=time.launch_us,
            launches=time.launches,
            pipes=time.pipes,
            peaks=None if on_host else profile.peaks,
            timeline=time.timeline,
            wait_us=time.wait_us,
            waits=time.waits,
            slices=time.slices,
            copy_us=time.copy_us,
            timing="measured" if on_host else profile.timing,
            op_types=op_types,
            critical_path=time.critical_path,
        )
        clock += times.us


def _with_shares(result: Benchmark) -> Benchmark:
    """The result with each step's share of the latency, or of its modelled part.

    If the steps, timed one by one, add up to more than the latency, the shares are of that sum.
    """
    alike = [layer for layer in result.layers if layer.timing == result.device_timing]
    whole = sum(layer.us for layer in alike) + result.launch_us + result.copy_us
    whole += max(result.other_us, 0.0)
    shares = {layer.index: layer.own_us / whole for layer in alike if whole}
    layers = (replace(layer, share=shares.get(layer.index)) for layer in result.layers)
    return replace(result, layers=tuple(layers))
