"""How long the quantized model takes, beside the float one."""

import time
import warnings
from dataclasses import dataclass
from statistics import median

from im2cube.bench.result import Timing
from im2cube.common.arrays import Values
from im2cube.errors import Error, HostFallbackWarning
from im2cube.graph.node_flow import has_weights
from im2cube.model import Model
from im2cube.session import Session

_MOST_RUNS, _LEAST_RUNS = 30, 3
_ENOUGH_SECONDS = 1.0
_MOST_MODELLED_LAYERS = 300  # past this, planning for the A2 could take longer than quantizing


@dataclass(frozen=True)
class ModelTimes:
    """The time of one run on a device, before and after quantization."""

    device: str
    timing: Timing
    float_us: float
    int8_us: float


def time_both(exact: Model, quantized: Model, feeds: Values) -> tuple[ModelTimes, ...]:
    """The modelled time of the A2's steps, where it can run both models, and the CPU's time."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HostFallbackWarning)
        cpu = ModelTimes("cpu", "measured", *_measured(exact, quantized, feeds))
        if sum(map(has_weights, exact.nodes)) > _MOST_MODELLED_LAYERS:
            advice = "`im2cube bench` gives it"
            warnings.warn(
                f"the A2's time is slow to model for so many layers; {advice}", stacklevel=1
            )
            return (cpu,)
        try:
            return ModelTimes(
                "A2", "modelled", *(_modelled(x, feeds) for x in (exact, quantized))
            ), cpu
        except Error as error:
            warnings.warn(f"there is no time for the A2: {error}", stacklevel=1)
    return (cpu,)


def _modelled(model: Model, feeds: Values) -> float:
    with Session(model, "sim") as session:
        profile = session.plan(feeds).profile(feeds, warmup=0, repeats=1, timeline=False)
    return median(profile.samples_us)


def _measured(exact: Model, quantized: Model, feeds: Values) -> tuple[float, float]:
    """The median time of each. They take turns, so that other work slows both alike."""
    with Session(exact, "cpu") as before, Session(quantized, "cpu") as after:
        samples: dict[Session, list[float]] = {before: [], after: []}
        for session in samples:
            session.run(None, feeds)
        deadline = time.perf_counter() + _ENOUGH_SECONDS
        for count in range(_MOST_RUNS):
            if count >= _LEAST_RUNS and time.perf_counter() > deadline:
                break
            for session, times in samples.items():
                start = time.perf_counter()
                session.run(None, feeds)
                times.append((time.perf_counter() - start) * 1e6)
    return median(samples[before]), median(samples[after])
