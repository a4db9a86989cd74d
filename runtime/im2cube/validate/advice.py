"""Which nodes to keep in fp32 when a narrow type fails, and a few patterns that name them."""

import glob
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from im2cube.common.arena import last_uses
from im2cube.common.arrays import Array, Values, is_float
from im2cube.graph.passes.assign_types import kept_nodes
from im2cube.graph.rounding import Format
from im2cube.validate.drift import first_differing_choice
from im2cube.validate.judge import is_unfit, overflows, underflows
from im2cube.validate.oracle import format_of
from im2cube.validate.result import Validation
from im2cube.validate.walk import Checker

# Each probe runs the rest of the reference, so a long plan is probed every few steps.
_MAX_PROBES = 64


def nodes_to_keep(checker: Checker, result: Validation, precision: str, limit: float) -> set[str]:
    """The nodes that need fp32: none if the drift is in bounds, or no wider type would help."""
    steps, narrow = checker.plan.steps, format_of(precision)
    if failures := [check for check in result.failures if check.reason == "overflow"]:
        named = {check.bad_node for check in failures if check.bad_node}
        return named | _unfit_nodes(checker, narrow, overflows)
    if failures := [c for c in result.failures if c.reason in ("underflow", "rounding")]:
        named = {check.bad_node for check in failures if check.bad_node}
        # A step that gives NaN or Inf was handed what an earlier one had already lost.
        lost = {name for check in failures if check.nan or check.inf for name in check.step.inputs}
        named.update(*(step.nodes for step in steps if not lost.isdisjoint(step.outputs)))
        return named | _unfit_nodes(checker, narrow, underflows)
    if result.max_peak_drift and result.peak_drifted:  # the whole error must shrink by as much
        limit = min(limit, result.drift * result.max_peak_drift / result.peak_drift)
    if result.failures or result.drift <= limit:
        return set()
    # Past a choice that differs, the reference's outputs would jump with each step's rounding.
    choice, tensors = first_differing_choice(result.steps), checker.plan.graph.tensors
    ends = checker.plan.graph.outputs if choice is None else steps[choice].inputs
    watched = [name for name in ends if is_float(tensors[name].dtype)]
    return _drifting_nodes(checker, watched, target=limit / 2) if watched else set()


def _unfit_nodes(
    checker: Checker, narrow: Format, test: Callable[[Array, Format], bool]
) -> set[str]:
    """Every node that reads or writes a value out of range, as the reference computes them."""
    oracle, plan = checker.oracle, checker.plan
    subgraphs = oracle.subgraphs(plan.steps, checker.feeds)
    last_use = last_uses(subgraph.inputs for subgraph in subgraphs)
    live, found = dict(checker.feeds), set[str]()
    for index, (step, subgraph) in enumerate(zip(plan.steps, subgraphs, strict=True)):
        values = oracle.values(subgraph.nodes, {name: live[name] for name in subgraph.inputs})
        unfit = {n.name for n in subgraph.nodes if is_unfit(n, values, narrow, test)}
        # A golden model may name its nodes otherwise.
        found |= unfit if unfit <= {*step.nodes} else {*step.nodes}
        live |= {name: values[name] for name in subgraph.outputs}
        live = {n: v for n, v in live.items() if last_use.get(n, index) != index}
    return found


def _drifting_nodes(checker: Checker, watched: Sequence[str], target: float) -> set[str]:
    """The nodes whose rounding moves `watched` most: enough to leave a drift of `target`.

    After each step, the reference completes the run from the device's tensors. The change from one
    such run to the next is that step's share of their error.
    """
    steps = checker.plan.steps
    stride = math.ceil(len(steps) / _MAX_PROBES)
    exact = _completed(checker, watched, checker.feeds)
    scales = [float(np.linalg.norm(output)) or 1.0 for output in exact]

    def error_from(known: Values) -> Array:
        completed = zip(_completed(checker, watched, known), exact, scales, strict=True)
        return np.concatenate([(output - true) / scale for output, true, scale in completed])

    shares: list[tuple[range, Array]] = []
    start, before = 0, error_from(checker.feeds)
    for paused in checker.paused_steps(watched):
        if (end := paused.index + 1) % stride == 0 or end == len(steps):
            after = error_from(paused.live)
            shares.append((range(start, end), after - before))
            start, before = end, after

    shares.sort(key=lambda share: float(np.linalg.norm(share[1])))
    kept: list[int] = []
    while shares and math.hypot(*(np.linalg.norm(error) for _, error in shares)) > target:
        kept += shares.pop()[0]
    # A result is rounded all the same unless its readers take it in fp32.
    wide = {name for index in kept for name in steps[index].outputs}
    return {node for step in steps if wide & {*step.inputs, *step.outputs} for node in step.nodes}


def _completed(checker: Checker, watched: Sequence[str], known: Values) -> list[Array]:
    values = checker.oracle.complete(known, watched)
    flat = (np.asarray(values[name], np.float64).reshape(-1) for name in watched)
    return [np.nan_to_num(value, posinf=0, neginf=0) for value in flat]


MOST_PATTERNS = 6
_PREFIX_ENDS = re.compile(r"[\W_]|[a-zA-Z](?=\d)")


def shortened(nodes: set[str], op_types: Mapping[str, str]) -> tuple[str, ...]:
    """A few `keep_fp32` patterns that match all of `nodes`, and as few others as they can.

    A pattern is a name, an operator type or a glob.
    """
    names = [name for name in op_types if name in nodes]
    if len(names) <= MOST_PATTERNS:
        return tuple(names)
    groups: defaultdict[str, set[str]] = defaultdict(set)
    for name, op_type in op_types.items():
        prefixes = (glob.escape(name[: end.end()]) + "*" for end in _PREFIX_ENDS.finditer(name))
        for pattern in (op_type, *prefixes):
            groups[pattern].add(name)
    # A pattern that is also a node's name stands for that node alone.
    groups.update({pattern: kept_nodes(pattern, op_types) for pattern in groups.keys() & op_types})
    for least_share in (1, 0.8, 0.5, 0.25):
        apt = {p: got for p, got in groups.items() if len(got & nodes) >= least_share * len(got)}
        if patterns := _cover(names, apt):
            return patterns
    return ("*",)


def _cover(names: list[str], groups: Mapping[str, set[str]]) -> tuple[str, ...]:
    """A greedy cover of the names by patterns. It is empty if it would take too many."""
    patterns, left = [], set(names)
    for _ in range(MOST_PATTERNS):
        first = next(name for name in names if name in left)
        offered = {first: {first}, **groups}
        patterns.append(
            best := max(offered, key=lambda p: (len(offered[p] & left), -len(offered[p])))
        )
        if not (left := left - offered[best]):
            return tuple(patterns)
    return ()
