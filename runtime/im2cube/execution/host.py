"""Steps on the host: all of them on `numpy`, and any that a device lacks."""

import time
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from im2cube.common.arena import last_uses
from im2cube.common.arrays import PRECISION_NAMES, Array, Values
from im2cube.execution.device import Device, PlanStep, Profile, StepTime, StepValues
from im2cube.graph import Graph, Step
from im2cube.graph.passes.assign_types import TypeRules, assign_types
from im2cube.lowering import Lowered
from im2cube.model import Model
from im2cube.reference import Reference


class HostSteps:
    """An `Executable` over the original ONNX nodes, in the model's own types."""

    def __init__(self, graph: Graph, model: Model) -> None:
        self._graph = graph
        # A device may have taken only some of a decomposed node's steps.
        nodes = (each for node in model.nodes for each in graph.decomposed.get(node.name, (node,)))
        self._reference = Reference(replace(model, nodes=tuple(nodes)))
        self.holdings: Mapping[int, int] = {}
        self.steps = [replace(self._summary(step), by_reference=True) for step in graph.steps]
        self.memory: Mapping[str, int] = {"weights": 0, "activations": 0}
        self.limits: Mapping[str, float] = {}

    def run(self, feeds: Values) -> dict[str, Array]:
        return self._compute(feeds, self._graph.outputs)

    def run_many(self, feeds: Iterable[Values]) -> Iterator[dict[str, Array]]:
        return map(self.run, feeds)

    def trace(self, feeds: Values) -> Iterator[StepValues]:
        last_reader = last_uses(step.inputs for step in self.steps)
        live = dict(feeds)
        for index, step in enumerate(self.steps):
            inputs = {name: live[name] for name in step.inputs}
            outputs = self._compute(inputs, step.outputs)
            live |= {name: value for name, value in outputs.items() if name in last_reader}
            for name in inputs:
                if last_reader[name] == index:
                    del live[name]
            yield StepValues(inputs, outputs)

    def profile(self, feeds: Values, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        runs = [self._time_steps(feeds) for _ in range(warmup + repeats)][warmup:]
        steps = tuple(StepTime(samples) for samples in zip(*runs, strict=True))
        return Profile("measured", (0.0,), steps, None, host_samples_us=tuple(map(sum, runs)))

    def close(self) -> None:
        """Does nothing, since host steps hold no resources."""

    def _compute(self, inputs: Values, outputs: tuple[str, ...]) -> dict[str, Array]:
        tensors = self._graph.tensors
        known = ChainMap(
            {name: tensors[name].to_onnx(value) for name, value in inputs.items()},
            cast(dict[str, Array], self._graph.constants),
        )
        results = self._reference.run(known, outputs)
        return {name: _fresh(tensors[name].from_onnx(results[name])) for name in outputs}

    def _time_steps(self, feeds: Values) -> list[float]:
        times = []
        start = time.perf_counter()
        for _ in self.trace(feeds):
            end = time.perf_counter()
            times.append((end - start) * 1e6)
            start = end
        return times

    def _summary(self, step: Step) -> PlanStep:
        graph = self._graph
        tensors = [graph.tensors[name] for name in (*step.inputs, *step.outputs)]
        return PlanStep.of(
            step,
            graph,
            Lowered("+".join(graph.op_types[node] for node in step.nodes)),
            "host",
            inputs=(name for name in step.inputs if name not in graph.constants),
            outputs=step.outputs,
            precision=PRECISION_NAMES.get(tensors[-1].dtype, "exact"),
            moved_bytes=sum(tensor.size * tensor.dtype.itemsize for tensor in tensors),
        )


class HostKernels:
    """An `Executable` of the host's own device. Its steps and times count as the host's."""

    def __init__(self, graph: Graph, host: Device) -> None:
        typed = assign_types(graph, TypeRules(graph, host.precision, policy=host.types))
        self._own = own = host.compile(replace(typed, is_watched=False))
        self.steps = [replace(row, unit="host", tiling=f"{host.name} kernels") for row in own.steps]
        self.memory, self.holdings, self.limits = own.memory, own.holdings, own.limits
        self.run, self.run_many, self.trace, self.close = (
            own.run,
            own.run_many,
            own.trace,
            own.close,
        )

    def profile(self, feeds: Values, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        own = self._own.profile(feeds, warmup=warmup, repeats=repeats, timeline=False)
        return Profile("measured", (0.0,), own.steps, None, host_samples_us=own.samples_us)


def _fresh(value: Array) -> Array:
    """A result as an array of its own.

    The reference may return a view of a feed or a weight, a NumPy scalar, or a sequence.
    """
    return np.array(value, order="C") if isinstance(value, np.ndarray | np.generic) else value
