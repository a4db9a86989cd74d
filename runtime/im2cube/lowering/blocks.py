"""Finds blocks: an expanding conv, a depthwise conv and a projecting conv, run as one step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from im2cube.graph import Graph, Operator, Step
from im2cube.graph.editor import Editor, joined
from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.weighted import dequantizes
from im2cube.model import Types

_STEM_CHANNELS = 4  # a conv of any window may expand a photo


def find_blocks(
    graph: Graph, supports: Callable[[Step, Graph], object] = lambda step, _: not step.is_quantized
) -> Graph:
    """The graph with the longest blocks that a device `supports`, taken from its start."""
    editor, taken = Editor(graph), 0
    for index, block in sorted(possible_blocks(graph), key=itemgetter(0)):
        if index >= taken and supports(block, graph):
            editor.replace(block.parts, block)
            taken = index + len(block.parts)
    return editor.finish()


def possible_blocks(graph: Graph, fewest_convs: int = 2) -> Iterator[tuple[int, Step]]:
    """Every block that could be made, longest first, each with the index of its first step."""
    editor, steps = Editor(graph), graph.steps

    def feeds_next(index: int) -> bool:
        step = steps[index]
        after = next(editor.run_from(step), None)
        if not (after and isinstance(step.op, Conv) and isinstance(after.op, Conv)):
            return False
        if dequantizes(step) or dequantizes(after):
            return False
        return after.inputs[0] == step.outputs[0] and after.is_quantized == step.is_quantized

    for index, middle in enumerate(steps):
        if not (isinstance(middle.op, Conv) and middle.op.is_depthwise) or dequantizes(middle):
            continue
        expands = index > 0 and feeds_next(index - 1) and _expands(steps[index - 1].op)
        projects = feeds_next(index) and _projects(steps[index + 1].op)
        for first in range(index - expands, index + 1):
            for last in range(index + projects, index - 1, -1):
                if last + 1 - first >= fewest_convs:
                    yield first, as_block(steps[first : last + 1])


def _projects(op: Operator) -> bool:
    return isinstance(op, Conv) and op.groups == 1 and op.is_pointwise


def _expands(op: Operator) -> bool:
    is_stem = isinstance(op, Conv) and op.groups == 1 and op.weight.shape[1] <= _STEM_CHANNELS
    return is_stem or _projects(op)


def as_block(parts: Sequence[Step]) -> Step:
    first, last = parts[0].types, parts[-1].types
    weight = min((part.types.weight for part in parts), key=lambda dtype: dtype.itemsize)
    types = Types(first.input, weight, last.accumulator, last.output)
    return replace(joined(parts, Block()), assigned_types=types)
