"""A set of nodes as a few `keep_fp32` arguments: names, operator types and globs."""

import glob
import re
from collections import defaultdict
from collections.abc import Mapping

from im2cube.graph.passes.assign_types import kept_nodes

MOST_PATTERNS = 6
_PREFIX_ENDS = re.compile(r"[\W_]|[a-zA-Z](?=\d)")


def shortened(nodes: set[str], op_types: Mapping[str, str]) -> tuple[str, ...]:
    """Patterns that match all of `nodes`, and as few others as their number allows."""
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
    """Takes the pattern that matches most of what is left, each time. Empty if it takes many."""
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
