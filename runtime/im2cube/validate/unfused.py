"""A second look at fused steps, with their nodes run one by one."""

from dataclasses import replace

from im2cube.errors import ModelError
from im2cube.graph.node_flow import has_weights
from im2cube.session import Session
from im2cube.validate.result import StepCheck, Validation
from im2cube.validate.walk import Checker
from im2cube.workload import reopen


def check_apart(session: Session, checker: Checker, result: Validation) -> Validation:
    """Names the bad node of each failing fused step, and finds faults that a wide bound hid."""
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
