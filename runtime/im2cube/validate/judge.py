"""The verdict on one step."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from im2cube.common.arrays import Array, Values, is_float, is_numeric
from im2cube.errors import InputError, ModelError
from im2cube.execution.device import PlanStep
from im2cube.graph.rounding import Bounded, Format
from im2cube.validate.metrics import measure
from im2cube.validate.oracle import Oracle, Subgraph, format_of, out_of_range
from im2cube.validate.pattern import locate
from im2cube.validate.result import StepCheck


@dataclass(frozen=True)
class Tolerance:
    """What an element is allowed: what rounding can do, unless `rtol` or `atol` replaces that."""

    factor: float = 1.0
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("tolerance", self.factor), ("rtol", self.rtol), ("atol", self.atol)):
            check_limit(name, value)

    def allowed(self, expected: Bounded, stored: Format) -> Array:
        if self.rtol is None and self.atol is None:
            return self.factor * (expected.error + stored.rounding(expected.value))
        return self.factor * ((self.atol or 0.0) + (self.rtol or 0.0) * np.abs(expected.value))


def check_limit(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{name} must be a number from 0; got {value!r}")


def judge(
    step: PlanStep,
    subgraph: Subgraph,
    known: Values,
    actual: Values,
    oracle: Oracle,
    limit: Tolerance,
) -> StepCheck:
    """Compare a step's outputs with the reference's from the same inputs; keep the worst."""
    expected = oracle.bounded(subgraph, known)
    checks = [
        _compare(step, name, actual[name], expected[name], format_of(subgraph.precision), limit)
        for name in subgraph.outputs
    ]
    check = max(checks, key=lambda each: (each.worst or 0, each.nan))
    if check.status == "pass" and not check.nan:
        return check
    culprit = _overflows(subgraph, expected) if check.fault else None
    if culprit or check.overflow:
        named = culprit if culprit in step.nodes else None
        return replace(check, status="fail", reason="overflow", bad_node=named)
    return replace(check, status="fail", reason="mismatch" if check.fault else "nan")


def census(step: PlanStep, actual: Array) -> StepCheck:
    """An output's shape and its counts of NaN and Inf, which need no reference."""
    if not is_numeric(actual):
        return StepCheck(step, "unchecked")
    check = StepCheck(step, "unchecked", shape=actual.shape)
    if all_finite(actual):
        return check
    return replace(check, nan=int(np.isnan(actual).sum()), inf=int(np.isinf(actual).sum()))


def all_finite(array: Array) -> bool:
    return not is_float(array.dtype) or bool(np.isfinite(array).all())


def _compare(
    step: PlanStep, name: str, actual: Array, expected: Bounded, working: Format, limit: Tolerance
) -> StepCheck:
    if actual.shape != expected.value.shape:
        raise ModelError(
            f"tensor {name!r} has the shape {list(actual.shape)}, but"
            f" {list(expected.value.shape)} in the reference's model"
        )
    stored = max(working, Format.of(actual.dtype), key=lambda each: each.unit)
    given, wanted = np.asarray(actual, np.float64), np.asarray(expected.value, np.float64)
    if is_float(actual.dtype):
        allowed = np.asarray(limit.allowed(expected, stored))
        shares = _shares(given, wanted, allowed)
    else:
        allowed = np.zeros(actual.shape)
        shares = np.where(actual == expected.value, 0, np.inf)
    worst = float(shares.max(initial=0))
    check = replace(census(step, given), status="pass", metrics=measure(given, wanted), worst=worst)
    if worst <= 1:
        return check
    return replace(
        check,
        status="fail",
        fault=locate(name, given, wanted, allowed, shares),
        overflow=int((np.isfinite(wanted) & (np.abs(wanted) > stored.largest)).sum()),
    )


def _shares(actual: Array, expected: Array, allowed: Array) -> Array:
    """Each element's error over what it is allowed."""
    shares = np.asarray(np.abs(actual - expected) / allowed)
    if (undefined := np.isnan(shares)).any():
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        shares[undefined] = np.where(same, 0, np.inf)[undefined]
    return shares


def _overflows(subgraph: Subgraph, tensors: Mapping[str, Bounded]) -> str | None:
    """The first node that the working type is too narrow for."""
    values = {name: tensor.value for name, tensor in tensors.items()}
    return next(
        (n.name for n in subgraph.nodes if out_of_range(n, values, subgraph.precision)), None
    )
