"""A second opinion on one inference, from `cpu` in fp32."""

from collections import deque
from collections.abc import Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from im2cube.common.arrays import Values, is_float
from im2cube.common.options import Options
from im2cube.devices import open_device, simulator_of
from im2cube.errors import CardFault, Error
from im2cube.execution.pipeline import Form, plan_model
from im2cube.execution.plan import Plan
from im2cube.graph.choices import choosing_nodes
from im2cube.graph.ranges import Range
from im2cube.guard.blame import traced
from im2cube.guard.yardstick import Yardstick
from im2cube.reference import Reference

if TYPE_CHECKING:
    from im2cube.a2.device import A2Device

# A model with fewer multiply-adds runs about as fast in fp32, so it is excused no near tie.
_SMALL_MACS = 5e6
_CLEARLY = 0.6  # of what is allowed. The order of a sum does not take an error from here past 1.
_WELL_CONDITIONED = 0.01  # the share of what is allowed that fp32's own rounding may take


class Witness:
    """What `cpu` makes of one feed, to hold any plan of the same outputs to."""

    def __init__(self, plan: Plan, feeds: Values, precision: str, threads: int | None) -> None:
        self._model, self._feeds, self._threads = plan.model, feeds, threads
        self._known: Values = {}
        self._limits = Yardstick.for_plan(plan, precision)

    def yardstick(self, names: Sequence[str]) -> Yardstick:
        return replace(self._limits, expected=self._values(names))

    def objection(self, plan: Plan, results: Values, is_widest: bool) -> Yardstick | None:
        """The yardstick that a plan's results miss, or None if rounding explains them."""
        outputs = self.yardstick(plan.graph.outputs)
        if outputs.distance(results) <= 1:
            return None
        graph = plan.graph
        ends = _before_choices(plan)
        is_small = (
            sum(graph.macs(step) for step in graph.steps if not step.is_quantized) < _SMALL_MACS
        )
        is_quantized = any(step.is_quantized for step in graph.steps)
        if ends is None or (is_small and not is_widest and not is_quantized):
            return outputs
        # A choice may tip over a near tie, so only the values that it is made from tell.
        (actual,) = deque(traced(plan, self._feeds, ends), maxlen=1)
        yardstick = self.yardstick(ends)
        return yardstick if yardstick.distance(actual) > 1 else None

    def check_card(self, card: "A2Device", plan: Plan, form: Form) -> None:
        """Raises if a plan that was wrong on a card is clearly right on the simulator.

        Widening would step around such a fault too, but at a far greater cost, and in each process.
        """
        try:
            with closing(simulator_of(card)) as sim:
                outputs = plan.graph.outputs
                twin = plan_model(self._model, self._feeds, outputs, sim, sim.options, form=form)
                with closing(twin):
                    is_right = self._is_clearly_right(twin)
        except Error:  # such as a plan that is too large to simulate
            return
        if is_right:
            raise CardFault("the card's answer is wrong, where the simulator's is right")

    def _is_clearly_right(self, plan: Plan) -> bool:
        results = plan.run(self._feeds)
        known = {**self._feeds, **results}
        if any(Range.of(known[name]).peak > limit for name, limit in plan.limits.items()):
            return False
        strict = copy(self)
        l2, peak = self._limits.l2_limit, self._limits.peak_limit
        strict._limits = replace(self._limits, l2_limit=l2 * _CLEARLY, peak_limit=peak * _CLEARLY)
        return strict.objection(plan, results, is_widest=False) is None

    def is_reliable(self, yardstick: Yardstick) -> bool:
        """Whether fp32 is enough for these tensors, so that any sound device must give the same."""
        exact = Reference(self._model).run(self._feeds, [*yardstick.expected], np.dtype(np.float64))
        return yardstick.distance(exact) < _WELL_CONDITIONED

    def _values(self, names: Sequence[str]) -> Values:
        if missing := [name for name in names if name not in self._known]:
            options = Options("cpu", "fp32", self._threads)
            device = open_device(options)
            assert device
            with closing(device):
                plan = plan_model(self._model, self._feeds, missing, device, options)
                with closing(plan):
                    self._known = {**self._known, **plan.run(self._feeds)}
        return {name: self._known[name] for name in names}


def _before_choices(plan: Plan) -> list[str] | None:
    """The values that the first choices are made from, and the outputs that follow no choice.

    None if the plan makes no choice.
    """
    graph, choosing = plan.graph, choosing_nodes(plan.graph)
    named = {name for node in plan.model.nodes for name in node.writes}
    ends, chosen = [], set[str]()
    for step in graph.steps:
        if not choosing.isdisjoint(step.nodes) or not chosen.isdisjoint(step.inputs):
            ends += [name for name in step.inputs if is_float(graph.tensors[name].dtype)]
            chosen.update(step.outputs)
    wanted = named.difference(chosen, graph.constants)
    return [n for n in dict.fromkeys((*ends, *graph.outputs)) if n in wanted] if chosen else None
