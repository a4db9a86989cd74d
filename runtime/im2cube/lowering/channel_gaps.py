"""Leaves gaps in the channels, so that Concat and Split move only whole vectors of them.

A vector is `lanes` channels: a register on the CPU, and a plane's C0 on the A2.

Two tensors of 12 channels join as 16 + 16. A gap repeats the channel before it, so it is finite
whenever that is. Operators that treat each channel alone pass gaps on, and a dense conv takes any
at either end: it gives those of its input zero weights.

Before: typed steps. After: tensors with gaps are wider and have `channels`. Inputs and outputs of
the graph, and the tensors of any other operator, have none.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from im2cube.common.arrays import Array
from im2cube.common.disjoint_sets import DisjointSets
from im2cube.common.integers import round_up
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.gather import Gather, find_runs
from im2cube.model import Names, Tensor
from im2cube.model.indexing import with_rank, with_size

_MOST_GROWTH = 2  # past this, readers would spend more on gaps than a copy costs


def align_channels(graph: Graph, lanes: int, copy_macs: float = math.inf) -> Graph:
    """The graph with gaps wherever they make a run of channels begin on a multiple of `lanes`.

    Copying an element takes as long as `copy_macs` multiply-adds. A tensor gets no gaps that cost
    its convs more than the copies that they spare.
    """
    gathers = list(filter(_copies_channels, _before_convs(graph)))
    requests = [_runs(step, graph) for step in gathers]
    is_aligned = [all(r.start % lanes == r.to % lanes == 0 for r in runs) for runs in requests]
    if all(is_aligned):
        return graph
    cuts = _Cuts(graph, lanes, copy_macs)
    for wanted in (True, False):  # what needs no gap goes first, so that no gap spoils it
        for runs, aligned in zip(requests, is_aligned, strict=True):
            if aligned == wanted:
                cuts.try_to_align(runs)
    return _Widener(graph, cuts.gaps()).graph()


def _before_convs(graph: Graph) -> list[Step]:
    """The steps that lead to a conv. Others, such as a detector's last, gain nothing by gaps."""
    needed, found = set[str](), []
    for step in reversed(graph.steps):
        if isinstance(step.op, Conv) or not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            found.append(step)
    return found[::-1]


class _Run(NamedTuple):
    """Channels from `start` of one tensor that go to those from `to` of another."""

    source: str
    start: int
    target: str
    to: int
    length: int


def _runs(step: Step, graph: Graph) -> list[_Run]:
    """The runs of channels that a Gather copies. A run of the fill value is its own source."""
    assert isinstance(step.op, Gather)
    sizes = [graph.tensors[name].shape[1] for name in step.inputs]
    return [
        _Run(*((name, to) if source < 0 else (step.inputs[source], start)), name, to, length)
        for name, indices in zip(step.outputs, step.op.indices, strict=True)
        for source, start, to, length in find_runs(indices, sizes)
    ]


def _takes_any_gaps(step: Step) -> bool:
    return (isinstance(step.op, Conv) and step.op.groups == 1) or _copies_channels(step)


def _copies_channels(step: Step) -> bool:
    """Whether a step is a Gather that only copies channels.

    A quantized one rescales them, which a device may do only for the runs that it accepted.
    """
    return isinstance(step.op, Gather) and step.op.is_on_channels and not step.is_quantized


def _same_channels(step: Step, graph: Graph) -> list[str]:
    """The tensors of a step that may have gaps, if they all have the same."""
    if _takes_any_gaps(step):
        return [*step.outputs, *step.inputs[1:]] if isinstance(step.op, Conv) else []
    shape = graph.tensors[step.outputs[0]].shape
    if len(shape) < 2 or step.op.with_channels(step, graph, np.arange(shape[1])) is None:
        return []
    names = list(step.outputs)
    for name in step.inputs:
        own = graph.tensors[name].shape
        if with_rank(own, len(shape))[1] == shape[1]:
            if len(own) < len(shape) and name not in graph.constants:
                return []
            names.append(name)
    return names


def _with_parts(graph: Graph) -> Iterator[Step]:
    return (each for step in graph.steps for each in (step, *step.parts))


class _Cuts:
    """The channels that must begin a vector. Tensors with the same gaps are known by one name."""

    def __init__(self, graph: Graph, lanes: int, copy_macs: float) -> None:
        self._graph, self._lanes, self._copy_macs = graph, lanes, copy_macs
        self._alike = DisjointSets()
        pinned = {*graph.inputs, *graph.outputs}
        for step in _with_parts(graph):
            names = _same_channels(step, graph)
            if not _takes_any_gaps(step):
                pinned.update({*step.inputs, *step.outputs}.difference(names))
            for name in names:
                if name not in graph.constants:
                    self._alike.join(name, step.outputs[0])
        self._pinned = {*map(self._alike.leader, pinned), *graph.constants}
        self._cuts: defaultdict[str, set[int]] = defaultdict(set)
        self._runs: defaultdict[str, list[_Run]] = defaultdict(list)
        self._macs: defaultdict[str, float] = defaultdict(float)  # for each element
        self._copies: Counter[str] = Counter()
        for step in graph.steps:
            if _copies_channels(step):
                self._copies.update({*map(self._alike.leader, step.inputs + step.outputs)})
            elif _takes_any_gaps(step):
                for name in (step.inputs[0], step.outputs[0]):
                    macs = graph.macs(step) / graph.tensors[name].size
                    self._macs[self._alike.leader(name)] += macs

    def try_to_align(self, runs: list[_Run]) -> None:
        """Cuts at the start of each run, and wherever that leads, unless some tensor cannot."""
        runs = [
            r._replace(source=self._alike.leader(r.source), target=self._alike.leader(r.target))
            for r in runs
        ]
        names = {name for run in runs for name in (run.source, run.target)}
        for name in names:
            self._runs[name] += [run for run in runs if name in (run.source, run.target)]
        pending = [(run.source, run.start) for run in runs] + [(r.target, r.to) for r in runs]
        pending += [
            each for name in names for cut in self._cuts[name] for each in self._led_to(name, cut)
        ]
        # A result with gaps ends on a whole vector too, which leaves its readers no unused lanes.
        pending += [(r.target, self._count(r.target)) for r in runs if r.to % self._lanes]
        added = []
        while pending:
            name, cut = pending.pop()
            if cut and cut not in self._cuts[name]:
                self._cuts[name].add(cut)
                added.append((name, cut))
                if not self._fits(name):
                    break
                pending += self._led_to(name, cut)
        else:
            return
        for name, cut in added:
            self._cuts[name].remove(cut)
        for name in names:
            del self._runs[name][-sum(name in (run.source, run.target) for run in runs) :]

    def gaps(self) -> dict[str, Array]:
        """The channel that each place holds, for each tensor that has gaps."""
        names = {name for step in _with_parts(self._graph) for name in step.outputs}
        taken = {
            name: self._taken(self._alike.leader(name))
            for name in names
            if self._cuts.get(self._alike.leader(name))
        }
        return {n: each for n, each in taken.items() if len(each) > self._count(n)}

    def _count(self, name: str) -> int:
        return self._graph.tensors[name].shape[1]

    def _led_to(self, name: str, cut: int) -> Iterator[tuple[str, int]]:
        """The cuts in other tensors that a cut in this one requires.

        A run needs the same gaps at both ends, and its source must fill the gap after it.
        """
        for run in self._runs[name]:
            if name == run.source and 0 < cut - run.start < run.length:
                yield run.target, cut - run.start + run.to
            if name == run.target and 0 < cut - run.to <= run.length:
                yield run.source, cut - run.to + run.start

    def _fits(self, name: str) -> bool:
        channels, width = self._count(name), len(self._taken(name))
        if name in self._pinned:
            return width == channels
        padded = round_up(channels, self._lanes)
        spared = channels * max(self._copies[name], 1) * self._copy_macs
        return width <= _MOST_GROWTH * padded and (width - padded) * self._macs[name] <= spared

    def _taken(self, name: str) -> Array:
        cuts = np.array(sorted(self._cuts[name]), np.int64)
        repeats = np.ones(self._count(name), np.int64)
        repeats[cuts - 1] += -np.diff(cuts, prepend=0) % self._lanes
        return np.repeat(np.arange(len(repeats)), repeats)


class _Widener:
    """Rewrites a graph for the gaps that were chosen."""

    def __init__(self, graph: Graph, gaps: Mapping[str, Array]) -> None:
        self._old, self._gaps = graph, gaps
        self._tensors, self._constants = dict(graph.tensors), dict(graph.constants)
        for name, taken in gaps.items():
            tensor = graph.tensors[name]
            shape, places = with_size(tensor.shape, 1, len(taken)), self._places(name).tolist()
            self._tensors[name] = replace(tensor, shape=shape, channels=tuple(places))

    def graph(self) -> Graph:
        steps = tuple(map(self._step, self._old.steps))
        return replace(self._old, steps=steps, tensors=self._tensors, constants=self._constants)

    def _taken(self, name: str) -> Array:
        return self._gaps.get(name, np.arange(self._old.tensors[name].shape[1]))

    def _places(self, name: str) -> Array:
        return np.flatnonzero(np.diff(self._taken(name), prepend=-1))

    def _step(self, step: Step) -> Step:
        step = replace(step, parts=tuple(map(self._step, step.parts)))
        if not any(name in self._gaps for name in step.inputs + step.outputs):
            return step
        if isinstance(step.op, Gather) and step.op.is_on_channels:
            return replace(step, op=self._gather(step.op, step))
        if isinstance(step.op, Conv) and _takes_any_gaps(step):
            return replace(step, op=self._conv(step.op, step))
        op = step.op.with_channels(step, self._old, self._taken(step.outputs[0]))
        assert op, "a step that allows no gaps pins its tensors"
        widened = set(_same_channels(step, self._old)) & self._old.constants.keys()
        inputs = (self._constant(n, step.outputs[0]) if n in widened else n for n in step.inputs)
        return replace(step, op=op, inputs=tuple(inputs))

    def _conv(self, op: Conv, step: Step) -> Conv:
        source, taken = step.inputs[0], self._taken(step.outputs[0])
        shape = (len(taken), len(self._taken(source)), *op.weight.shape[2:])
        weight = np.zeros(shape, op.weight.dtype)
        weight[:, self._places(source)] = op.weight[taken]
        return replace(op.taking(taken), weight=weight)

    def _gather(self, op: Gather, step: Step) -> Gather:
        """The Gather between tensors with gaps.

        A gap is read from the source's gap, if that is as long, so that vectors stay whole.
        """
        sizes = [len(self._taken(name)) for name in step.inputs]
        starts = np.cumsum([0, *sizes])
        places = [self._places(n) + start for n, start in zip(step.inputs, starts, strict=False)]
        first = np.concatenate([*places, [-1]])
        last = np.append(np.append(first[1:-1], starts[-1]) - 1, -1)
        indices = []
        for name, old in zip(step.outputs, op.indices, strict=True):
            taken = self._taken(name)
            into_gap = np.arange(len(taken)) - self._places(name)[taken]
            indices.append(np.minimum(first[old[taken]] + into_gap, last[old[taken]]))
        return replace(op, indices=tuple(indices))

    def _constant(self, name: str, like: str) -> str:
        """Adds a copy of a constant with the gaps of the tensor `like`, and returns its name."""
        value, rank = self._old.constants[name], len(self._old.tensors[like].shape)
        wide = value.reshape(with_rank(value.shape, rank))[:, self._taken(like)]
        name = Names(self._tensors).new(name + ":gaps")
        self._constants[name], self._tensors[name] = wide, Tensor(wide.shape, wide.dtype)
        return name
