"""`validate`: check each step, then narrow down and explain what failed."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.common.arrays import PRECISION_NAMES, Array, Values
from im2cube.errors import (
    DisagreementError,
    HostFallbackWarning,
    InputError,
    ModelError,
    NoCompilerError,
    ReplanWarning,
)
from im2cube.execution.batching import with_input_shapes
from im2cube.execution.pipeline import build_graph
from im2cube.execution.plan import Plan
from im2cube.extend import operators_of
from im2cube.graph.node_flow import has_weights
from im2cube.graph.ops.quantize import has_quantizers
from im2cube.graph.passes.assign_types import all_kept_nodes
from im2cube.guard.yardstick import DRIFT_LIMITS
from im2cube.inputs.dumps import is_dump
from im2cube.model import Model, with_nested
from im2cube.model.feeds import check_feeds
from im2cube.opening import ModelSource, model_to_plan, open_model
from im2cube.session import Session
from im2cube.validate.advice import nodes_to_keep, shortened
from im2cube.validate.costs import costs_of, with_costs
from im2cube.validate.drift import first_differing_choice, limits, with_outputs
from im2cube.validate.dump import Dump
from im2cube.validate.golden_tensors import feeds_among, open_tensors, with_golden_tensors
from im2cube.validate.judge import FEW_ROUNDINGS, Tolerance, check_limit
from im2cube.validate.oracle import Oracle, format_of
from im2cube.validate.quantized import inner_roundings, real, with_twins
from im2cube.validate.result import Advice, StepCheck, Trouble, Validation
from im2cube.validate.walk import Checker, same_values
from im2cube.workload import IdleNodes, Workload, open_workload, reopen

_KERNEL_FAULTS = ("mismatch", "off by one", "overwritten", "whole run")
_ADVICE_ROUNDS = 3  # curing one trouble may uncover another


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
    golden: another model with the same tensor names, for the reference to run instead. Or the
        float model that a quantized one came from, to find what quantization costs. Or the path of
        another runtime's tensors by name, which are also the inputs if there are no `feeds`.
    tolerance: a factor on what each element is allowed, which is what rounding can do to it.
    rtol, atol: allow `atol + rtol * abs(reference)` instead.
    max_drift: the largest relative L2 error of an output that passes. The default is by precision.
    dump: a folder for each step's outputs.
    progress: called with 1 after each step.
    """
    limit = Tolerance(tolerance, rtol, atol)
    check_limit("max_drift", max_drift)
    tensors = None
    if isinstance(golden, str | os.PathLike) and is_dump(golden):
        if dump is not None and os.path.realpath(dump) == os.path.realpath(golden):
            raise InputError(f"cannot dump to {os.fspath(dump)}: it holds the golden tensors")
        model = (
            model
            if isinstance(model, Session)
            else open_model(model, operators=options.get("operators", ()))
        )
        loaded = model.model if isinstance(model, Session) else model
        tensors, golden = open_tensors(Path(golden), loaded), None
        feeds = feeds_among(tensors, loaded) if feeds is None else feeds
    # Infinities and NaNs are findings here, not accidents.
    with ExitStack() as opened, np.errstate(all="ignore"):
        session, checked = opened.enter_context(open_workload(model, feeds, options))
        session, plan = _plan_to_check(session, checked, opened)
        other = None if golden is None else _golden_model(golden, checked, session.model)
        # No step of a quantized model is close to the float one, so that is no judge of them.
        is_float = other and has_quantizers(plan.model) and not has_quantizers(other)
        judging = None if is_float else other
        costs = costs_of(plan, other, checked) if other and is_float else ()
        oracle = _own_oracle(plan) if judging is None else _golden_oracle(judging, plan, checked)
        checker = Checker(plan, checked, oracle, limit, bool(judging), is_seeded=feeds is None)
        dumped = None if dump is None else Dump(Path(dump))
        result = with_costs(_walk(session, checker, max_drift, dumped, progress), costs)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HostFallbackWarning)
            warnings.simplefilter("ignore", ReplanWarning)
            try:
                result = check_apart(session, checker, result)
                result = replace(result, advice=_advise(session, checker, result, max_drift))
            except NoCompilerError:  # a compiled folder has only the kernels of its own plans
                advice = "validate on sim, or where there is bisheng"
                warnings.warn(f"no other plan was tried to find a cause: {advice}", stacklevel=2)
        return result if tensors is None else with_golden_tensors(result, checker, tensors)


def _plan_to_check(session: Session, feeds: Values, opened: ExitStack) -> tuple[Session, Plan]:
    """The plan that `run` settles on, unless its form only steps around a wrong kernel."""
    try:
        plan = session.settle(feeds)
    except DisagreementError:
        return session, session.plan(feeds)
    if not session.widened and not session.form.avoids:
        return session, plan
    with warnings.catch_warnings(), suppress(NoCompilerError, ModelError):
        warnings.simplefilter("ignore")
        narrow = opened.enter_context(reopen(session, guard=False))
        first = narrow.plan(feeds)
        checker = Checker(first, feeds, _own_oracle(first), Tolerance(), golden=False)
        result = check_apart(narrow, checker, _walk(narrow, checker, None))
        if any(check.reason in _KERNEL_FAULTS for check in result.failures):
            return narrow, first
    return session, plan


def _oracle(model: Model, constants: Values, plan: Plan) -> Oracle:
    return Oracle(*with_twins(model, constants, plan.graph), inner_roundings(plan.graph))


def _own_oracle(plan: Plan) -> Oracle:
    return _oracle(plan.model, plan.graph.constants, plan)


def _golden_model(source: ModelSource, feeds: Values, own: Model) -> Model:
    model = open_model(source, operators=operators_of(own))
    try:
        model = model_to_plan(model, feeds)
        model = with_input_shapes(model, {name: value.shape for name, value in feeds.items()})
        check_feeds(model, feeds)
    except InputError as error:
        raise ModelError(f"the golden model must take the same inputs: {error}") from error
    return model


def _golden_oracle(model: Model, plan: Plan, feeds: Values) -> Oracle:
    outputs, checked = [output.name for output in model.outputs], check_feeds(model, feeds)
    graph = build_graph(model, checked, outputs, fuse=False)
    return _oracle(model.with_branches(graph.branches), graph.constants, plan)


def _walk(
    session: Session,
    checker: Checker,
    max_drift: float | None,
    dump: Dump | None = None,
    progress: Callable[[int], None] = lambda steps: None,
) -> Validation:
    graph = checker.plan.graph
    computed = {*graph.outputs} - {*checker.feeds}
    checks: list[StepCheck] = []
    outputs: dict[str, tuple[int, Array]] = {}
    for paused, check in checker.checks():
        checks.append(check)
        for name in computed.intersection(paused.step.outputs):
            # Once an output has the model's type, any further version is for a later step.
            if name not in outputs or outputs[name][1].dtype != graph.tensors[name].dtype:
                outputs[name] = paused.index, paused.values.outputs[name]
        if dump:
            dump.add(checker, paused)
        progress(1)
    if dump:
        dump.finish()
    repeatable = not any(node.is_random for node in with_nested(session.model.nodes))
    if repeatable and all(check.status != "fail" for check in checks):
        checks = _compare_whole_run(checker, checks, outputs)

    max_peak_drift = None
    if repeatable:
        coarsest = _coarsest_precision(session, checker)
        max_drift, max_peak_drift = limits(coarsest, max_drift, checker.is_seeded)
    workload, idle = Workload.of(session, checker.feeds), IdleNodes.of(checker.plan)
    # Until a choice differs, the reference's outputs have the device's shapes and integers.
    alone = real({name: value for name, (_, value) in outputs.items()}, graph)
    outputs = {name: (index, alone[name]) for name, (index, _) in outputs.items()}
    if repeatable and first_differing_choice(checks) is not None:
        alone = real(checker.oracle.complete(checker.feeds, list(outputs)), graph)
    unjudged = Validation(
        workload, tuple(checks), idle, 0.0, max_drift, max_peak_drift=max_peak_drift
    )
    result, culprit = with_outputs(unjudged, outputs, alone)
    result = replace(result, blamed=None if culprit is None else checker.blame(culprit))
    few_roundings = _few_roundings(session, checker)
    is_felt = result.drifted or result.peak_drifted or result.drift > few_roundings
    return _fail_underflows(checker, result) if repeatable and is_felt else result


def _few_roundings(session: Session, checker: Checker) -> float:
    """The drift that needs no explanation. No float type is to blame for a quantized model's."""
    if has_quantizers(checker.plan.model):
        return math.inf
    return FEW_ROUNDINGS * format_of(session.precision).unit


def _coarsest_precision(session: Session, checker: Checker) -> str:
    """The coarsest type among the steps' outputs, which may be fp16 in an fp32 session."""
    if has_quantizers(checker.plan.model):
        return "int8"
    tensors, steps = checker.plan.graph.tensors, checker.plan.steps
    types = (tensors[n].dtype for step in steps for n in step.outputs if n in tensors)
    precisions = {session.precision, *(PRECISION_NAMES.get(dtype, "fp32") for dtype in types)}
    return max(precisions, key=DRIFT_LIMITS.__getitem__)


def _fail_underflows(checker: Checker, result: Validation) -> Validation:
    steps = (
        replace(check, status="fail", bad_node=checker.blame(index))
        if (check.status, check.reason) == ("pass", "underflow")
        else check
        for index, check in enumerate(result.steps)
    )
    return replace(result, steps=tuple(steps))


def _compare_whole_run(
    checker: Checker, checks: list[StepCheck], outputs: Mapping[str, tuple[int, Array]]
) -> list[StepCheck]:
    """Fails outputs that differ in a run without pauses, since pauses hide races between steps."""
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


def _advise(
    session: Session, checker: Checker, result: Validation, max_drift: float | None
) -> Advice | None:
    """Nodes to keep in fp32, tried out in a further validation."""
    precision, op_types = session.precision, session.model.op_types
    if precision == "fp32" or session.device == "numpy":
        return None
    limit = _few_roundings(session, checker)
    limit = limit if max_drift is None or math.isinf(limit) else max_drift
    reasons = {check.reason for check in result.failures}
    trouble: Trouble = (
        "overflow" if "overflow" in reasons else "underflow" if "underflow" in reasons else "drift"
    )
    kept, advice = all_kept_nodes(session.options.keep_fp32, op_types), None
    with ExitStack() as trials:
        for _ in range(_ADVICE_ROUNDS):
            if not (nodes := nodes_to_keep(checker, result, precision, limit) - kept):
                break
            patterns = shortened(kept | nodes, op_types)
            kept = all_kept_nodes(patterns, op_types)
            wider = trials.enter_context(reopen(session, keep_fp32=patterns))
            plan = wider.plan(checker.feeds)
            # What is constant after a choice depends on the choice.
            oracle = checker.oracle if checker.golden else _own_oracle(plan)
            checker = replace(checker, plan=plan, oracle=oracle)
            result = _walk(wider, checker, max_drift)
            works = result.passed and (trouble != "drift" or result.drift <= limit)
            advice = Advice(trouble, patterns, works, result.drift, len(kept))
    return advice


def check_apart(session: Session, checker: Checker, result: Validation) -> Validation:
    """Checks doubtful fused steps again, with their nodes run one by one.

    That names the bad node of each failing step, and finds faults that a wide bound hid.
    """
    weighted = {node.name for node in checker.plan.model.nodes if has_weights(node)}

    def is_doubtful(check: StepCheck) -> bool:
        step = check.step
        if check.status == "pass":
            # Through several convs in a narrow type, rounding is coarse enough to hide faults.
            convs = len(weighted.intersection(step.nodes))
            return convs > 1 and step.precision != "fp32"
        return check.reason in ("mismatch", "off by one", "nan") and len(step.nodes) > 1

    nodes = {node for check in filter(is_doubtful, result.steps) for node in check.step.nodes}
    if not nodes or not session.options.fuse:
        return result
    with reopen(session, fuse=False) as unfused:
        apart = replace(checker, plan=unfused.plan(checker.feeds))
        try:
            failures = list(apart.failures_among(nodes))
        except ModelError:  # the golden model shares too few of the tensors inside fused steps
            return result
    # Alone, a node stores results that a fused step never does, and those may overflow.
    failures = [failure for failure in failures if failure.reason != "overflow"]
    steps = (_named(check, failures) if is_doubtful(check) else check for check in result.steps)
    return replace(result, steps=tuple(steps))


def _named(check: StepCheck, failures: list[StepCheck]) -> StepCheck:
    alone = next((each for each in failures if each.bad_node in check.step.nodes), None)
    if alone is None:
        return replace(check, passes_unfused=check.status == "fail")
    # Later nodes of the step smear the fault, so the node's own output shows it best.
    return replace(
        check,
        status="fail",
        reason=alone.reason,
        cause=alone.cause,
        worst=max(check.worst or 0, alone.worst or 0),
        fault=alone.fault,
        bad_node=alone.bad_node,
    )
