"""Finds the tensors to watch, so that no overflow of fp16 and no NaN can go unseen.

Ranges are carried forwards, and show which tensors may hold an Inf or a NaN. Most of those need no
watch of their own, since a reader is sure to pass it on: to an output, which the host looks at, or
to a later tensor that is watched. A Clip or a Sigmoid does not pass it on, but it bounds its
result, so that the steps after it are often safe.

Each range assumes that nothing earlier went past its limit. That is sound, because the first
tensor that does so is seen.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.a2.builder import Builder, PendingStep
from im2cube.a2.offers import Assignment
from im2cube.a2.stages import Stored
from im2cube.a2.target.layouts import Layout
from im2cube.common.arrays import FLOAT16, FLOAT32, is_float
from im2cube.execution.device import PEAK
from im2cube.graph import Graph, Step
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ranges import Range
from im2cube.graph.rounding import Format
from im2cube.graph.terms import Axes, Input, apply
from im2cube.lowering import Lowered, Lowerings
from im2cube.model import Tensor, Types

_FP16_LIMIT = 65472.0  # the number below fp16's largest, which is where a sum saturates
_FP32_LIMIT = Format.of(FLOAT32).largest
# Lower limits to try for the inputs. Under them, more of the later tensors are proved safe.
_INPUT_LIMITS = (4096.0, 256.0, 16.0)
_MOST_MOVED = 1 << 16  # elements. A watch on so few takes no longer than one on fewer.
_LONGEST_PIECE = 384  # pixels of a plane. A tile holds two, so a watch is one pass.
_PIECES = ":pieces"
_HEADROOM = 1.01  # for the rounding of weights and inputs


@dataclass(frozen=True)
class Watches:
    """The tensors whose magnitudes must stay within limits, by who looks at them."""

    on_host: Mapping[str, float]  # inputs and outputs
    on_device: Mapping[str, float]

    @property
    def limits(self) -> dict[str, float]:
        """The limits as an `Executable` gives them."""
        return {**self.on_host, **{name + PEAK: limit for name, limit in self.on_device.items()}}


def find_watches(graph: Graph, assignments: Sequence[Assignment]) -> Watches:
    """The watches for a graph, given the way that each of its steps is to be lowered."""
    computes = (step for step in graph.steps if not step.op.moves_data)
    if graph.is_watched and any(map(_narrows, computes)):
        best = _Search(graph, assignments, _FP16_LIMIT).watches()
        for limit in _INPUT_LIMITS:
            if best.on_device and limit >= graph.reach:
                found = _Search(graph, assignments, limit).watches()
                best = min(best, found, key=lambda watches: len(watches.on_device))
        return best
    # Wider types hide no overflow, but a NaN may still spread further than it should.
    spreads = graph.is_watched and any(step.op.weight_count for step in graph.steps)
    edges = (n for n in (*graph.inputs, *graph.outputs) if is_float(graph.tensors[n].dtype))
    return Watches(dict.fromkeys(edges if spreads else (), _FP32_LIMIT), {})


def _narrows(step: Step) -> bool:
    """Whether a step takes floats in fp16. A quantized one may take its residual so."""
    return (step.types.output if step.is_quantized else step.types.input) == FLOAT16


class _Search:
    """One sweep forwards for the tensors at risk, and one backwards for where to see them."""

    def __init__(self, graph: Graph, assignments: Sequence[Assignment], input_limit: float) -> None:
        self._graph, self._input_limit = graph, input_limit
        self._readers: defaultdict[str, list[Step]] = defaultdict(list)
        for step in graph.steps:
            for name in step.inputs:
                self._readers[name].append(step)
        self._mixing = {n for each in assignments if each.mixes_groups for n in each.step.nodes}
        saturating = [each.step for each in assignments if each.saturates]
        self._saturating = {node for step in saturating for node in step.nodes}
        self._saturated = {name for step in saturating for name in step.outputs}
        fused = [each.step for each in assignments if each.step.op.is_fp32_inside]
        self._never_rounded = {n for step in fused for p in step.parts[:-1] for n in p.outputs}
        self._narrow = {n for s in graph.steps if s.types.output == FLOAT16 for n in s.outputs}
        self._ranges: dict[str, Range] = {}

    def watches(self) -> Watches:
        graph, at_risk = self._graph, self._at_risk()
        # Once the host has to look at all, every output serves.
        edges = (*graph.inputs, *(graph.outputs if at_risk else ()))
        on_host = {name: self._limit(name) for name in edges if self._is_float(name)}
        on_device, seen = {}, set(on_host)
        for step in reversed(graph.steps):
            for name in step.outputs:
                if name not in seen and self._is_passed_on(name, seen):
                    seen.add(name)
                if name in at_risk and name not in on_host and not self._is_safe(name, seen):
                    copies = self._copies(name)
                    on_device[copies[-1]] = self._limit(name)
                    seen.update(copies)
        return Watches(on_host, on_device)

    def _at_risk(self) -> set[str]:
        """The tensors that may go past their limits. This also fills in every tensor's range."""
        graph, ranges, found = self._graph, self._ranges, set()
        for name in graph.inputs:
            ranges[name] = Range(-self._limit(name), self._limit(name))
        for step in graph.steps:
            ranges |= {n: Range.of(graph.constants[n]) for n in step.inputs if n in graph.constants}
            inputs = [ranges[name] for name in step.inputs]
            ranges |= dict.fromkeys(step.outputs, Range(0.0, 0.0))
            for name in filter(self._is_float, step.outputs):
                bounds = step.op.bounds(step, graph, inputs)
                limit = self._limit(name)
                # What only moves data keeps the limits that its inputs were held to.
                if bounds.peak * (1 if step.op.moves_data else _HEADROOM) <= limit or (
                    bounds.is_finite and self._is_harmless(name)
                ):
                    ranges[name] = bounds
                else:
                    ranges[name] = bounds.clipped(-limit, limit)
                    found.add(name)
        return found

    def _is_float(self, name: str) -> bool:
        return is_float(self._graph.tensors[name].dtype)

    def _narrowing(self, name: str) -> list[Step]:
        """The readers that take a tensor in fp16."""
        return [step for step in self._readers[name] if _narrows(step)]

    def _limit(self, name: str) -> float:
        is_rounded = name in self._narrow or self._narrowing(name)
        if not is_rounded or name in self._never_rounded:
            return _FP32_LIMIT
        return self._input_limit if name in self._graph.inputs else _FP16_LIMIT

    def _copies(self, name: str) -> list[str]:
        """A tensor, and those that it is then moved into. A watch on the last may serve others."""
        match self._readers[name]:
            case [step] if step.op.moves_data and len(step.outputs) == 1:
                (moved,), sizes = step.outputs, self._graph.tensors
                is_alike = (
                    self._limit(moved) == self._limit(name) and sizes[moved].size <= _MOST_MOVED
                )
                if is_alike and self._passes_on(step, name, {moved}):
                    return [name, *self._copies(moved)]
        return [name]

    def _is_harmless(self, name: str) -> bool:
        """Whether every reader makes of an Inf what it would of the number that overflowed."""
        if name in self._graph.outputs or name in self._saturated:
            return False
        return all(
            all(map(self._is_harmless, step.outputs))
            if step.op.magnifies(step, self._graph)
            else step.op.saturates(step.inputs.index(name))
            for step in self._readers[name]
        )

    def _passes_on(self, step: Step, name: str, seen: set[str]) -> bool:
        hides = step.is_quantized or not self._saturating.isdisjoint(step.nodes)
        if hides or not seen.issuperset(step.outputs):
            return False
        index, mixes = step.inputs.index(name), not self._mixing.isdisjoint(step.nodes)
        return step.op.passes_on(step, self._graph, index, self._ranges[name], mixes)

    def _is_passed_on(self, name: str, seen: set[str]) -> bool:
        """Whether an Inf or a NaN in a tensor is sure to be seen further on."""
        unseen = [np.ones(size, bool) for size in self._graph.tensors[name].shape]
        for step in self._readers[name]:
            if self._passes_on(step, name, seen):
                return True
            # Slices may hold all of it between them, as queries, keys and values do.
            if seen.issuperset(step.outputs) and (sliced := step.op.sliced(step)):
                axis, positions = sliced
                unseen[axis][positions[positions >= 0]] = False
        return not all(each.any() for each in unseen)

    def _is_safe(self, name: str, seen: set[str]) -> bool:
        """Whether it is seen further on if a tensor goes past its limit."""
        if name not in seen or name in self._saturated:  # a saturated sum is finite
            return False
        # Where the tensor itself is wide, only a rounded copy overflows, as a conv makes.
        copies = () if name in self._narrow else self._narrowing(name)
        return all(self._passes_on(s, name, seen) and s.op.weight_count for s in copies)


def with_peaks(graph: Graph, watches: Watches) -> Graph:
    """The graph, with each watched tensor seen in pieces, and the largest magnitude in each."""
    tensors = dict(graph.tensors)
    for name in watches.on_device:
        batch, channels, height, width = tensors[name].nchw
        pixels = height * width
        length = max(n for n in range(1, _LONGEST_PIECE + 1) if pixels % n == 0)
        length = length if length > _LONGEST_PIECE // 16 else pixels  # or the host reads too many
        shape = batch, channels, pixels // length
        tensors[name + _PIECES] = Tensor((*shape, length), tensors[name].dtype)
        tensors[name + PEAK] = Tensor((*shape, 1), FLOAT32)
    return replace(graph, tensors=tensors)


def lower_watch(name: str, builder: Builder, lowerings: Lowerings[Builder]) -> Stored:
    """Adds the step that finds a tensor's peaks. To a trace, it leaves the tensor as it is."""
    desc, pieces = builder.desc_of(name), name + _PIECES
    # Any conversion comes first, since a trace knows only the tensor's own name.
    is_planar = desc.layout is Layout.PLANAR and desc.nchw[1] > 1
    stored = builder.copy_as(name, desc if is_planar else replace(desc, layout=Layout.PLAIN))
    nchw = builder.graph.tensors[pieces].nchw
    op = Formula("Watch", Axes(nchw, [3]).max(apply("abs", Input(0))))
    step = Step(op, (pieces,), (name + PEAK,), (), assigned_types=Types.of(stored.desc.dtype))
    with builder.adding(PendingStep(None)) as pending:
        builder.bind(pieces, replace(stored, desc=replace(stored.desc, nchw=nchw)))
        pending.lowered = Lowered(
            "Watch", lowerings.lower(step, builder.graph, builder).tiling, exact=True
        )
        pending.outputs = pending.inputs = {name: stored}
    return builder.stored(name + PEAK)
