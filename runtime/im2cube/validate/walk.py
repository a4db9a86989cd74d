"""Run a plan step by step beside the reference, holding only the tensors that are still needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arena import last_uses
from im2cube.common.arrays import Array, Values, all_finite, has_nan, is_numeric
from im2cube.execution.device import PlanStep, StepValues
from im2cube.execution.plan import Plan
from im2cube.validate.drift import choices, with_drift
from im2cube.validate.judge import Tolerance, census, judge
from im2cube.validate.oracle import Oracle, Subgraph
from im2cube.validate.quantized import real
from im2cube.validate.result import Reason, StepCheck
from im2cube.validate.ties import widest_gap


@dataclass(frozen=True)
class PausedStep:
    """What can be seen of a run that is paused after one step."""

    index: int
    step: PlanStep
    subgraph: Subgraph
    values: StepValues
    known: Values  # the device's value of each of the subgraph's inputs
    live: Values  # the device's latest value of each tensor that is still needed
    overwritten: bool  # an input is not what any earlier step wrote


@dataclass(frozen=True)
class Checker:
    """A plan and its feeds, with the reference and the tolerance that it is held to."""

    plan: Plan
    feeds: Values
    oracle: Oracle
    tolerance: Tolerance
    golden: bool  # the reference has a model of its own, so host steps can be checked too
    is_seeded: bool = False  # the feeds are noise, not the user's

    def paused_steps(self, watched: Sequence[str] = ()) -> Iterator[PausedStep]:
        """Runs the plan, pausing after each step.

        The outputs and `watched` stay live to the end.
        """
        steps = self.plan.steps
        subgraphs = self.oracle.subgraphs(steps, self.feeds)
        reads = (step.inputs + each.inputs for step, each in zip(steps, subgraphs, strict=True))
        last_use = last_uses([*reads, (*self.plan.graph.outputs, *watched)])
        # A tensor has a version for each layout and type that it has been changed to.
        versions = {name: [value] for name, value in self.feeds.items()}
        # The versions that were read by steps whose check is left to a later one.
        bridged: dict[str, Array] = {}
        traced = zip(steps, subgraphs, self.plan.trace(self.feeds), strict=True)
        for index, (step, subgraph, values) in enumerate(traced):
            read = {n: bridged.pop(n) for n in subgraph.inputs if n in bridged} | {**values.inputs}
            known = {name: read.get(name, versions[name][-1]) for name in subgraph.inputs}
            if not subgraph.outputs:
                bridged |= values.inputs
            overwritten = not all(
                any(same_values(value, written) for written in versions[name])
                for name, value in values.inputs.items()
                if name in versions and is_numeric(value)
            )
            for name, value in values.outputs.items():
                versions.setdefault(name, []).append(value)
            versions = {n: each for n, each in versions.items() if last_use.get(n, 0) > index}
            bridged = {name: each for name, each in bridged.items() if name in versions}
            live = {name: each[-1] for name, each in versions.items()}
            yield PausedStep(index, step, subgraph, values, known, live, overwritten)

    def checks(self) -> Iterator[tuple[PausedStep, StepCheck]]:
        """Each step's verdict, with its drift from a run of the reference alone."""
        alone: dict[str, Array] = dict(self.feeds)
        has_failed = False
        for paused in self.paused_steps():
            nodes, inputs = paused.subgraph.nodes, paused.subgraph.inputs
            outputs = {name: paused.values.outputs[name] for name in paused.subgraph.outputs}
            alone |= self.oracle.values(nodes, {name: alone[name] for name in inputs})
            check = self.check(paused, has_failed)
            if _is_undefined_by_rounding(check, paused, alone):
                check = replace(
                    _with_lost_input(check, paused, alone), bad_node=self.blame(paused.index)
                )
            outputs = real(outputs, self.plan.graph)
            expected = real({name: alone[name] for name in outputs}, self.plan.graph)
            gap = widest_gap(nodes, choices(outputs, expected), alone, self.plan.graph.tensors)
            yield paused, replace(with_drift(check, outputs, expected), gap=gap)
            has_failed |= check.status == "fail"
            alone |= choices(outputs, expected)
            alone = {name: alone[name] for name in paused.live if name in alone}

    def check(self, paused: PausedStep, has_failed: bool = True) -> StepCheck:
        """One step's verdict. Until a step `has_failed`, an infinite input is checked like any."""
        step, outputs = paused.step, paused.values.outputs
        if reason := self._why_unchecked(paused, has_failed):
            return replace(census(step, outputs[step.outputs[0]]), reason=reason)
        check = judge(step, paused.subgraph, paused.known, outputs, self.oracle, self.tolerance)
        if paused.overwritten:
            check = replace(check, status="fail", reason="overwritten")
        if check.status == "fail" and check.bad_node is None:
            return replace(check, bad_node=self.blame(paused.index))
        return check

    def blame(self, index: int) -> str:
        """A step's first node. A change of layout or type has none, and takes its neighbour's."""
        steps = self.plan.steps
        tensor = steps[index].outputs[0]
        readers = (step.nodes[0] for step in steps[index:] if step.nodes and tensor in step.inputs)
        writers = (step.nodes[-1] for step in steps if step.nodes and tensor in step.outputs)
        return next(iter(steps[index].nodes), None) or next(readers, None) or next(writers, tensor)

    def failures_among(self, nodes: set[str]) -> Iterator[StepCheck]:
        """Check only the steps of these nodes, and stop after the last."""
        wanted = {at for at, step in enumerate(self.plan.steps) if not nodes.isdisjoint(step.nodes)}
        for _, paused in zip(range(max(wanted, default=-1) + 1), self.paused_steps(), strict=False):
            if paused.index in wanted and (check := self.check(paused)).status == "fail":
                yield check

    def _why_unchecked(self, paused: PausedStep, has_failed: bool) -> Reason:
        if not paused.subgraph.outputs:
            return "not in reference"
        tensors = (*paused.known.values(), *paused.values.outputs.values())
        if paused.step.by_reference and not (self.golden and all(map(is_numeric, tensors))):
            return "host"
        unfit = [value for value in paused.known.values() if not all_finite(value)]
        # What becomes of a NaN that was fed is checked. Any other has had its verdict.
        is_stray = any(map(has_nan, unfit)) and not any(map(has_nan, self.feeds.values()))
        if unfit and not paused.overwritten and (has_failed or is_stray):
            return "input not finite"
        return ""


def _is_undefined_by_rounding(check: StepCheck, paused: PausedStep, alone: Values) -> bool:
    """Whether a step rightly gives NaN or Inf from its inputs, but the reference alone has none."""
    is_right = check.reason == "nan" or (check.status == "pass" and check.inf > 0)
    finite = [*paused.known.values(), *(alone[name] for name in paused.subgraph.outputs)]
    return is_right and all(map(all_finite, finite))


def _with_lost_input(check: StepCheck, paused: PausedStep, alone: Values) -> StepCheck:
    cause = f"it gives {'NaN' if check.nan else 'Inf'}, and the reference does not:"
    for name, value in paused.known.items():
        if np.any((value == 0) & (alone[name] != 0)):
            cause += f" some of its input {name} has been rounded to 0"
            return replace(check, status="fail", reason="underflow", cause=cause)
    cause += " earlier steps have rounded its inputs"
    return replace(check, status="fail", reason="rounding", cause=cause)


def same_values(read: Array, written: Array) -> bool:
    """Whether what was read equals what was written, once converted to the reader's type."""
    if read.dtype == written.dtype and read.tobytes() == written.tobytes():
        return True
    converted = written.astype(read.dtype)
    return bool(np.all((read == converted) | ((read != read) & (converted != converted))))
