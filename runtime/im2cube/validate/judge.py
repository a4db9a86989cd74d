"""The verdict on one step, and whether its values fit the working type."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from im2cube.common.arrays import Array, Values, all_finite, is_float, is_numeric
from im2cube.errors import InputError, ModelError
from im2cube.execution.device import PlanStep
from im2cube.graph.node_flow import has_weights
from im2cube.graph.rounding import Bounded, Format, peak
from im2cube.model import Node
from im2cube.validate.metrics import measure, relative_l2
from im2cube.validate.oracle import Oracle, Subgraph, format_of
from im2cube.validate.pattern import locate
from im2cube.validate.quantized import Rounded, too_many
from im2cube.validate.result import StepCheck

# A relative error of more roundings than this calls for a cause: 1.6e-2 in fp16, 0.125 in bf16.
FEW_ROUNDINGS = 32


def overflows(value: Array, narrow: Format) -> bool:
    return peak(value) > narrow.largest


def underflows(value: Array, narrow: Format) -> bool:
    """Whether so much of a tensor is subnormal that storing it costs far more than a rounding."""
    if not is_float(value.dtype) or peak(value) > narrow.largest:
        return False
    return relative_l2(value.astype(narrow.dtype), value) > FEW_ROUNDINGS / 4 * narrow.unit


def is_unfit(
    node: Node, values: Values, narrow: Format, test: Callable[[Array, Format], bool]
) -> bool:
    """Whether a node reads or writes a tensor that `overflows` or `underflows`."""
    # Exporters write "no bound" as the largest float.
    names = (node.reads[:1] if node.op_type == "Clip" else node.reads) + node.writes
    return any(is_numeric(values[name]) and test(values[name], narrow) for name in names)


@dataclass(frozen=True)
class Tolerance:
    """The error that an element may have.

    That is what rounding can do, unless `rtol` or `atol` is given.
    """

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
    working, is_finite = format_of(subgraph.precision), all(map(all_finite, known.values()))

    def worst(expected: Mapping[str, Bounded]) -> StepCheck:
        checks = (
            _compare(step, n, actual[n], expected[n], working, limit) for n in subgraph.outputs
        )
        return max(checks, key=lambda each: (each.worst or 0, each.nan))

    expected = oracle.bounded(subgraph, known)
    check, values = worst(expected), {name: each.value for name, each in expected.items()}
    if check.fault:
        spread = not is_finite and not math.isfinite(check.fault.actual + check.fault.expected)
        check = _with_overflow(check, subgraph, values)
        return replace(check, reason=check.reason or ("infinity" if spread else "mismatch"))
    if check.nan and is_finite:
        return replace(check, status="fail", reason="nan")
    if not (check.metrics and check.metrics.relative_l2 > FEW_ROUNDINGS * working.unit > 0):
        return check
    # The tolerance allows for subnormals, however little of a value they leave.
    if any(underflows(values[name], working) for name in subgraph.outputs):
        small = "results"
    elif worst(oracle.bounded(subgraph, known, subnormals=False)).fault:
        small = "weights" if any(map(has_weights, subgraph.nodes)) else "values"
    else:
        return check
    cause = f"its {small} are too small for {subgraph.precision}"
    return replace(check, reason="underflow", cause=cause)


def census(step: PlanStep, actual: Array) -> StepCheck:
    """An output's shape and its counts of NaN and Inf, which need no reference."""
    if not is_numeric(actual):
        return StepCheck(step, "unchecked")
    check = StepCheck(step, "unchecked", shape=actual.shape)
    if all_finite(actual):
        return check
    return replace(check, nan=int(np.isnan(actual).sum()), inf=int(np.isinf(actual).sum()))


def _compare(
    step: PlanStep, name: str, actual: Array, expected: Bounded, working: Format, limit: Tolerance
) -> StepCheck:
    if actual.shape != expected.value.shape:
        raise ModelError(
            f"tensor {name!r} has the shape {list(actual.shape)}, but"
            f" {list(expected.value.shape)} in the reference's model"
        )
    if isinstance(expected, Rounded):
        return _compare_rounded(step, name, actual, expected, limit)
    stored = max(working, Format.of(actual.dtype), key=lambda each: each.unit)
    given, wanted = np.asarray(actual, np.float64), np.asarray(expected.value, np.float64)
    if is_float(actual.dtype):
        allowed = np.asarray(limit.allowed(expected, stored))
        shares = _shares(given, wanted, allowed)
    else:
        allowed = np.zeros(actual.shape)
        may_flip = np.asarray(expected.error) > 0
        shares = np.where((actual == expected.value) | may_flip, 0, np.inf)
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


def _compare_rounded(
    step: PlanStep, name: str, actual: Array, expected: Rounded, limit: Tolerance
) -> StepCheck:
    """Compares an 8-bit output. Errors are in steps of its scale, and sizes from its zero point."""
    given, wanted = (
        each.astype(np.float64) - expected.zero_point for each in (actual, expected.value)
    )
    errors, is_replaced = np.abs(given - wanted), (limit.rtol, limit.atol) != (None, None)
    allowed = np.broadcast_to(limit.allowed(Bounded(wanted, 1.0), Format()), wanted.shape)
    shares, off_by_one = _shares(given, wanted, allowed), errors == 1
    worst = float(shares.max(initial=0))
    load, stray = too_many(off_by_one, expected, limit.factor)
    check = replace(
        census(step, given),
        status="pass",
        metrics=measure(given, wanted),
        worst=worst if is_replaced else max(worst, load),
        off_by_one=np.count_nonzero(off_by_one) / max(off_by_one.size, 1),
    )
    if worst > 1:
        fault = locate(name, given, wanted, allowed, shares)
    elif load > 1 and not is_replaced:
        fault = locate(name, given, wanted, np.zeros(wanted.shape), 2.0 * stray)
        moves = {1.0: "higher", -1.0: "lower"}.get(float((given - wanted)[stray].mean()))
        shifted = f"all are 1 {moves}, as with a wrong zero point or bias" if moves else ""
        fault = replace(fault, hint=shifted)
        check = replace(check, reason="off by one", cause="too many values are off by one")
    else:
        return check
    zero = expected.zero_point
    fault = replace(fault, actual=fault.actual + zero, expected=fault.expected + zero)
    return replace(check, status="fail", fault=fault)


def _shares(actual: Array, expected: Array, allowed: Array) -> Array:
    """Each element's error over what it is allowed."""
    shares = np.asarray(np.abs(actual - expected) / allowed)
    if (undefined := np.isnan(shares)).any():
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        # An infinite input leaves no bound, even on an element that a Clip has made finite again.
        unbounded = np.isnan(allowed) & np.isfinite(actual) & np.isfinite(expected)
        shares[undefined] = np.where(same | unbounded, 0, np.inf)[undefined]
    return shares


def _with_overflow(check: StepCheck, subgraph: Subgraph, values: Values) -> StepCheck:
    """Names the first node that the working type is too narrow for, if there is one."""
    narrow, cause = format_of(subgraph.precision), f"a value is too large for {subgraph.precision}"
    for node in subgraph.nodes:
        if is_unfit(node, values, narrow, overflows):
            named = node.name if node.name in check.step.nodes else None
            return replace(check, reason="overflow", bad_node=named, cause=cause)
    return replace(check, reason="overflow", cause=cause) if check.overflow else check
