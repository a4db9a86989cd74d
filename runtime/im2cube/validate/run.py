"""`validate`: check each step, then narrow down and explain what failed."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.common.arrays import Array, Values
from im2cube.deploy.model import model_to_plan, open_model
from im2cube.errors import HostFallbackWarning, InputError, ModelError, ReplanWarning
from im2cube.graph.build import build_graph
from im2cube.graph.feeds import check_feeds, with_input_shapes
from im2cube.graph.model import with_nested
from im2cube.reference import evaluate_node
from im2cube.session import Session
from im2cube.validate.advice import nodes_to_keep
from im2cube.validate.dump import Dump
from im2cube.validate.judge import Tolerance, all_finite, check_limit
from im2cube.validate.oracle import Oracle, format_of
from im2cube.validate.result import Advice, StepCheck, Validation
from im2cube.validate.unfused import check_apart
from im2cube.validate.walk import Checker, same_values
from im2cube.workload import Idle, ModelSource, Workload, open_workload, reopen

# Outputs that drift by more roundings than this get advice: 1.6e-2 in fp16, 0.125 in bf16.
DRIFT_ROUNDINGS = 32


def validate(
    model: Session | ModelSource,
    feeds: Mapping[str, Any] | None = None,
    *,
    golden: ModelSource | None = None,
    tolerance: float = 1.0,
    rtol: float | None = None,
    atol: float | None = None,
    max_drift: float | None = None,
    dump: str | os.PathLike[str] | None = None,
    progress: Callable[[int], None] = lambda steps: None,
    **options: Any,
) -> Validation:
    """Check each step of a model's plan against the float64 reference.

    model: a `Session`, or what one takes; `options` are then the session's, on `sim` by default.
    feeds: the inputs by name. Seeded values by default.
    golden: another model with the same tensor names, for the reference to run instead.
    tolerance: a factor on what each element is allowed, which is what rounding can do to it.
    rtol, atol: allow `atol + rtol * abs(reference)` instead.
    max_drift: also fail if an output's relative L2 error is larger than this.
    dump: a folder for each step's outputs.
    progress: called with 1 after each step.
    """
    limit = Tolerance(tolerance, rtol, atol)
    check_limit("max_drift", max_drift)
    # Infinities and NaNs are findings here, not accidents.
    with open_workload(model, feeds, options) as (session, checked), np.errstate(all="ignore"):
        if unfit := [name for name, value in checked.items() if not all_finite(value)]:
            raise InputError(f"validation needs finite inputs; {unfit[0]!r} holds NaN or Inf")
        plan = session.plan(checked)
        oracle = (
            Oracle(plan.model, plan.graph.constants)
            if golden is None
            else _golden_oracle(golden, checked)
        )
        checker = Checker(plan, checked, oracle, limit, golden=golden is not None)
        result = _walk(session, checker, None if dump is None else Dump(Path(dump)), progress)
        result = replace(result, max_drift=max_drift)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HostFallbackWarning)
            warnings.simplefilter("ignore", ReplanWarning)
            result = check_apart(session, checker, result)
            return replace(result, advice=_advise(session, checker, result))


def _golden_oracle(source: ModelSource, feeds: Values) -> Oracle:
    model = open_model(source)
    try:
        model = model_to_plan(model, feeds)
        model = with_input_shapes(model, {name: value.shape for name, value in feeds.items()})
        checked = check_feeds(model, feeds)
    except InputError as error:
        raise ModelError(f"the golden model must take the same inputs: {error}") from error
    outputs = [output.name for output in model.outputs]
    graph = build_graph(model, checked, outputs, fuse=False, evaluate=evaluate_node)
    return Oracle(model.with_branches(graph.branches), graph.constants)


def _walk(
    session: Session,
    checker: Checker,
    dump: Dump | None = None,
    progress: Callable[[int], None] = lambda steps: None,
) -> Validation:
    graph = checker.plan.graph
    computed = {*graph.outputs} - {*checker.feeds}
    checks: list[StepCheck] = []
    outputs: dict[str, tuple[int, Array]] = {}
    for stop, check in checker.checks():
        checks.append(check)
        for name in computed.intersection(stop.step.outputs):
            # Once an output has the model's type, any further version is for a later step.
            if name not in outputs or outputs[name][1].dtype != graph.tensors[name].dtype:
                outputs[name] = stop.index, stop.values.outputs[name]
        if dump:
            dump.add(checker, stop)
        progress(1)
    if dump:
        dump.finish()
    repeatable = not any(node.is_random for node in with_nested(session.model.nodes))
    if repeatable and all(check.status != "fail" for check in checks):
        checks = _compare_whole_run(checker, checks, outputs)

    drifts = [checks[index].drift or 0.0 for index, _ in outputs.values()]
    workload, idle = Workload.of(session, checker.feeds), Idle.of(checker.plan)
    return Validation(workload, tuple(checks), idle, drift=float(np.max(drifts, initial=0)))


def _compare_whole_run(
    checker: Checker, checks: list[StepCheck], outputs: Mapping[str, tuple[int, Array]]
) -> list[StepCheck]:
    """Pausing after each step would hide a race between steps, so run once without pauses."""
    whole = checker.plan.run(checker.feeds)
    differing = {
        index
        for name, (index, value) in outputs.items()
        if checks[index].step.unit != "host" and not same_values(whole[name], value)
    }
    return [
        replace(check, status="fail", reason="whole run", bad_node=checker.blame(index))
        if index in differing
        else check
        for index, check in enumerate(checks)
    ]


def _advise(session: Session, checker: Checker, result: Validation) -> Advice | None:
    """Nodes to keep in fp32, tried out in a further validation."""
    precision, keep = session.precision, session.options.keep_fp32
    if precision == "fp32" or session.device == "numpy":
        return None
    usual = DRIFT_ROUNDINGS * format_of(precision).unit
    limit = usual if result.max_drift is None else result.max_drift
    overflowed, advice = bool(result.failures), None
    with ExitStack() as trials:
        # Curing an overflow may uncover a drift, so there is a second round.
        for _ in range(2):
            if not (nodes := nodes_to_keep(checker, result, precision, limit) - {*keep}):
                break
            nodes.update(keep)
            keep = tuple(node.name for node in checker.plan.model.nodes if node.name in nodes)
            wider = trials.enter_context(reopen(session, keep_fp32=keep))
            checker = replace(checker, plan=wider.plan(checker.feeds))
            result = _walk(wider, checker)
            works = result.passed and (overflowed or result.drift <= limit)
            advice = Advice("overflow" if overflowed else "drift", keep, works, result.drift)
    return advice
