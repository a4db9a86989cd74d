"""Keeps the groups of a conv apart on the Cube, for a plan that must not spread an Inf or a NaN.

Small groups share a block-diagonal matrix, and 0 × Inf is NaN. So each group is given whole tiles
of its own, with zeros in the channels that it lacks.
"""

from dataclasses import replace

import numpy as np

from im2cube.a2.target.sizes import FRACTAL_ROWS
from im2cube.common.arrays import Array
from im2cube.common.integers import round_up
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.ops.gather import Gather


def separate_groups(graph: Graph) -> Graph:
    """The graph with such convs between two gathers. Depthwise ones are for the Vector cores."""
    tensors, steps = dict(graph.tensors), list[Step]()
    for step in graph.steps:
        op = step.op
        is_grouped = isinstance(op, Conv | ConvTranspose) and op.groups > 1
        if not is_grouped or step.is_quantized or (isinstance(op, Conv) and op.is_depthwise):
            steps.append(step)
            continue
        assert isinstance(op, Conv | ConvTranspose) and len(step.inputs) == 1
        source, result = (tensors[name] for name in (*step.inputs, *step.outputs))
        reads, writes = (_spread(each.shape[1], op.groups) for each in (source, result))
        spread, sums = f"{step.outputs[0]}:groups in", f"{step.outputs[0]}:groups out"
        for name, tensor, places in (spread, source, reads), (sums, result, writes):
            tensors[name] = replace(tensor, shape=(tensor.shape[0], len(places), *tensor.shape[2:]))
        whole, each = (writes, reads) if isinstance(op, Conv) else (reads, writes)
        weight = _taken(_taken(op.weight, whole, 0), each[: len(each) // op.groups], 1)
        wider = replace(op, weight=weight, bias=_taken(op.bias, writes, 0))
        steps += (
            replace(step, op=Gather(1, (reads,)), outputs=(spread,)),
            replace(step, op=wider, inputs=(spread,), outputs=(sums,)),
            replace(step, op=Gather(1, (np.flatnonzero(writes >= 0),)), inputs=(sums,)),
        )
    return replace(graph, steps=tuple(steps), tensors=tensors)


def _spread(channels: int, groups: int) -> Array:
    """The channel at each place once every group fills whole tiles, or -1 for none."""
    size = channels // groups
    grid = np.arange(channels).reshape(groups, size)
    return np.pad(
        grid, ((0, 0), (0, round_up(size, FRACTAL_ROWS) - size)), constant_values=-1
    ).ravel()


def _taken(values: Array, places: Array, axis: int) -> Array:
    """The values at these places along an axis, and 0 at -1."""
    return np.insert(values, values.shape[axis], 0, axis).take(places, axis)
