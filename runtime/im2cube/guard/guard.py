"""The guard of one session: it watches every inference, checks some, and widens the plan."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np

from im2cube.common.arrays import FLOAT16, PRECISIONS, Array, Values, all_finite
from im2cube.common.features import Feature
from im2cube.common.locks import NO_FORK
from im2cube.common.options import Options
from im2cube.common.wording import abridge
from im2cube.errors import DeviceError, DisagreementError, ModelError, WidenedWarning
from im2cube.execution.device import PEAK, Device
from im2cube.execution.pipeline import Form
from im2cube.execution.plan import Plan
from im2cube.graph.ops.user import UserOperator
from im2cube.graph.ranges import Range
from im2cube.graph.rounding import Format, peak
from im2cube.guard.blame import drifting_nodes, nodes_around, reference_floats
from im2cube.guard.coverage import Coverage, ranges_of
from im2cube.guard.ladder import FAILURES, CardFacts, Ladder
from im2cube.guard.witness import Witness
from im2cube.guard.yardstick import Yardstick
from im2cube.model import with_nested

if TYPE_CHECKING:
    from im2cube.a2.device import A2Device

# Gives the plan, in any form, for one model, its outputs and the shapes of its feeds.
Planner: TypeAlias = Callable[[Form], Plan]
Results: TypeAlias = dict[str, Array]

_ROUNDS = 4  # mending one trouble may uncover another. After so many, every step is widened.
_TARGET = 0.25  # the share of the allowed error that widening aims to leave
_HEADROOM = 1.02  # the device's values may be so much larger than the reference's


@dataclass
class _Record:
    """What is known of one plan."""

    coverage: Coverage | None  # None if the plan has nothing to check against `cpu`
    # The model itself has made an Inf or a NaN of finite inputs, which no widening would stop.
    makes_infinities: bool = False


@dataclass
class _Source:
    """The feeds of a stream, with those that were taken from it and still await their results."""

    feeds: Iterator[Values]
    unanswered: deque[Values] = field(default_factory=deque)
    has_ended: bool = False
    error: Exception | None = None  # the caller's, which is raised after the results before it

    def pull(self) -> Values | None:
        try:
            feeds = next(self.feeds, None)
        except Exception as error:
            feeds, self.error = None, error
        self.has_ended = feeds is None
        return feeds


class Guard:
    """Answers with the session's narrowest plan that is right. Any thread may call."""

    def __init__(self, options: Options, device: Device | None) -> None:
        is_exact = device is None or (device.name, device.precision) == ("cpu", "fp32")
        self.is_on = options.guard and not is_exact
        self._precision = device.precision if device else "fp32"
        self._options = options
        self.form = Form(is_watched=self.is_on)
        self._confining = Form(confines_nan=True)  # for the inferences that are not finite
        self._records: WeakKeyDictionary[Plan, _Record] = WeakKeyDictionary()
        self._settling = threading.RLock()
        self._has_confined = False
        self._card = cast("A2Device", device) if device and device.name == "npu" else None
        self._ladder = self._card and Ladder(options, cast(CardFacts, self._card.driver))
        if self._ladder:
            self._avoid(self._ladder.first_rung())

    @property
    def forms(self) -> tuple[Form, ...]:
        """The forms of the plans that it still answers with."""
        return self.form, self._confining

    def adopt(self, settled: Form) -> None:
        """Starts from the form that another session of the model has settled on."""
        if self.is_on:
            self.form = replace(settled, is_watched=True, avoids=self.form.avoids)

    def run(self, planner: Planner, feeds: Values) -> tuple[Plan, Results]:
        """An inference's results, and the plan that gave them."""
        avoids = self.form.avoids
        try:
            return self._run(planner, feeds)
        except FAILURES as failure:
            if not (self._ladder and self.is_on):
                raise
            with NO_FORK, self._settling:
                if avoids != self.form.avoids:  # another thread has stepped down meanwhile
                    return self.run(planner, feeds)
                return self._step_down(self._ladder, failure, planner, feeds)

    def _step_down(
        self, ladder: Ladder, failure: DeviceError, planner: Planner, feeds: Values
    ) -> tuple[Plan, Results]:
        def plan_without(avoids: Feature) -> Plan:
            self._avoid(avoids)
            return planner(self.form)

        start = self.form.avoids
        is_finite = all(each.is_finite for each in ranges_of(feeds).values())
        try:
            answer = partial(self._run, planner, feeds)
            return ladder.descend(start, failure, plan_without, answer, is_finite)
        except BaseException:
            self._avoid(start)
            raise

    def _avoid(self, avoids: Feature) -> None:
        if avoids != self.form.avoids:
            self.form = replace(self.form, avoids=avoids)
            self._confining = replace(self._confining, avoids=avoids)

    def _run(self, planner: Planner, feeds: Values) -> tuple[Plan, Results]:
        plan = planner(self.form)
        if not self.is_on:
            return plan, plan.run(feeds)
        ranges = ranges_of(feeds)
        if self._is_routine(plan, ranges):
            results, alarms = _attempt(plan, feeds, ranges)
            if not alarms:
                return plan, results
        return self._settle(planner, feeds, ranges)

    def run_many(self, planner: Planner, feeds: Iterable[Values]) -> Iterator[tuple[Plan, Results]]:
        """The same as `run` for each feed. Routine ones stream, so that a card's copies overlap."""
        if not self.is_on:
            plan = planner(self.form)
            yield from ((plan, results) for results in plan.run_many(feeds))
            return
        source = _Source(iter(feeds))
        while not source.has_ended:
            for plan, results in self._stream(planner, source):
                again = source.unanswered.popleft()
                yield self.run(planner, again) if _alarms(plan, results) else (plan, results)
            while source.unanswered:
                yield self.run(planner, source.unanswered.popleft())
        if source.error:
            raise source.error

    def _stream(self, planner: Planner, source: _Source) -> Iterator[tuple[Plan, Results]]:
        """The results of the next routine feeds. It leaves any that fails for `run` to judge."""
        form = self.form
        try:
            plan = planner(form)
            stream = plan.run_many(self._routine(source, plan, form))
            yield from ((plan, results) for results in _until_refused(stream))
        except FAILURES:
            if not self._ladder:
                raise
            if not source.unanswered and (feeds := source.pull()) is not None:
                source.unanswered.append(feeds)

    def _routine(self, source: _Source, plan: Plan, form: Form) -> Iterator[Values]:
        """The next feeds, up to the first that is not routine for this plan."""
        may_repeat = len(plan.executables) > 1 or not plan.limits.keys() <= {*plan.graph.inputs}
        may_repeat |= self._card is not None
        while (feeds := source.pull()) is not None:
            is_routine = self.form is form and self._is_routine(plan, ranges_of(feeds))
            # A device reads ahead, so the caller may refill its arrays before they must run again.
            source.unanswered.append(feeds if is_routine and not may_repeat else _copied(feeds))
            if not is_routine:
                return
            yield feeds

    def _is_routine(self, plan: Plan, ranges: Mapping[str, Range]) -> bool:
        coverage = self._record(plan).coverage
        is_finite = all(each.is_finite for each in ranges.values())
        is_covered = coverage is None or not is_finite or coverage.holds(ranges)
        return is_covered and not _past_limits(plan, ranges)

    def _record(self, plan: Plan) -> _Record:
        if (record := self._records.get(plan)) is None:
            new = _Record(Coverage() if _needs_witness(plan, self._card is not None) else None)
            record = self._records.setdefault(plan, new)
        return record

    def _settle(
        self, planner: Planner, feeds: Values, ranges: Mapping[str, Range]
    ) -> tuple[Plan, Results]:
        """Runs an inference that is not routine, and keeps the form that it needs."""
        if all(each.is_finite for each in ranges.values()):
            with NO_FORK, self._settling, np.errstate(all="ignore"):
                if found := self._search(planner, feeds, ranges):
                    return found
        plan = planner(self._confining)
        if not self._has_confined:
            self._has_confined = True
            _warn(f"an inference that holds an Inf or a NaN runs in fp32 on {self._options.device}")
        return plan, plan.run(feeds)

    def _search(
        self, planner: Planner, feeds: Values, ranges: Mapping[str, Range]
    ) -> tuple[Plan, Results] | None:
        """Widens until the plan is right. None if the model itself makes an Inf or a NaN."""
        form = self.form
        first = plan = planner(form)
        witness = Witness(first, feeds, self._precision, self._options.threads)
        for attempt in count():
            nodes = {node for step in plan.graph.steps for node in step.nodes}
            is_widest = nodes <= form.widened.keys()
            results, alarms = _attempt(plan, feeds, ranges)
            if (reach := _reach(plan, ranges, results)) > form.reach:
                # The plan was proved safe only for smaller inputs, so it needs more watches.
                plan = planner(form := replace(form, reach=reach))
                continue
            blamed, reason = set[str](), f"values overflow {self._precision}"
            if alarms:
                is_own = is_widest or self._record(first).makes_infinities
                if is_widest and self._card and self._overflowing(plan, feeds) is not None:
                    witness.check_card(self._card, plan, form)
                if is_own or (large := self._overflowing(plan, feeds)) is None:
                    self._record(first).makes_infinities = True
                    return None
                blamed = large - form.widened.keys()
            elif plan is first and self._is_routine(plan, ranges):
                break  # another thread has settled it meanwhile
            if not blamed:
                missed = (
                    witness.yardstick(_alarmed_tensors(plan, alarms))
                    if alarms
                    else witness.objection(plan, results, is_widest)
                )
                if missed and self._card:
                    witness.check_card(self._card, plan, form)
                if missed and is_widest:
                    self._unmended(plan, witness, missed)
                if not missed or is_widest:
                    break
                reason = f"{self._precision} loses too many digits"
                with suppress(ModelError):  # a host step refuses what rounding has left
                    blamed = drifting_nodes(plan, feeds, missed, _TARGET) - form.widened.keys()
            blamed = blamed if blamed and attempt < _ROUNDS else nodes
            added = (n for n in plan.graph.op_types if n in blamed and n not in form.widened)
            form = replace(form, widened={**form.widened, **dict.fromkeys(added, reason)})
            plan = planner(form)
        if coverage := self._record(plan).coverage:
            coverage.add(ranges)
        self._keep(form)
        return plan, results

    def _overflowing(self, plan: Plan, feeds: Values) -> set[str] | None:
        """The nodes around each tensor that is too large, or None if one is rightly not finite."""
        largest, large = Format.of(PRECISIONS[self._precision]).largest, []
        for name, value in reference_floats(plan, feeds):
            if not all_finite(value):
                return None
            if peak(value) * _HEADROOM > largest:
                large.append(name)
        return nodes_around(plan, large)

    def _unmended(self, plan: Plan, witness: Witness, missed: Yardstick) -> None:
        """Called when the answer disagrees with `cpu`'s even with every step in fp32.

        That is the device's fault, unless the model amplifies even fp32's rounding.
        """
        if witness.is_reliable(missed):
            own = [s.nodes[0] for s in plan.graph.steps if isinstance(s.op, UserOperator)]
            raise DisagreementError(
                f"{self._options.device} and cpu disagree on {abridge(list(missed.expected), 3)},"
                " even in fp32; `im2cube validate` with the same model and input names the step"
                + f". Suspect your own kernel first, in {abridge(own, 3)}"
                * bool(own)
            )

    def _keep(self, form: Form) -> None:
        by_reason: dict[str, list[str]] = {}
        for node, reason in form.widened.items():
            if node not in self.form.widened:
                by_reason.setdefault(reason, []).append(node)
        self.form = form
        for reason, nodes in by_reason.items():
            _warn(f"{reason}: widened {abridge(nodes, 6)} to fp32")


def _needs_witness(plan: Plan, is_on_card: bool) -> bool:
    """Whether a plan may differ from `cpu`, and gives the same on each run.

    It may if it rounds to 16 bits, or trusts a card or a user's kernel.
    """
    steps = (step for step in plan.steps if step.unit != "host")
    may_differ = any(is_on_card or step.precision in ("fp16", "bf16") for step in steps)
    may_differ |= any(isinstance(step.op, UserOperator) for step in plan.graph.steps)
    return may_differ and not any(node.is_random for node in with_nested(plan.model.nodes))


def _past_limits(plan: Plan, ranges: Mapping[str, Range]) -> list[str]:
    return [n for n, limit in plan.limits.items() if n in ranges and ranges[n].peak > limit]


def _alarms(plan: Plan, results: Values) -> list[str]:
    """The results that are past the plan's limits for them."""
    return _past_limits(plan, {n: Range.of(results[n]) for n in plan.limits if n in results})


def _reach(plan: Plan, ranges: Mapping[str, Range], results: Values) -> float:
    """The largest input of the device that fits fp16, and yet is past the plan's limit for it."""
    known = {**ranges, **{n: Range.of(results[n]) for n in plan.limits if n in results}}
    peaks = (known[name].peak for name in _past_limits(plan, known))
    return max((each for each in peaks if each < Format.of(FLOAT16).largest), default=0.0)


def _attempt(plan: Plan, feeds: Values, ranges: Mapping[str, Range]) -> tuple[Results, list[str]]:
    """A plan's results, and the tensors which show that they cannot be trusted."""
    if alarms := _past_limits(plan, ranges):
        return {}, alarms
    try:
        results = plan.run(feeds)
    except ModelError:
        # A host step may refuse an index that an overflow has spoilt. If the fault is the input's,
        # the reference raises the same.
        deque(reference_floats(plan, feeds), maxlen=0)
        return {}, list(plan.graph.outputs)
    return results, _alarms(plan, results)


def _until_refused(stream: Iterator[Results]) -> Iterator[Results]:
    """A stream's results, up to one that a host step refuses: that is for `_attempt` to judge."""
    with suppress(ModelError):
        yield from stream


def _alarmed_tensors(plan: Plan, alarms: Iterable[str]) -> list[str]:
    """The model's tensors that the alarms are about, and its outputs."""
    named = {name for node in plan.model.nodes for name in node.writes}
    tensors = (name.removesuffix(PEAK) for name in alarms)
    return list(dict.fromkeys((*filter(named.__contains__, tensors), *plan.graph.outputs)))


def _copied(feeds: Values) -> Values:
    return {name: value.copy() for name, value in feeds.items()}


def _warn(message: str) -> None:
    warnings.warn(message, WidenedWarning, stacklevel=2)
