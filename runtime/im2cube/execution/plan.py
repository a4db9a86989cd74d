"""A graph cut into runs of device steps and runs of host steps."""

import math
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from im2cube.common.arena import last_uses
from im2cube.common.arrays import Array, Values
from im2cube.common.locks import NO_FORK, locked_stream
from im2cube.execution.device import Device, Executable, Observer, Profile, StepValues, unobserved
from im2cube.execution.fallback import kernels_for
from im2cube.execution.host import HostKernels, HostSteps
from im2cube.graph import Graph, Step
from im2cube.model import Model

_STEP_BYTES = 10_000  # of the Python objects that describe one step, roughly


class _PlanPart(NamedTuple):
    graph: Graph
    executable: Executable

    def select(self, values: Values) -> dict[str, Array]:
        return {name: values[name] for name in self.graph.inputs}


class Plan:
    """An `Executable` for any graph. With no device, every step runs on the host.

    It leaves out `Graph.rest`, which the session plans once this has run.
    """

    def __init__(
        self, model: Model, graph: Graph, device: Device | None, observer: Observer = unobserved
    ) -> None:
        model = model.with_branches(graph.branches)
        self._parts: list[_PlanPart] = []
        try:
            for runner, part in _cut(graph, device):
                executable: Executable
                if runner is None:
                    executable = HostSteps(part, model)
                elif runner is device:
                    observer("cut", part)
                    executable = runner.compile(part, observer)
                else:
                    executable = HostKernels(part, runner)
                self._parts.append(_PlanPart(part, executable))
        except BaseException:
            self.close()
            raise
        self._describe(model, graph)

    def followed_by(self, rest: "Plan", outputs: Sequence[str]) -> "Plan":
        """This plan and `rest` as one, for the feeds that `rest` was planned from.

        The joined plan owns no memory.
        """
        first, second, joined = self.graph, rest.graph, copy(self)
        # What is constant in `rest` alone depends on the feeds, so it is no constant of the whole.
        derived = {name for node in rest.model.nodes for name in node.writes} - {*outputs}
        derived.update(value.name for value in rest.model.inputs)
        constants = {name: value for name, value in second.constants.items() if name not in derived}
        graph = Graph(
            first.steps + second.steps,
            first.inputs,
            tuple(dict.fromkeys((*outputs, *second.outputs))),
            {**first.tensors, **second.tensors},
            {**first.constants, **constants},
            {**first.op_types, **second.op_types},
            {**first.decomposed, **second.decomposed},
            {**first.branches, **second.branches},
            registry=first.registry,
        )
        joined._parts = self._parts + rest._parts
        joined._describe(self.model.with_branches(second.branches), graph)
        return joined

    def _describe(self, model: Model, graph: Graph) -> None:
        self.model, self.graph = model, graph
        self.executables = [part.executable for part in self._parts]
        self.steps = [step for executable in self.executables for step in executable.steps]
        self.limits: dict[str, float] = {}
        for name, limit in (pair for each in self.executables for pair in each.limits.items()):
            self.limits[name] = min(limit, self.limits.get(name, math.inf))
        watched = (name for name in self.limits if name not in graph.inputs)
        self._returned = dict.fromkeys((*graph.outputs, *watched))
        self._last_reader = last_uses(part.graph.inputs for part in self._parts)
        self._is_one_part = len(self._parts) == 1 and {*graph.outputs} == {
            *self._parts[0].graph.outputs
        }

    @property
    def has_host_steps(self) -> bool:
        return any(isinstance(each, HostSteps | HostKernels) for each in self.executables)

    @property
    def memory(self) -> Mapping[str, int]:
        total = Counter({"weights": 0, "activations": 0})
        for part in self._parts:
            total.update(part.executable.memory)
        return dict(total)

    @property
    def holdings(self) -> Mapping[int, int]:
        """What its parts hold, with the graph's own weights and its Python objects."""
        weights = (each for step in self.graph.steps for each in step.op.rounded_constants())
        arrays = (*weights, *self.graph.constants.values())
        owners = (
            x.base if isinstance(x.base, np.ndarray) else x
            for x in arrays
            if isinstance(x, np.ndarray)
        )
        held = {id(self): len(self.steps) * _STEP_BYTES} | {id(x): x.nbytes for x in owners}
        for executable in self.executables:
            held |= executable.holdings
        return held

    def run(self, feeds: Values) -> dict[str, Array]:
        with NO_FORK:
            if self._is_one_part:
                return self._parts[0].executable.run(self._parts[0].select(feeds))
            live = self._start(feeds, self.graph.outputs)
            for part in self._parts:
                live |= part.executable.run(self._take_inputs(part, live))
            return self._outputs(live)

    def run_many(self, feeds: Iterable[Values]) -> Iterator[dict[str, Array]]:
        """The results of each feed, in order.

        Each part has a stream of its own, so a card runs the next feed during host steps.
        """
        return locked_stream(NO_FORK, self._run_many, feeds)

    def _run_many(self, feeds: Iterable[Values]) -> Iterator[dict[str, Array]]:
        if self._is_one_part:
            return self._parts[0].executable.run_many(map(self._parts[0].select, feeds))
        # By the time that a later part reads a feed, the caller may have refilled its array.
        kept = {*self.graph.outputs}.union(*(part.graph.inputs for part in self._parts[1:]))
        stream: Iterator[dict[str, Array]] = (self._start(each, kept) for each in feeds)
        for part in self._parts:
            stream = self._through(part, stream)
        return map(self._outputs, stream)

    def _through(
        self, part: _PlanPart, stream: Iterable[dict[str, Array]]
    ) -> Iterator[dict[str, Array]]:
        waiting: deque[dict[str, Array]] = deque()

        def inputs() -> Iterator[Values]:
            for live in stream:
                waiting.append(live)
                yield self._take_inputs(part, live)

        return (waiting.popleft() | results for results in part.executable.run_many(inputs()))

    @staticmethod
    def _start(feeds: Values, copied: Container[str]) -> dict[str, Array]:
        return {name: value.copy() if name in copied else value for name, value in feeds.items()}

    def _outputs(self, live: Values) -> dict[str, Array]:
        return {
            name: live[name] if name in live else self.graph.constants[name].copy()
            for name in self._returned
        }

    def trace(self, feeds: Values) -> Iterator[StepValues]:
        """What each step read and wrote, in ONNX's shapes: absorbed Transposes are undone."""
        return locked_stream(NO_FORK, lambda _: self._trace(feeds), ())

    def _trace(self, feeds: Values) -> Iterator[StepValues]:
        live = dict(feeds)
        for part in self._parts:
            awaited = {*part.graph.outputs}
            for step in part.executable.trace(self._take_inputs(part, live)):
                for name in awaited.intersection(step.outputs):
                    live[name] = self._in_model_type(part, name, step.outputs[name])
                    if live[name].dtype == step.outputs[name].dtype:
                        awaited.remove(name)  # any further version is rounded for a later step
                yield StepValues(
                    self._to_onnx(step.inputs), self._to_onnx(step.outputs), step.extras
                )

    def profile(self, feeds: Values, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        """The parts' profiles end to end, with the copies between them.

        Copies of the model's own inputs and outputs are not counted.
        """
        whole = Profile("measured", (0.0,), (), peaks=None)
        live = dict(feeds)
        copy_us = 0.0
        with NO_FORK:
            for part in self._parts:
                inputs = self._take_inputs(part, live)
                profile = part.executable.profile(
                    inputs, warmup=warmup, repeats=repeats, timeline=timeline
                )
                copies = profile.copies_us
                copy_us += sum(copies.get(name, 0) for name in inputs if name not in feeds)
                whole = _append(whole, profile, copy_us)
                read_later = (name for name in part.graph.outputs if name in self._last_reader)
                copy_us = sum(copies.get(name, 0) for name in read_later)
                if part is not self._parts[-1]:
                    live |= part.executable.run(inputs)
        return whole

    def close(self) -> None:
        for part in self._parts:
            part.executable.close()

    def _take_inputs(self, part: _PlanPart, live: dict[str, Array]) -> dict[str, Array]:
        inputs = part.select(live)
        for name in inputs:
            if self._parts[self._last_reader[name]] is part and name not in self._returned:
                del live[name]
        return inputs

    def _in_model_type(self, part: _PlanPart, name: str, value: Array) -> Array:
        if isinstance(part.executable, HostSteps):
            return value
        return value.astype(self.graph.tensors[name].dtype, order="C")

    def _to_onnx(self, values: Values) -> Values:
        """The values in ONNX's shapes. Those of tensors that a device added stay as they are."""
        tensors = self.graph.tensors
        return {n: tensors[n].to_onnx(each) if n in tensors else each for n, each in values.items()}


def _cut(graph: Graph, device: Device | None) -> Iterator[tuple[Device | None, Graph]]:
    """Each run of neighbouring steps, as a graph of its own, and its device. None is NumPy."""

    supported = {id(step) for step in graph.steps if device and device.supports(step, graph)}

    def on_device(step: Step) -> bool:
        return id(step) in supported

    def runner(step: Step) -> Device | None:
        return device if not device or on_device(step) else kernels_for(device, step, graph)

    ordered = _fewest_runs(graph.steps, on_device)
    runs = [(key, tuple(steps)) for key, steps in groupby(ordered, runner)]
    reads = [dict.fromkeys(name for step in run for name in step.inputs) for _, run in runs]
    last_read = last_uses([*reads, graph.outputs])
    for index, (key, steps) in enumerate(runs):
        written = dict.fromkeys(name for step in steps for name in step.outputs)
        read = reads[index]
        inputs = tuple(name for name in read if name not in written and name not in graph.constants)
        outputs = tuple(name for name in written if last_read.get(name, index) > index)
        yield key, replace(graph, steps=steps, inputs=inputs, outputs=outputs)


def _fewest_runs(steps: Sequence[Step], on_device: Callable[[Step], bool]) -> list[Step]:
    """The steps, reordered into as few runs on the device and on the host as can be.

    Each step joins the earliest run of its kind that comes after its inputs.
    """
    kinds = [on_device(step) for step in steps]
    if all(kinds):
        return list(steps)

    def numbered(first: bool) -> list[int]:
        written: dict[str, int] = {}
        numbers = []
        for step, kind in zip(steps, kinds, strict=True):
            run = max((written.get(name, 0) for name in step.inputs), default=0)
            numbers.append(run + (run + (kind != first)) % 2)
            written |= dict.fromkeys(step.outputs, numbers[-1])
        return numbers

    runs = min(numbered(True), numbered(False), key=lambda numbers: len({*numbers}))
    return [steps[index] for index in sorted(range(len(steps)), key=runs.__getitem__)]


def _append(first: Profile, second: Profile, copy_us: float) -> Profile:
    opening = [replace(step, copy_us=copy_us) for step in second.steps[:1]]
    return Profile(
        "modelled" if "modelled" in (first.timing, second.timing) else "measured",
        # One sample stands for every repeat.
        tuple((np.add(first.samples_us, second.samples_us) + copy_us).tolist()),
        (*first.steps, *opening, *second.steps[1:]),
        first.peaks or second.peaks,
        tuple(np.add(first.host_samples_us, second.host_samples_us).tolist()),
    )
