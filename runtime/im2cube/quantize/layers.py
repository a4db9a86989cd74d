"""Which weights and tensors of a model are quantized, and which tensors share a range.

A quantizer goes before and after each conv and matrix product, and after each fused step between
two of them. What comes before the first or after the last, such as a detector's decoding, stays in
float.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import FLOAT32, Values
from im2cube.common.disjoint_sets import DisjointSets
from im2cube.execution.pipeline import build_graph, import_graph
from im2cube.graph import Graph, HostOperator, Step
from im2cube.graph.editor import Editor
from im2cube.graph.ops.activation import Activation, limits_of
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.matmul import BatchedMatMul
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.passes.fold_quantizers import keeps_values
from im2cube.graph.passes.fuse_layers import fold_affines
from im2cube.graph.terms import reductions
from im2cube.model import Model, Node


@dataclass(frozen=True, eq=False)
class WeightedLayer:
    """A conv or a matrix product, with the scales and shifts after it folded in."""

    node: Node
    op: Weighted
    source: str
    rank: int  # of its source
    sums: str  # the tensor that it writes
    result: str  # what is quantized: `sums`, or the output of the Relu or Clip that alone reads it


@dataclass(frozen=True)
class Selection:
    """The layers and tensors of a model that are to be quantized."""

    layers: Sequence[WeightedLayer]
    # Each tensor to quantize, in running order, with the name that its range goes by.
    ranges: Mapping[str, str]
    named_by: Mapping[str, Node]  # the node that a user would name for each computed tensor
    # The limits of each Relu and Clip that a quantizer could stand for, by its output.
    limits: Mapping[str, tuple[float, float]]
    last: Collection[str]  # the tensors that reach the outputs past no further layer
    # Where to measure a layer's error: the outputs, or `last` if a host step such as a detector's
    # suppression follows, whose results jump.
    watched: Sequence[str]


def choose(model: Model, feeds: Values, kept: Collection[str]) -> Selection:
    """Selects what to quantize, leaving the nodes in `kept` in float."""
    outputs = [output.name for output in model.outputs]
    plain = import_graph(model, feeds, outputs)
    fused = build_graph(model, feeds, outputs, fuse=True)
    # The nodes of an If's branches are not among these: the writer leaves them as they are.
    nodes = {node.name: node for node in model.nodes if node.name not in kept}
    layers = list(_layers(plain, nodes))
    named_by = {layer.result: layer.node for layer in layers}
    chosen = {*named_by, *(layer.source for layer in layers)}
    feeding = _feeding(plain.steps, {layer.source for layer in layers})
    for step in fused.steps:
        reads = set(step.inputs) - fused.constants.keys()
        if nodes.keys() >= {*step.nodes} and _suits_8_bits(step, fused) and reads <= chosen:
            # If a conv has a residual or an activation, its own result is named already.
            own = step.parts[1] if isinstance(step.op, Weighted) and step.parts else step
            for name in feeding.intersection(step.outputs):
                chosen.add(name)
                named_by.setdefault(name, nodes[own.nodes[0]])
    groups = _groups((*plain.steps, *fused.steps), fused.constants)
    in_order = [*plain.inputs, *(name for step in plain.steps for name in step.outputs)]
    limits = {
        step.outputs[0]: limits
        for step in plain.steps
        if _is_clip(step, plain) and step.inputs[0] not in chosen
        if isinstance(step.op, Activation) and (limits := limits_of(step.op))
    }
    ranges = {name: groups.leader(name) for name in in_order if name in chosen}
    moved = {step.outputs[0] for step in plain.steps if keeps_values(step)}
    named_by = {name: node for name, node in named_by.items() if name not in moved}
    last = [name for name in ranges if name not in feeding or name in outputs]
    jumps = any(
        isinstance(s.op, HostOperator) and feeding.isdisjoint(s.outputs) for s in fused.steps
    )
    return Selection(layers, ranges, named_by, limits, last, last if jumps else outputs)


def _layers(graph: Graph, nodes: Mapping[str, Node]) -> Iterator[WeightedLayer]:
    """The float32 convs and matrix products that are made only of `nodes`."""
    editor = Editor(graph)
    with np.errstate(all="ignore"):
        for step in editor:
            fold_affines(editor, step)
    for step in editor:
        if isinstance(step.op, Weighted) and nodes.keys() >= {*step.nodes}:
            (source,), (sums,) = step.inputs, step.outputs
            reader, tensor = editor.sole_reader(sums), graph.tensors[source]
            result = reader.outputs[0] if reader and _is_clip(reader, graph) else sums
            if tensor.dtype == FLOAT32:
                yield WeightedLayer(
                    nodes[step.nodes[0]], step.op, source, len(tensor.shape), sums, result
                )


def _is_clip(step: Step, graph: Graph) -> bool:
    return isinstance(step.op, Activation) and graph.op_types[step.nodes[0]] in ("Clip", "Relu")


def _suits_8_bits(step: Step, graph: Graph) -> bool:
    """Whether a step's results may be quantized.

    Attention and normalisations have values of all sizes, and no kernel gains by it.
    """
    if isinstance(step.op, Formula) and reductions(step.op.result):
        return False
    is_float32 = all(graph.tensors[name].dtype == FLOAT32 for name in step.outputs)
    return is_float32 and not isinstance(step.op, HostOperator | BatchedMatMul)


def _feeding(steps: Sequence[Step], names: Iterable[str]) -> set[str]:
    """These tensors, and all that they are computed from."""
    found = set(names)
    for step in reversed(steps):
        if not found.isdisjoint(step.outputs):
            found.update(step.inputs)
    return found


def _groups(steps: Iterable[Step], constants: Values) -> DisjointSets:
    """The groups of tensors that steps only copy between.

    A group shares one range, so that its bytes can be copied as they are.
    """
    groups = DisjointSets()
    for step in steps:
        if keeps_values(step) or (isinstance(step.op, Gather) and not step.op.fills):
            for name in step.inputs + step.outputs:
                if name not in constants:
                    groups.join(name, step.outputs[0])
    return groups
