"""Batches cut into slices whose activations stay in L2."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Array, Values
from im2cube.common.integers import ceil_div
from im2cube.common.options import Options
from im2cube.execution.device import Executable, Profile, StepValues
from im2cube.graph import Graph
from im2cube.lowering.batch_pieces import Pieces

_STEP_US = 1.0  # what a step costs besides its barrier, however little it does


def best_slice(graph: Graph, chip: Chip, options: Options) -> Graph | None:
    """The graph for one slice, or None if slices save less HBM time than their fixed costs."""
    batch = _common_batch(graph)
    if batch is None or not options.fuse:
        return None
    sizes = [
        step.types.input.itemsize * sum(graph.tensors[name].size for name in set(step.inputs))
        + step.types.output.itemsize * sum(graph.tensors[name].size for name in step.outputs)
        for step in graph.steps
    ]
    fixed_us = options.launch_us + len(sizes) * (options.barrier_us + _STEP_US)

    def extra_us(slices: int) -> float:
        # L2 drops what was used longest ago, so a step that overflows it finds little there.
        spilled = sum(size for size in sizes if size / slices > chip.l2_bytes)
        return slices * fixed_us + spilled / chip.model.hbm_bytes_per_us

    slices = min(range(1, min(batch, ceil_div(max(sizes), chip.l2_bytes)) + 1), key=extra_us)
    return _with_batch(graph, ceil_div(batch, slices)) if slices > 1 else None


class SlicedBatch:
    """An `Executable` that runs a slice's plan once for each slice of the batch."""

    def __init__(self, whole: Graph, part: Graph, executable: Executable) -> None:
        self._batch = whole.tensors[whole.inputs[0]].shape[0]
        self._size = part.tensors[part.inputs[0]].shape[0]
        self._count = ceil_div(self._batch, self._size)
        self._pieces = Pieces(self._batch, (self._size,) * self._count)
        self.executable = executable
        self.memory, self.limits = executable.memory, executable.limits
        self.steps = [
            replace(
                step,
                macs=step.macs // self._size * self._batch,
                bytes=step.bytes * self._count,
                tiling=f"{self._count} slices; {step.tiling}".removesuffix("; "),
            )
            for step in executable.steps
        ]

    @property
    def holdings(self) -> Mapping[int, int]:
        return self.executable.holdings

    def run(self, feeds: Values) -> dict[str, Array]:
        return self._join(list(self.executable.run_many(self._pieces.cut([feeds]))))

    def run_many(self, feeds: Iterable[Values]) -> Iterator[dict[str, Array]]:
        results = self.executable.run_many(self._pieces.cut(feeds))
        return map(self._join, zip(*[results] * self._count, strict=True))

    def trace(self, feeds: Values) -> Iterator[StepValues]:
        for parts in zip(*map(self.executable.trace, self._pieces.cut([feeds])), strict=True):
            inputs, outputs = [p.inputs for p in parts], [p.outputs for p in parts]
            extras = self._join([p.extras for p in parts])
            yield StepValues(self._join(inputs), self._join(outputs), extras)

    def profile(self, feeds: Values, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        """The first slice's profile, scaled to all slices. A timeline shows only the first."""
        first, count = next(self._pieces.cut([feeds])), self._count
        one = self.executable.profile(first, warmup=warmup, repeats=repeats, timeline=timeline)
        steps = tuple(
            replace(
                step,
                samples_us=tuple(us * count for us in step.samples_us),
                launch_us=step.launch_us * count,
                launches=step.launches * count,
                wait_us=step.wait_us * count,
                slices=count,
            )
            for step in one.steps
        )
        samples = tuple(us * count for us in one.samples_us)
        copies = {name: us * count for name, us in one.copies_us.items()}
        return replace(one, samples_us=samples, steps=steps, copies_us=copies)

    def close(self) -> None:
        self.executable.close()

    def _join(self, parts: Sequence[Values]) -> dict[str, Array]:
        return {name: self._pieces.joined([p[name] for p in parts]) for name in parts[0]}


def _common_batch(graph: Graph) -> int | None:
    """The size of the first axis, if every activation has the same."""
    shapes = [graph.tensors[name].shape for name in _activations(graph)]
    if min(map(len, shapes)) < 2 or len({shape[0] for shape in shapes}) > 1:
        return None
    return shapes[0][0]


def _activations(graph: Graph) -> set[str]:
    steps = [each for step in graph.steps for each in (step, *step.parts)]
    return {name for s in steps for name in (*s.inputs, *s.outputs) if name not in graph.constants}


def _with_batch(graph: Graph, size: int) -> Graph | None:
    """The graph for a batch of another size, or None if a step mixes the items of a batch."""
    if not all(step.op.keeps_items_apart(step, graph) for step in graph.steps):
        return None
    tensors = dict(graph.tensors)
    for name in _activations(graph):
        tensors[name] = replace(tensors[name], shape=(size, *tensors[name].shape[1:]))
    return replace(graph, tensors=tensors)
