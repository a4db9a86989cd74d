"""Joins expand, depthwise and project into one step. A device that has a lowering for it asks.

Before: typed steps, all of which the device supports. After: each such run is a `Block`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv
from im2cube.graph.steps import Graph, Step
from im2cube.graph.tensors import Types

_STEM_CHANNELS = 4  # a conv of any window may expand a photo


def find_blocks(graph: Graph) -> Graph:
    steps = (_joined(run) if len(run) > 1 else run[0] for run in _runs(graph))
    return replace(graph, steps=tuple(steps))


def _runs(graph: Graph) -> Iterator[Sequence[Step]]:
    """Every step in order, alone or in a block."""
    steps = graph.steps
    readers = Counter([*graph.outputs, *(name for step in steps for name in step.inputs)])

    def conv_at(index: int) -> Conv | None:
        return op if index < len(steps) and isinstance(op := steps[index].op, Conv) else None

    def feeds_next(index: int) -> bool:
        (name,) = steps[index].outputs
        return readers[name] == 1 and steps[index + 1].inputs[0] == name

    start = 0
    while start < len(steps):
        first, second = conv_at(start), conv_at(start + 1)
        expands = first and second and _expands(first) and second.is_depthwise
        last = start + 1 if expands and feeds_next(start) else start
        middle, after = conv_at(last), conv_at(last + 1)
        if middle and after and middle.is_depthwise and _projects(after) and feeds_next(last):
            last += 1
        yield steps[start : last + 1]
        start = last + 1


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
    return Step(Block(), tuple(inputs), parts[-1].outputs, nodes, tuple(parts), types)
