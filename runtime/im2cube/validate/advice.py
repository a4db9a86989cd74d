"""Which nodes to keep in fp32 when a narrow type overflows or drifts."""

import math

import numpy as np

from im2cube.common.arrays import Array, Values
from im2cube.validate.oracle import out_of_range
from im2cube.validate.result import Validation
from im2cube.validate.walk import Checker

# Each probe runs the rest of the reference, so a long plan is probed every few steps.
_MAX_PROBES = 64


def nodes_to_keep(checker: Checker, result: Validation, precision: str, limit: float) -> set[str]:
    """The set is empty if no wider type would cure the failure, or the drift is in bounds."""
    if overflows := [check for check in result.failures if check.reason == "overflow"]:
        named = {check.bad_node for check in overflows if check.bad_node}
        return named | _overflowing_nodes(checker, precision)
    if not result.failures and result.drift > limit:
        return _drifting_nodes(checker, target=limit / 2)
    return set()


def _overflowing_nodes(checker: Checker, precision: str) -> set[str]:
    """Every node that reads or writes a value out of range, as the reference computes them."""
    oracle, plan = checker.oracle, checker.plan
    subgraphs = oracle.subgraphs(plan.steps, checker.feeds)
    last_use = {name: subgraph for subgraph in subgraphs for name in subgraph.inputs}
    live, found = dict(checker.feeds), set[str]()
    for step, subgraph in zip(plan.steps, subgraphs, strict=True):
        values = oracle.values(subgraph.nodes, {name: live[name] for name in subgraph.inputs})
        narrow = {node.name for node in subgraph.nodes if out_of_range(node, values, precision)}
        # A golden model may name its nodes otherwise.
        found |= narrow if narrow <= {*step.nodes} else {*step.nodes}
        live |= {name: values[name] for name in subgraph.outputs}
        live = {n: v for n, v in live.items() if last_use.get(n, subgraph) is not subgraph}
    return found


def _drifting_nodes(checker: Checker, target: float) -> set[str]:
    """The nodes whose rounding moves the outputs most: enough to leave a drift of `target`.

    After each step, the reference completes the run from the device's tensors. The change from one
    such run to the next is that step's share of the outputs' error.
    """
    steps = checker.plan.steps
    stride = math.ceil(len(steps) / _MAX_PROBES)
    exact = _completed(checker, checker.feeds)
    scales = [float(np.linalg.norm(output)) or 1.0 for output in exact]

    def error_from(known: Values) -> Array:
        completed = zip(_completed(checker, known), exact, scales, strict=True)
        return np.concatenate([(output - true) / scale for output, true, scale in completed])

    shares: list[tuple[range, Array]] = []
    start, before = 0, error_from(checker.feeds)
    for stop in checker.stops():
        if (end := stop.index + 1) % stride == 0 or end == len(steps):
            after = error_from(stop.live)
            shares.append((range(start, end), after - before))
            start, before = end, after

    shares.sort(key=lambda share: float(np.linalg.norm(share[1])))
    kept: list[int] = []
    while shares and math.hypot(*(np.linalg.norm(error) for _, error in shares)) > target:
        kept += shares.pop()[0]
    # A result is rounded all the same unless its readers take it in fp32.
    wide = {name for index in kept for name in steps[index].outputs}
    return {node for step in steps if wide & {*step.inputs, *step.outputs} for node in step.nodes}


def _completed(checker: Checker, known: Values) -> list[Array]:
    outputs = checker.plan.graph.outputs
    values = checker.oracle.complete(known, outputs)
    return [np.asarray(values[name], np.float64).reshape(-1) for name in outputs]
