"""Chooses the tensors that can be written straight into their place in a later Concat's result.

The plan is advice. A back end that cannot follow it for some tensor copies that one.
"""

from typing import NamedTuple

from im2cube.common.integers import ceil_div
from im2cube.graph import Graph
from im2cube.graph.ops.gather import Gather, find_runs


class Place(NamedTuple):
    """The channels of a tensor from `first` on."""

    tensor: str
    first: int = 0


def place_slices(graph: Graph, lanes: int) -> dict[str, Place]:
    """The place of each tensor that can be written straight into a Concat's outermost result.

    Places begin on multiples of `lanes`. A tensor that is split and then joined again, in order, is
    placed as a whole.
    """
    inside: dict[str, Place] = {}
    views = set()  # what a Split or Slice gives is inside another tensor, but is never written

    def outermost(name: str, first: int = 0) -> Place:
        while name in inside:
            name, first = inside[name].tensor, first + inside[name].first
        return Place(name, first)

    def is_whole(place: Place, count: int) -> bool:
        channels = graph.tensors[place.tensor].shape[1]
        return place.first == 0 and ceil_div(count, lanes) == ceil_div(channels, lanes)

    written = {name for step in graph.steps for name in step.outputs}
    for step in graph.steps:
        if not isinstance(step.op, Gather) or not step.op.is_on_channels or step.is_quantized:
            continue
        sizes = [graph.tensors[name].shape[1] for name in step.inputs]
        for name, indices in zip(step.outputs, step.op.indices, strict=True):
            runs = find_runs(indices, sizes)
            if any(run.start % lanes or run.to % lanes for run in runs):
                continue
            pieces: list[tuple[Place, int, int]] = []  # from where, to which channel, how many
            for source, start, to, length in runs:
                place = Place("") if source < 0 else outermost(step.inputs[source], start)
                last, last_to, count = pieces[-1] if pieces else (None, 0, 0)
                if last == (place.tensor, place.first - count):
                    pieces[-1] = last, last_to, count + length
                else:
                    pieces.append((place, to, length))
            for place, to, count in pieces:
                if len(pieces) == 1 and place.tensor:
                    inside[name] = place
                    views.add(name)
                elif place.tensor in written and is_whole(place, count):
                    inside.setdefault(place.tensor, Place(name, to))
    return {name: outermost(name) for name in inside if name not in views}
