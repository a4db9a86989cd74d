"""Orders the lowered steps so that those which do not depend on each other share a barrier.

The branches of a detector's head then advance together, and a watch runs beside its tensor's
readers. A step keeps its place in the graph's order unless it can run earlier without a barrier.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from graphlib import TopologicalSorter
from itertools import chain

from im2cube.a2.builder import PendingStep
from im2cube.a2.passes.barriers import Use, Wave, uses_of
from im2cube.a2.stages import Buffer

_MOST_TRIED = 16  # of the steps that are ready, so that a wide graph takes linear time


def order_steps(steps: Sequence[PendingStep]) -> list[PendingStep]:
    stages = [[uses_of(stage) for stage in step.stages] for step in steps]
    sorter = TopologicalSorter(_predecessors(steps, stages))
    sorter.prepare()
    ordered, ready, wave = [], list[int](), Wave()
    while sorter.is_active():
        for index in sorter.get_ready():
            insort(ready, index)
        chosen = min(ready[:_MOST_TRIED], key=lambda index: _waiting(wave, stages[index]))
        wave = reduce(Wave.after, stages[chosen], wave)
        ordered.append(steps[chosen])
        ready.remove(chosen)
        sorter.done(chosen)
    return ordered


def _waiting(wave: Wave, stages: Sequence[Sequence[Use]]) -> int:
    """A step's rank: 0 if it runs within the wave, 1 if it begins there, and else 2."""
    if stages and not wave.admits(stages[0]):
        return 2
    return int(reduce(Wave.after, stages, wave).stages < wave.stages + len(stages))


def _predecessors(
    steps: Sequence[PendingStep], stages: Sequence[Sequence[Sequence[Use]]]
) -> dict[int, set[int]]:
    """The steps that each must follow: those that make its inputs, or use its bytes before it."""
    found: dict[int, set[int]] = {}
    makers: defaultdict[str, dict[Buffer, int]] = defaultdict(dict)  # of each copy of a tensor
    reads: defaultdict[Buffer, list[tuple[int, Use]]] = defaultdict(list)
    writes: defaultdict[Buffer, list[tuple[int, Use]]] = defaultdict(list)
    for index, pending in enumerate(steps):
        names = (*pending.inputs, *(pending.step.inputs if pending.step else ()))
        before = {min(makers[name].values()) for name in names if makers[name]}
        before |= {makers[name].get(t.buffer, index) for name, t in pending.inputs.items()}
        for use in chain.from_iterable(stages[index]):
            buffer = use.tensor.buffer
            others = chain(writes[buffer], reads[buffer] if use.writes else ())
            before.update(at for at, other in others if use.conflicts(other))
            (writes if use.writes else reads)[buffer].append((index, use))
        for name, stored in pending.outputs.items():
            if pending.step or pending.inputs.get(name) != stored:  # a watch makes nothing
                makers[name].setdefault(stored.buffer, index)
        found[index] = before - {index}
    return found
