"""Finds squeeze-and-excite, and a global average before the classifier, in a graph of one image.

Before: typed steps. The result is steps that a device may run instead, each a `Squeeze`.
"""

from collections.abc import Iterator, Sequence

from im2cube.graph import Graph, Step
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.squeeze import Squeeze


def possible_squeezes(graph: Graph) -> Iterator[tuple[int, Step]]:
    """Each with the index of its first step."""
    readers = graph.reader_counts()
    for index, pool in enumerate(graph.steps):
        if not isinstance(pool.op, GlobalAverage) or graph.tensors[pool.inputs[0]].nchw[0] != 1:
            continue
        parts, products = [pool], 0
        for step in graph.steps[index + 1 :]:
            (name,) = parts[-1].outputs
            if readers[name] != 1 or name not in step.inputs:
                break
            if products == 2 and _gates(step, pool.inputs[0], name, graph):
                yield index, _joined([*parts, step])
            if _is_product(step, graph):
                products += 1
            elif not isinstance(step.op, Reshape):
                break
            parts.append(step)
            if products == 1 and step.outputs[0] in graph.outputs:
                yield index, _joined(parts)


def _is_product(step: Step, graph: Graph) -> bool:
    """Whether it multiplies its whole input, as one vector, by a matrix."""
    op = step.op
    if not (isinstance(op, MatMul) or (isinstance(op, Conv) and op.is_pointwise)):
        return False
    return len(step.inputs) == 1 and op.weight.shape[1] == graph.tensors[step.inputs[0]].size


def _gates(step: Step, image: str, gate: str, graph: Graph) -> bool:
    shape = graph.tensors[image].shape
    return (
        step.op == Binary("mul")
        and {*step.inputs} == {image, gate}
        and graph.tensors[gate].shape == (*shape[:2], *[1] * (len(shape) - 2))
    )


def _joined(parts: Sequence[Step]) -> Step:
    nodes = tuple(dict.fromkeys(node for part in parts for node in part.nodes))
    return Step(Squeeze(), parts[0].inputs, parts[-1].outputs, nodes, tuple(parts), parts[0].types)
