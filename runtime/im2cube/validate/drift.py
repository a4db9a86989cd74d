"""How far a run ends from a run of the reference alone, and which step is the cause.

An ArgMax, a TopK or a threshold may tip over a near tie, and no distance describes that. So such
choices are counted, and the reference goes on from the device's own. One that the
reference's values leave in no doubt fails.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Array, Values, is_float, is_numeric
from im2cube.guard.yardstick import DRIFT_LIMITS, PEAK_FACTOR
from im2cube.validate.metrics import agreement, relative_l2, relative_peak
from im2cube.validate.result import StepCheck, Validation, WrongShape

# A trained net can amplify rounding far more on noise: the same one drifts by 0.07 on it.
_SEEDED_FACTOR = 2


def limits(precision: str, max_drift: float | None, is_seeded: bool) -> tuple[float, float | None]:
    """The limits of the drift and the peak drift. A lower `max_drift` tightens only the first."""
    default = DRIFT_LIMITS[precision] * (_SEEDED_FACTOR if is_seeded else 1)
    peak = None if is_seeded else PEAK_FACTOR * max(default, max_drift or 0)
    return default if max_drift is None else max_drift, peak


def choices(actual: Values, alone: Values) -> dict[str, Array]:
    """The outputs of a step that hold choices: integers, or a shape that depends on data."""
    return {
        name: value
        for name, value in actual.items()
        if name in alone
        and is_numeric(value)
        and (not is_float(value.dtype) or value.shape != alone[name].shape)
    }


def with_drift(check: StepCheck, actual: Values, alone: Values) -> StepCheck:
    """Adds how a step's outputs compare with those of the reference alone."""
    chosen = choices(actual, alone)
    floats = [n for n in actual.keys() - chosen if n in alone and is_numeric(actual[n])]
    drift, peak_drift = (
        max((_distance(measure, actual[name], alone[name]) for name in floats), default=None)
        for measure in (relative_l2, relative_peak)
    )
    return replace(
        check,
        drift=drift,
        peak_drift=peak_drift,
        agreement=min((agreement(chosen[name], alone[name]) for name in chosen), default=None),
    )


def first_differing_choice(checks: Sequence[StepCheck]) -> int | None:
    return next((at for at, check in enumerate(checks) if check.chooses_otherwise), None)


def with_outputs(
    result: Validation, outputs: Mapping[str, tuple[int, Array]], alone: Values
) -> tuple[Validation, int | None]:
    """Adds the verdict on the outputs, and gives the step at which it is to be blamed.

    `outputs` has each one's step and value. `alone` has the reference's with its own choices.
    """
    checks = tuple(_with_choice_judged(check, result.max_drift) for check in result.steps)
    numeric = {name: value for name, (_, value) in outputs.items() if is_numeric(value)}
    shares = [agreement(v, alone[name]) for name, v in numeric.items() if not is_float(v.dtype)]
    wrong = [
        WrongShape(name, value.shape, alone[name].shape)
        for name, value in numeric.items()
        if value.shape != alone[name].shape
    ]
    sources = _sources(checks)
    drifts = _inherited([check.drift for check in checks], checks, sources)
    peaks = _inherited([check.peak_drift for check in checks], checks, sources)
    # Where a choice differs, only the values that it was made from say if that is a near tie.
    ends = [index for index, _ in outputs.values()]
    ends += [i for at, check in enumerate(checks) if check.chooses_otherwise for i in sources[at]]
    result = replace(
        result,
        steps=checks,
        drift=max((drifts[index] for index in ends), default=0.0),
        peak_drift=max((peaks[index] for index in ends), default=0.0),
        agreement=min(shares, default=None),
        wrong_shape=next(iter(wrong), None),
    )
    for figures, limit in ((drifts, result.max_drift), (peaks, result.max_peak_drift)):
        if limit is not None and (culprit := _origin(figures, limit, ends, sources)) is not None:
            return result, culprit
    return result, first_differing_choice(checks) if wrong else None


def _with_choice_judged(check: StepCheck, limit: float | None) -> StepCheck:
    if check.status == "fail" or check.gap is None or limit is None or check.gap <= limit:
        return check
    cause = (
        "it chooses otherwise than the reference, between values that are"
        f" {check.gap:.2g} of their spread apart there, which is no near tie"
    )
    node = check.step.nodes[-1]
    return replace(check, status="fail", reason="choice", cause=cause, bad_node=node, metrics=None)


def _inherited(
    figures: Sequence[float | None], checks: Sequence[StepCheck], sources: Sequence[list[int]]
) -> list[float]:
    """Each step's figure. One whose output the reference lacks takes the worst of its inputs'."""
    filled: list[float] = []
    for figure, check, earlier in zip(figures, checks, sources, strict=True):
        inherits = figure is None and check.agreement is None
        filled.append(max((filled[i] for i in earlier), default=0) if inherits else figure or 0)
    return filled


def _origin(
    figures: Sequence[float], limit: float, steps: list[int], sources: Sequence[list[int]]
) -> int | None:
    """The step where a figure first passes the limit, found by following the worst one back."""
    culprit = None
    while beyond := [index for index in steps if figures[index] > limit]:
        culprit = max(beyond, key=figures.__getitem__)
        steps = sources[culprit]
    return culprit


def _sources(checks: Sequence[StepCheck]) -> list[list[int]]:
    """The indices of the steps that last wrote each step's inputs."""
    writers: dict[str, int] = {}
    sources = []
    for index, check in enumerate(checks):
        sources.append([writers[name] for name in check.step.inputs if name in writers])
        writers |= dict.fromkeys(check.step.outputs, index)
    return sources


def _distance(measure: Callable[[Array, Array], float], actual: Array, expected: Array) -> float:
    """A measure of distance in which an Inf or a NaN is no error if both have it, else infinite."""
    if math.isfinite(distance := measure(actual, expected)):
        return distance
    actual, finite = actual.astype(np.float64), np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    distance = measure(actual[finite], expected[finite])
    return math.inf if math.isnan(distance) else distance
