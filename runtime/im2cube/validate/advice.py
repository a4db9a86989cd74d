"""Which nodes to keep in fp32 when a narrow type fails, and a few patterns that name them."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from im2cube.common.arrays import Array, is_float
from im2cube.graph.passes.assign_types import kept_nodes
from im2cube.graph.rounding import Format
from im2cube.guard.blame import drifting_nodes, nodes_around, reference_floats
from im2cube.guard.yardstick import Yardstick
from im2cube.validate.drift import first_differing_choice
from im2cube.validate.judge import overflows, underflows
from im2cube.validate.oracle import format_of
from im2cube.validate.result import Validation
from im2cube.validate.walk import Checker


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
    yardstick = Yardstick(checker.oracle.complete(checker.feeds, watched), limit)
    return drifting_nodes(checker.plan, checker.feeds, yardstick, target=0.5)


def _unfit_nodes(
    checker: Checker, narrow: Format, test: Callable[[Array, Format], bool]
) -> set[str]:
    """Every node that reads or writes a value out of range, as the reference computes them."""
    values = reference_floats(checker.plan, checker.feeds)
    return nodes_around(checker.plan, {name for name, value in values if test(value, narrow)})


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
