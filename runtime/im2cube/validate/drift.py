"""How far a run ends from a run of the reference alone, and which step is the cause.

An ArgMax, a TopK or a threshold may tip over a near tie, and no distance describes that. So such
choices are counted, and the reference goes on from the device's own.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Array, Values, is_float, is_numeric
from im2cube.validate.metrics import agreement, relative_l2
from im2cube.validate.result import StepCheck, Validation, WrongShape

# An output that drifts further fails. fp32's is wide, for nets that amplify any rounding.
DEFAULT_LIMITS = {"fp32": 1e-3, "fp16": 0.05, "bf16": 0.25}


def choices(actual: Values, alone: Values) -> dict[str, Array]:
    """Those of a step's outputs that hold choices: integers, or a shape that depends on data."""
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
    return replace(
        check,
        drift=max((_drift(actual[name], alone[name]) for name in floats), default=None),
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
    checks = result.steps
    numeric = {name: value for name, (_, value) in outputs.items() if is_numeric(value)}
    shares = [agreement(v, alone[name]) for name, v in numeric.items() if not is_float(v.dtype)]
    wrong = [
        WrongShape(name, value.shape, alone[name].shape)
        for name, value in numeric.items()
        if value.shape != alone[name].shape
    ]
    sources, drifts = _sources(checks), list[float]()
    for check, earlier in zip(checks, sources, strict=True):
        inherits = check.drift is None and check.agreement is None  # the reference lacks its output
        drifts.append(
            max((drifts[i] for i in earlier), default=0) if inherits else check.drift or 0
        )
    # Where a choice differs, only the values that it was made from say if that is a near tie.
    ends = [index for index, _ in outputs.values()]
    ends += [i for at, check in enumerate(checks) if check.chooses_otherwise for i in sources[at]]
    culprit = max(ends, key=drifts.__getitem__, default=None)
    result = replace(
        result,
        drift=0.0 if culprit is None else drifts[culprit],
        agreement=min(shares, default=None),
        wrong_shape=next(iter(wrong), None),
    )
    if culprit is None or result.max_drift is None or not result.drifted:
        return result, first_differing_choice(checks) if wrong else None
    while beyond := [index for index in sources[culprit] if drifts[index] > result.max_drift]:
        culprit = max(beyond, key=drifts.__getitem__)
    return result, culprit


def _sources(checks: Sequence[StepCheck]) -> list[list[int]]:
    """For each step, those that last wrote its inputs."""
    writers: dict[str, int] = {}
    sources = []
    for index, check in enumerate(checks):
        sources.append([writers[name] for name in check.step.inputs if name in writers])
        writers |= dict.fromkeys(check.step.outputs, index)
    return sources


def _drift(actual: Array, expected: Array) -> float:
    """An Inf or a NaN is no error where both have it, and an infinite one elsewhere."""
    if math.isfinite(drift := relative_l2(actual, expected)):
        return drift
    actual, finite = actual.astype(np.float64), np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    return math.inf if math.isnan(drift := relative_l2(actual[finite], expected[finite])) else drift
