"""The A2 as a `Device`: Programs run through a Driver, on a card or on the simulator."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from im2cube.a2.builder import Builder, PendingStep, plane_channels
from im2cube.a2.offers import A2Lowering, Assignment, OfferContext
from im2cube.a2.ops.absorb_moves import absorb_moves
from im2cube.a2.passes.arenas import Arenas
from im2cube.a2.passes.batches import SlicedBatch, best_slice
from im2cube.a2.passes.groups import separate_groups
from im2cube.a2.passes.link import link
from im2cube.a2.passes.order import order_steps
from im2cube.a2.passes.schedule import schedule
from im2cube.a2.passes.watch import Watches, find_watches, lower_watch, with_peaks
from im2cube.a2.program import Driver, Placed, Program, Turns
from im2cube.a2.target.layouts import shifted
from im2cube.common.arena import last_uses
from im2cube.common.arrays import Array, DType, Values
from im2cube.common.discovery import collect
from im2cube.common.features import Feature
from im2cube.common.locks import locked_stream
from im2cube.common.options import Options
from im2cube.errors import InputError
from im2cube.execution.device import (
    PEAK,
    Device,
    Executable,
    Observer,
    Profile,
    StepValues,
    unobserved,
)
from im2cube.graph import Graph, Operator, Step
from im2cube.lowering import Lowerings, Refusal, Verdict
from im2cube.lowering.channel_gaps import align_channels
from im2cube.model import Types

_OPS = "im2cube.a2.ops"
_LOWERINGS = Lowerings[Builder](_OPS)
_MAX_ELEMENTS = 2**31  # kernels count a tensor's elements in 32 bits


class A2Device:
    """The device that lowers graphs to Programs, for the chip of its driver.

    `open_host` opens the device for the steps that it lacks, once there is such a step.
    """

    def __init__(
        self,
        driver: Driver,
        options: Options,
        open_host: Callable[[], Device | None] = lambda: None,
    ) -> None:
        self.name = driver.name
        self.precision = options.precision or "fp16"
        self.description = driver.chip.name
        self.driver = driver
        self.chip = driver.chip  # to plan for; a compiled folder may set a relative of the card's
        self.options = options
        self._arenas = Arenas()
        self.open_host = open_host
        self._host: Device | None = None

    def host_kernels(self) -> Device | None:
        self._host = self._host or self.open_host()
        return self._host

    def types(self, op: Operator, working: DType) -> Types:
        return Types.of(working)

    def supports(self, step: Step, graph: Graph) -> Verdict:
        lowering = _LOWERINGS.find(step, graph)
        if lowering is None:
            return _LOWERINGS.supports(step, graph)
        if isinstance(lowering, A2Lowering) and not (verdict := lowering.allows(self.options)):
            return verdict
        tensors = [graph.tensors[name] for name in (*step.inputs, *step.outputs)]
        # At worst a planar layout pads the channels by 31.
        padded = [t.size // max(t.nchw[1], 1) * (t.nchw[1] + 31) for t in tensors]
        return max(padded) < _MAX_ELEMENTS or Refusal("too many elements")

    def compile(self, graph: Graph, observer: Observer = unobserved) -> Executable:
        options = self.options
        if Feature.FUSION in graph.avoids:
            options = replace(options, fuse=False)
        part = best_slice(graph, self.chip, options) or graph
        if options.fuse:
            observer("slice_batch", part)
        program, limits = self._program(part, options, observer)
        executable = A2Executable(program, part, self.driver, limits)
        return executable if part is graph else SlicedBatch(graph, part, executable)

    def close(self) -> None:
        if self._host:
            self._host.close()
        self.driver.close()

    def _program(
        self, graph: Graph, options: Options, observer: Observer
    ) -> tuple[Program, Mapping[str, float]]:
        """A graph's Program, and the limits that show an overflow in it."""
        if graph.confines_nan:
            graph = separate_groups(graph)
            options = replace(options, depthwise="vector", im2col="load3d")
        if options.fuse:
            graph = absorb_moves(graph)
            observer("absorb_moves", graph)
            graph = align_channels(graph, plane_channels(graph))
            observer("align_channels", graph)
        assignments, watches = self._schedule(graph, options)
        scheduled = replace(graph, steps=tuple(chosen.step for chosen in assignments))
        observer("schedule", scheduled)
        builder = Builder(with_peaks(graph, watches), self.chip, options)
        for chosen in assignments:
            lower = chosen.lower or partial(_LOWERINGS.lower, chosen.step, graph)
            with builder.adding(PendingStep(chosen.step, chosen.takes_image_pitch)) as pending:
                pending.lowered = lower(builder)
        outputs = {
            name + PEAK: lower_watch(name, builder, _LOWERINGS) for name in watches.on_device
        }
        outputs |= {n: builder.copy_as(n, builder.model_desc(n)) for n in graph.outputs}
        observer("lower", scheduled)
        if options.fuse:
            builder.pending_steps = order_steps(builder.pending_steps)
            observer("order_steps", scheduled)
        # A kernel that misbehaved may have spoilt the constants that others would share.
        arenas = None if graph.avoids else self._arenas
        program = link(builder, outputs, lambda name: observer(name, scheduled), arenas)
        return program, watches.limits

    def _schedule(self, graph: Graph, options: Options) -> tuple[list[Assignment], Watches]:
        """The best schedule that stores every tensor which must be watched in it."""
        stored = graph  # its outputs cannot be fused away
        while True:
            assignments = schedule(
                OfferContext(stored, self.chip, options), collect(_OPS, "OFFERS")
            )
            watches = find_watches(graph, assignments)
            written = {name for chosen in assignments for name in chosen.step.outputs}
            if not (fused := [name for name in watches.on_device if name not in written]):
                return assignments, watches
            stored = replace(stored, outputs=(*stored.outputs, *fused))


class A2Executable:
    """A Program that a driver has loaded. Threads and Programs take turns with its arena."""

    def __init__(
        self,
        program: Program,
        graph: Graph,
        driver: Driver,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        self.program, self.graph = program, graph
        self.steps = [step.summary for step in program.steps]
        self.memory = program.own_bytes
        self.limits = limits or {}
        self._chip = driver.chip
        self._arena = driver.load(program)
        self._turns = program.shared.turns if program.shared else Turns()
        self._lock = self._turns.lock
        self._closed = False

    @property
    def holdings(self) -> Mapping[int, int]:
        constants = self.program.shared.constants if self.program.shared else self.program.constants
        return {id(constants): len(constants), **self._arena.holdings}

    def run(self, feeds: Values) -> dict[str, Array]:
        with self._lock:
            self._write(feeds)
            self._arena.launch(self.program.launches)
            return self._read(self.program.outputs)

    def run_many(self, feeds: Iterable[Values]) -> Iterator[dict[str, Array]]:
        def inputs(pulled: Iterable[Values]) -> Iterator[list[Array]]:
            for each in pulled:
                self._begin_run()
                yield self._input_bytes(each)

        results = locked_stream(self._lock, lambda each: self._arena.run_many(inputs(each)), feeds)
        return (self._unpack(self.program.outputs, data) for data in results)

    def trace(self, feeds: Values) -> Iterator[StepValues]:
        steps = self.program.steps
        last_read = last_uses(step.inputs.values() for step in steps)
        saved = dict(zip(self.program.inputs.values(), self._input_bytes(feeds), strict=True))
        with self._lock:
            self._write(feeds)
            runs = self._turns.runs
        for index, step in enumerate(steps):
            with self._lock:
                if runs != self._turns.runs:  # another run has used the arena during a pause
                    self._turns.runs += 1
                    for placed in step.inputs.values():
                        parts = np.split(saved[placed], len(placed.pieces))
                        for piece, data in zip(placed.pieces, parts, strict=True):
                            self._arena.write(piece.region, data)
                inputs = self._read(step.inputs)
                self._arena.launch(step.launches)
                results = list(map(self._bytes, step.outputs.values()))
                extras = {name: t.unpack(self._bytes(t)) for name, t in step.extras.items()}
            saved |= dict(zip(step.outputs.values(), results, strict=True))
            saved = {t: data for t, data in saved.items() if last_read.get(t, 0) > index}
            yield StepValues(inputs, self._unpack(step.outputs, results), extras)

    def profile(self, feeds: Values, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        with self._lock:
            self._write(feeds)
            profile = self._arena.profile(warmup=warmup, repeats=repeats, timeline=timeline)
        if any(step.macs and step.precision == "int8" for step in self.steps):
            return replace(profile, peaks=self._chip.peaks("int8"))
        return profile

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._arena.close()

    def _begin_run(self) -> None:
        if self._closed:
            raise InputError("this session is closed")
        self._turns.runs += 1

    def _input_bytes(self, feeds: Values) -> list[Array]:
        return [feeds[name].reshape(-1).view(np.uint8) for name in self.program.inputs]

    def _write(self, feeds: Values) -> None:
        self._begin_run()
        for placed, data in zip(
            self.program.inputs.values(), self._input_bytes(feeds), strict=True
        ):
            self._arena.write(placed.region, data)

    def _read(self, tensors: Mapping[str, Placed]) -> dict[str, Array]:
        return self._unpack(tensors, list(map(self._bytes, tensors.values())))

    def _bytes(self, placed: Placed) -> Array:
        return np.concatenate([self._arena.read(piece.region) for piece in placed.pieces])

    def _unpack(self, tensors: Mapping[str, Placed], data: list[Array]) -> dict[str, Array]:
        known = self.graph.tensors
        values = {name: t.unpack(raw) for (name, t), raw in zip(tensors.items(), data, strict=True)}
        # The graph lacks the tensors that the A2's own passes add.
        return {
            name: shifted(value, known[name].dtype).reshape(known[name].shape)
            if name in known
            else value
            for name, value in values.items()
        }
