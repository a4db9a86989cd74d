"""Joins expand, depthwise and project into one step. A device that has a lowering for it asks.

Before: typed steps, all of which the device supports. After: each such run is a `Block`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from im2cube.graph import Graph, Step
from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv
from im2cube.model import Types

_STEM_CHANNELS = 4  # a conv of any window may expand a photo


def find_blocks(
    graph: Graph, supports: Callable[[Step, Graph], object] = lambda step, _: not step.is_quantized
) -> Graph:
    longest = dict(reversed([each for each in possible_blocks(graph) if supports(each[1], graph)]))
    steps, index = [], 0
    while index < len(graph.steps):
        steps.append(longest.get(index, graph.steps[index]))
        index += len(longest[index].parts) if index in longest else 1
    return replace(graph, steps=tuple(steps))


def possible_blocks(graph: Graph) -> Iterator[tuple[int, Step]]:
    """Every block that could be made, longest first, each with the index of its first step."""
    steps = graph.steps
    readers = graph.reader_counts()

    def conv_at(index: int) -> Conv | None:
        return op if 0 <= index < len(steps) and isinstance(op := steps[index].op, Conv) else None

    def feeds_next(index: int) -> bool:
        (name,) = steps[index].outputs
        is_alike = steps[index].is_quantized == steps[index + 1].is_quantized
        return readers[name] == 1 and steps[index + 1].inputs[0] == name and is_alike

    for index in range(len(steps)):
        before, middle, after = map(conv_at, (index - 1, index, index + 1))
        if not (middle and middle.is_depthwise):
            continue
        expands = before is not None and _expands(before) and feeds_next(index - 1)
        projects = after is not None and _projects(after) and feeds_next(index)
        for first in range(index - expands, index + 1):
            for last in range(index + projects, max(first, index - 1), -1):
                yield first, _joined(steps[first : last + 1])


def _projects(op: Conv) -> bool:
    return op.groups == 1 and op.is_pointwise


def _expands(op: Conv) -> bool:
    return op.groups == 1 and (op.is_pointwise or op.weight.shape[1] <= _STEM_CHANNELS)


def _joined(parts: Sequence[Step]) -> Step:
    inner = {part.outputs[0] for part in parts[:-1]}
    inputs = dict.fromkeys(name for part in parts for name in part.inputs if name not in inner)
    nodes = tuple(dict.fromkeys(node for part in parts for node in part.nodes))
    first, last = parts[0].types, parts[-1].types
    weight = min((part.types.weight for part in parts), key=lambda dtype: dtype.itemsize)
    types = Types(first.input, weight, last.accumulator, last.output)
    block = Step(Block(), tuple(inputs), parts[-1].outputs, nodes, tuple(parts), types)
    return replace(block, is_quantized=parts[0].is_quantized)
