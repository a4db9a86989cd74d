"""A model on a device."""

import inspect
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import chain, groupby
from typing import Any

import numpy as np
import xxhash
from typing_extensions import Self

from im2cube.common.arrays import PRECISIONS, Array, Values
from im2cube.common.callers import warn_caller
from im2cube.common.options import Options
from im2cube.devices import open_device
from im2cube.errors import HostFallbackWarning, InputError, ModelError
from im2cube.execution.device import Observer, unobserved
from im2cube.execution.fallback import describe_host_means, describe_host_steps, host_steps
from im2cube.execution.pipeline import Form, plan_model
from im2cube.execution.plan import Plan
from im2cube.execution.plan_cache import PlanCache
from im2cube.extend import CustomOp
from im2cube.graph import Graph
from im2cube.graph.passes.assign_types import check_patterns
from im2cube.guard import Guard
from im2cube.inputs.photo_sizes import blame_image_size
from im2cube.model import Model, ValueInfo
from im2cube.model.feeds import check_feeds
from im2cube.opening import FolderPlanner, ModelSource, model_to_plan, resolve

_UNHASHED_BYTES = 4096
_OPTIONS = inspect.signature(Options)


class Session:
    """Runs one model, at any input shape, from any thread.

    The arguments after `model` are the fields of `Options`. Those that are left out take the values
    that a compiled folder has, or else their defaults. `operators` are the user's own.
    """

    def __init__(
        self, model: ModelSource, *ordered: Any, operators: Iterable[CustomOp] = (), **named: Any
    ) -> None:
        given = _OPTIONS.bind(*ordered, **named).arguments
        self.model, self.options = resolve(model, {**given, "operators": operators})
        check_patterns("keep_fp32", self.options.keep_fp32, self.model.op_types)
        self._planner = FolderPlanner(self.model, self.options)
        self._device = open_device(self.options, self._planner.kernel_library())
        self._planner.prepare(self._device)
        self._guard = Guard(self.options, self._device)
        self._guard.adopt(self._planner.form)
        self._plans: PlanCache[tuple[Form, Hashable]] = PlanCache()
        self._named_in_warning: set[str] = set()

    @property
    def device(self) -> str:
        return self.options.device

    @property
    def precision(self) -> str:
        if self._device:
            return self._device.precision
        types = [value.dtype for value in (*self.model.inputs, *self.model.outputs)]
        return next((name for name, dtype in PRECISIONS.items() if dtype in types), "fp32")

    @property
    def hardware(self) -> str:
        return self._device.description if self._device else "NumPy reference"

    def get_inputs(self) -> list[ValueInfo]:
        return list(self.model.inputs)

    def get_outputs(self) -> list[ValueInfo]:
        return list(self.model.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Array]:
        """The named tensors, which may be any in the graph; with None, the model's outputs."""
        names = self._output_names(output_names)
        feeds = check_feeds(self.model, input_feed)
        return self._run(feeds, names)

    def run_many(
        self, feeds: Iterable[Mapping[str, Any]], output_names: Sequence[str] | None = None
    ) -> Iterator[list[Array]]:
        """The results of `run` for each feed, lazily. On a card, copies overlap compute."""
        names = self._output_names(output_names)
        checked = (check_feeds(self.model, feed) for feed in feeds)
        yield from self._run_many(checked, names)

    def plan(self, feeds: Values, output_names: Sequence[str] | None = None) -> Plan:
        """The plan for checked feeds, as it stands. For im2cube's tools: not a public interface.

        If part of the model is planned from the results of another, that other is run here.
        """
        names = self._output_names(output_names)
        whole = plan = self._plan(self.model, feeds, names, self._guard.form)
        while rest := plan.graph.rest:
            feeds, outputs = _rest_of(rest, plan.run(feeds))
            plan = self._plan(rest, feeds, outputs, self._guard.form)
            whole = whole.followed_by(plan, names)
        return whole

    def settle(self, feeds: Values) -> Plan:
        """The plan that `run` answers these checked feeds with. Not a public interface."""
        if not self._guard.is_on:
            return self.plan(feeds)
        names = self._output_names(None)
        plans = [plan for plan, _ in self._parts(*self._guarded(self.model, feeds, names))]
        return reduce(lambda whole, rest: whole.followed_by(rest, names), plans)

    @property
    def widened(self) -> Mapping[str, str]:
        """The nodes that the guard has moved to fp32 so far, each with the reason."""
        return dict(self._guard.form.widened)

    @property
    def form(self) -> Form:
        """What the guard has settled on so far. Not a public interface."""
        return self._guard.form

    def adopt(self, form: Form) -> None:
        """Starts from another session's `form`. Not a public interface."""
        self._guard.adopt(form)

    def first_plan(self, feeds: Values) -> Plan:
        """The plan without any part that waits for results. Not a public interface."""
        return self._plan(self.model, feeds, self._output_names(None), self._guard.form)

    def observe_planning(self, feeds: Values, observer: Observer) -> None:
        """Makes `first_plan` afresh, for an observer of its passes. Not a public interface."""
        names, form = self._output_names(None), self._guard.form
        self._plans.make_aside(partial(self._make_plan, self.model, feeds, names, form, observer))

    def has_plan(self, feeds: Values) -> bool:
        """Whether `first_plan` is made already. Not a public interface."""
        return (
            _cache_key(self.model, feeds, self._output_names(None), self._guard.form) in self._plans
        )

    def padded(self, feeds: dict[str, Array]) -> dict[str, Array]:
        """Checked feeds as a compiled folder's plan takes them. Not a public interface."""
        pieces = self._planner.pieces(feeds)
        return next(pieces.cut([feeds])) if pieces and len(pieces.sizes) == 1 else feeds

    def _run(self, feeds: Values, names: Sequence[str]) -> list[Array]:
        if pieces := self._planner.pieces(feeds, names):
            cut = pieces.cut([feeds])
            if len(pieces.sizes) == 1:  # with no copies to overlap, a plain run costs least
                return next(pieces.join([self._run(next(cut), names)]))
            return next(pieces.join(list(self._run_many(cut, names))))
        outputs = self._planner.outputs_to_plan(names)
        return self._finish(*self._guarded(self.model, feeds, outputs), names)

    def _run_many(self, checked: Iterable[Values], names: Sequence[str]) -> Iterator[list[Array]]:
        for _, alike in groupby(checked, partial(_plan_key, self.model)):
            first = next(alike)
            group = chain([first], alike)  # noqa: B031
            if pieces := self._planner.pieces(first, names):
                yield from pieces.join(self._run_many(pieces.cut(group), names))
                continue
            outputs = self._planner.outputs_to_plan(names)
            # The caller may refill an array that holds a weight, and so must not change the plan.
            held = {n: v.copy() if n in self.model.static_inputs else v for n, v in first.items()}
            planner = partial(self._plan, self.model, held, outputs)
            for plan, results in self._guard.run_many(planner, group):
                self._plans.check_open()
                yield self._finish(plan, results, names)

    def _guarded(self, model: Model, feeds: Values, outputs: Sequence[str]) -> tuple[Plan, Values]:
        return self._guard.run(partial(self._plan, model, feeds, outputs), feeds)

    def _parts(self, plan: Plan, results: Values) -> Iterator[tuple[Plan, Values]]:
        """A plan with its results, and then each part that could be planned only from those."""
        yield plan, results
        if rest := plan.graph.rest:
            yield from self._parts(*self._guarded(rest, *_rest_of(rest, results)))

    def _finish(self, plan: Plan, results: Values, names: Sequence[str]) -> list[Array]:
        known = {n: value for _, part in self._parts(plan, results) for n, value in part.items()}
        return [known[name] for name in names]

    def _plan(self, model: Model, feeds: Values, outputs: Sequence[str], form: Form) -> Plan:
        names = tuple(dict.fromkeys(outputs))

        def make() -> Plan:
            with self._planner.planning(model, feeds, names):
                return self._make_plan(model, feeds, names, form)

        # The plans in any form that the guard has tried or left are of no more use.
        key = _cache_key(model, feeds, names, form)
        return self._plans.get(key, make, lambda other: other[0] in self._guard.forms)

    def close(self) -> None:
        """Release the device and its memory now."""
        try:
            self._plans.close()
        finally:
            if self._device:
                self._device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _output_names(self, names: Sequence[str] | None) -> Sequence[str]:
        if isinstance(names, str):
            raise InputError(f"output names must be a list or None; got the string {names!r}")
        return names or [output.name for output in self.model.outputs]

    def _make_plan(
        self,
        model: Model,
        feeds: Values,
        outputs: Sequence[str],
        form: Form,
        observer: Observer = unobserved,
    ) -> Plan:
        model = model_to_plan(model, feeds)
        try:
            plan = plan_model(model, feeds, outputs, self._device, self.options, observer, form)
        except ModelError as error:
            blame_image_size(model, feeds, error)
            raise
        if plan.has_host_steps:
            self._announce_host_steps(plan.graph)
        return plan

    def _announce_host_steps(self, graph: Graph) -> None:
        if self._device is None:
            return
        kinds = host_steps(graph, self._device)
        nodes = [node for names in kinds.values() for node in names]
        if self._named_in_warning.issuperset(nodes):
            return
        lack = f"{self.device} cannot run {describe_host_steps(kinds)}"
        self._named_in_warning.update(nodes)
        means = describe_host_means(graph, self._device)
        warn_caller(f"{lack}: running on the host, {means}", HostFallbackWarning)


def _spelled_out(signature: inspect.Signature) -> inspect.Signature:
    """A signature with the options in place of its `*` and `**` parameters."""
    own = signature.parameters.values()
    named = [each for each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    listed = sorted([*named, *_OPTIONS.parameters.values()], key=lambda each: each.kind)
    return signature.replace(parameters=listed)


# `help(Session)` and `inspect.signature` show each option with its default.
Session.__init__.__signature__ = _spelled_out(  # type: ignore[attr-defined]
    inspect.signature(Session.__init__)
)


def _rest_of(rest: Model, results: Values) -> tuple[Values, list[str]]:
    """The feeds and the outputs of the part of a model that waits for these results."""
    feeds = {value.name: results[value.name] for value in rest.inputs}
    return feeds, [value.name for value in rest.outputs]


def _fingerprint(value: Array) -> bytes:
    """The bytes of a setting, or a hash of all of a large weight, which may change in place.

    It is taken on every run, so the hash is one that keeps up with memory.
    """
    if value.nbytes <= _UNHASHED_BYTES or value.dtype.hasobject:
        return value.tobytes()
    return xxhash.xxh3_128_digest(value.ravel().view(np.uint8).data)


def _cache_key(
    model: Model, feeds: Values, outputs: Sequence[str], form: Form
) -> tuple[Form, Hashable]:
    return form, (model, _plan_key(model, feeds), tuple(dict.fromkeys(outputs)))


def _plan_key(model: Model, feeds: Values) -> Hashable:
    """What sets a plan apart: the feeds' shapes and types, and the values of the static ones."""
    static = model.static_inputs
    return frozenset(
        (
            name,
            value.shape,
            value.dtype,
            name in static and _fingerprint(value),
        )
        for name, value in feeds.items()
        if isinstance(value, np.ndarray)  # the rest of a model may be given a sequence
    )
