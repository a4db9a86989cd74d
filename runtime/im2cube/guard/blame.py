"""Which nodes need fp32: those whose values leave the range, and those whose rounding is felt."""

import math
from collections.abc import Collection, Iterator, Sequence

from im2cube.common.arena import last_uses
from im2cube.common.arrays import FLOAT32, Array, Values, is_float, is_numeric
from im2cube.execution.pipeline import import_graph
from im2cube.execution.plan import Plan
from im2cube.guard.yardstick import Yardstick
from im2cube.reference import Reference

# Each probe runs the rest of the reference, so a long plan is probed every few steps.
_MAX_PROBES = 64


def reference_floats(plan: Plan, feeds: Values) -> Iterator[tuple[str, Array]]:
    """The reference's value of each float tensor that the plan's steps read or write, in turn."""
    parts = [part for step in plan.graph.steps for part in (step, *step.parts)]
    used = {name for part in parts for name in (*part.inputs, *part.outputs)}
    alone = Plan(plan.model, import_graph(plan.model, feeds, plan.graph.outputs), None)
    for values in (feeds,), (step.outputs for step in alone.trace(feeds)):
        for name, value in (pair for each in values for pair in each.items()):
            if name in used and is_numeric(value) and is_float(value.dtype):
                yield name, value


def nodes_around(plan: Plan, tensors: Collection[str]) -> set[str]:
    """The nodes that write or read these tensors.

    A result is rounded all the same unless its readers take it in fp32, and so must those that read
    it after a mere Reshape or Concat.
    """
    wide, nodes = {*tensors}, set[str]()
    for step in plan.graph.steps:
        if any(wide.intersection((*p.inputs, *p.outputs)) for p in (step, *step.parts)):
            nodes.update(step.nodes)
            wide.update(step.outputs if step.op.moves_data else ())
    return nodes


def traced(plan: Plan, feeds: Values, kept: Sequence[str]) -> Iterator[Values]:
    """After each of the device's steps, the tensors that are still needed, and those of `kept`."""
    last_use = last_uses([*(step.inputs for step in plan.steps), (*feeds, *kept)])
    live = dict(feeds)
    for index, step in enumerate(plan.trace(feeds)):
        live = {n: v for n, v in {**live, **step.outputs}.items() if last_use.get(n, 0) > index}
        yield live


def drifting_nodes(plan: Plan, feeds: Values, yardstick: Yardstick, target: float) -> set[str]:
    """The nodes whose rounding moves the yardstick's tensors most: enough to leave `target`.

    The device runs once. After each step, the reference completes the run from the device's
    tensors, and the change from one such run to the next is that step's share of the error.
    """
    steps, ends, reference = plan.steps, list(yardstick.expected), Reference(plan.model)
    stride = math.ceil(len(steps) / _MAX_PROBES)

    def errors_from(known: Values) -> list[Array]:
        return yardstick.errors(reference.run({**plan.graph.constants, **known}, ends, FLOAT32))

    shares: list[tuple[float, range]] = []
    start, before = 0, errors_from(feeds)
    for end, live in enumerate(traced(plan, feeds, ends), 1):
        if end % stride == 0 or end == len(steps):
            after = errors_from(live)
            change = [now - then for now, then in zip(after, before, strict=True)]
            shares.append((yardstick.size(change), range(start, end)))
            start, before = end, after

    shares.sort(key=lambda share: share[0])
    blamed: list[int] = []
    while math.hypot(*(size for size, _ in shares)) > target:
        blamed += shares.pop()[1]
    own = {node for index in blamed for node in steps[index].nodes}
    return own | nodes_around(plan, {name for index in blamed for name in steps[index].outputs})
