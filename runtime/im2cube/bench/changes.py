"""Changes that may make a model faster on the A2. A changed model is only for timing."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.a2.target.sizes import FRACTAL_ROWS
from im2cube.bench.result import AdviceKind
from im2cube.common.arrays import Array
from im2cube.common.disjoint_sets import DisjointSets
from im2cube.common.wording import abridge, counted
from im2cube.graph import Graph, Step
from im2cube.graph.axes import no_axes
from im2cube.graph.node_flow import has_weights
from im2cube.graph.ops.activation import Activation, limits_of
from im2cube.graph.registry import onnx_op
from im2cube.model import Ancestry, Emitter, Model, Names, Node

_AVERAGES = ("GlobalAveragePool", "ReduceMean")
_KEEP_CHANNELS = ("BatchNormalization", "AveragePool", "GlobalAveragePool", "MaxPool", "Resize")


@dataclass(frozen=True)
class Change:
    """A changed model, and what a user would do to get it."""

    kind: AdviceKind
    text: str
    model: Model
    nodes: Sequence[str]  # that it touches
    # If it only shrinks their steps: by node, the share of the work that it takes away.
    shrinks: Mapping[str, float] | None = None


def plain_activations(model: Model, graph: Graph) -> Change | None:
    """ReLU in place of each activation that needs a Vector core. Gates, such as Sigmoid, stay."""
    curves = [
        step
        for step in _leaves(graph.steps)
        if isinstance(step.op, Activation) and not (limits_of(step.op) or step.op.saturates(0))
    ]
    if not curves:
        return None
    titles = abridge(list(dict.fromkeys(step.op.title for step in curves)))
    text = (
        f"Use ReLU for {titles}, in {counted(len(curves), 'place')}. Other curves need the Vector"
        " cores, and keep a block's convs apart"
    )
    changed = _rewired(model, "Relu", {step.outputs[0]: step.inputs[0] for step in curves})
    return Change("activation", text, changed, [n for step in curves for n in step.nodes])


def no_squeeze_and_excite(model: Model, graph: Graph) -> Change | None:
    """No Mul of a tensor by a gate that layers compute from that tensor's own average."""
    ancestry, inputs = Ancestry(model.nodes), {*graph.inputs}
    gated, names = {}, []
    for node in (node for node in model.nodes if node.op_type == "Mul"):
        for data, gate in (node.inputs, node.inputs[::-1]):
            path = ancestry.nodes_for([gate], {data})
            is_pooled = any(each.op_type in _AVERAGES and data in each.reads for each in path)
            is_own = inputs.isdisjoint(name for each in path for name in each.reads if name != data)
            if is_pooled and is_own and any(map(has_weights, path)):
                gated[node.outputs[0]] = data
                names += [each.name for each in (*path, node)]
    if not gated:
        return None
    text = (
        f"Remove squeeze-and-excite, in {counted(len(gated), 'place')}. Each takes several small"
        " steps, and keeps a block's convs apart"
    )
    changed = _rewired(model, "Identity", gated)
    return Change("squeeze_and_excite", text, changed, names)


def whole_planes(model: Model, graph: Graph) -> Change | None:
    """Channel counts rounded down to a multiple of 16, where only convs fix them."""
    constants = ChainMap(dict(graph.constants), dict(model.initializers))
    groups, widths = _channel_groups(model, constants)
    narrower = {
        leader: width - width % FRACTAL_ROWS
        for leader, width in widths.items()
        if width > FRACTAL_ROWS and width % FRACTAL_ROWS
    }
    if not narrower:
        return None
    emitter, nodes, shrinks = _emitter(model), [], {}
    for node in model.nodes:
        source, result = (groups.leader([*names, ""][0]) for names in (node.reads, node.writes))
        if source in narrower or result in narrower:
            cut = {each: (widths[each], narrower[each]) for each in {source, result} & {*narrower}}
            shrinks[node.name] = max(FRACTAL_ROWS / (new + FRACTAL_ROWS) for _, new in cut.values())
            node = _narrowed(node, cut.get(source), cut.get(result), constants, emitter)
        nodes.append(node)
    counts = sorted({(widths[leader], new) for leader, new in narrower.items()})
    text = (
        f"Round channel counts down: {abridge([f'{old} to {new}' for old, new in counts], 4)}."
        f" The Cube pads each to a multiple of {FRACTAL_ROWS}"
    )
    initializers = {**model.initializers, **emitter.constants}
    changed = replace(model, nodes=tuple(nodes), initializers=initializers)
    return Change("channels", text, changed, list(shrinks), shrinks)


CHANGES: Sequence[Callable[[Model, Graph], Change | None]] = (
    plain_activations,
    no_squeeze_and_excite,
    whole_planes,
)


def _leaves(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield from _leaves(step.parts) if step.parts else [step]


def _emitter(model: Model) -> Emitter:
    tensors = (name for node in model.nodes for name in (*node.reads, *node.writes))
    return Emitter(model.registry, Names({*tensors, *model.initializers, *model.op_types}))


def _rewired(model: Model, op_type: str, sources: Mapping[str, str]) -> Model:
    """The model in which each of these tensors is one operator's result on its source."""
    emitter = _emitter(model)

    def rewired(node: Node) -> Node:
        if (result := [*node.writes, ""][0]) not in sources:
            return node
        return emitter.add(op_type, [sources[result]], result, node.name)

    return replace(model, nodes=tuple(map(rewired, model.nodes)))


def _channel_groups(
    model: Model, constants: Mapping[str, Array]
) -> tuple[DisjointSets, dict[str, int]]:
    """The tensors that must have the same channels, and the count of each group that may change."""
    groups, widths = DisjointSets(), {}
    fixed = [value.name for value in (*model.inputs, *model.outputs)]
    for node in model.nodes:
        tensors = [name for name in (*node.reads, *node.writes) if name not in constants]
        op = onnx_op(node)
        is_alike = node.op_type in _KEEP_CHANNELS or (op and op.axes is no_axes and not op.reshapes)
        if node.op_type == "Conv" and len(tensors) == 2 and node.inputs[1] in constants:
            count, (outputs, each) = (
                node.attributes.get("group", 1),
                constants[node.inputs[1]].shape[:2],
            )
            widths[node.outputs[0]] = outputs
            if count == 1:
                continue
            is_alike = (outputs, each) == (count, 1)
        if is_alike:
            for name in tensors:
                groups.join(name, tensors[0])
        else:
            fixed += tensors
    found = {groups.leader(name): width for name, width in widths.items()}
    # Counts differ within a group where one tensor is broadcast over the other's channels.
    fixed += [name for name, width in widths.items() if found[groups.leader(name)] != width]
    kept = {*map(groups.leader, fixed)}
    return groups, {leader: width for leader, width in found.items() if leader not in kept}


def _narrowed(
    node: Node,
    source: tuple[int, int] | None,
    result: tuple[int, int] | None,
    constants: Mapping[str, Array],
    emitter: Emitter,
) -> Node:
    """A node with its constants cut to fit. Each side has its old and new channel counts."""
    is_depthwise = node.attributes.get("group", 1) > 1

    def cut(name: str) -> str:
        if name not in constants:
            return name
        value = constants[name]
        if node.op_type == "Conv" and value.ndim > 1:
            value = value[: result and result[1], : source and source[1]]
        elif result and result[0] in value.shape:
            value = value.take(range(result[1]), value.shape.index(result[0]))
        return emitter.constant(name, np.ascontiguousarray(value).reshape(value.shape))

    groups = {"group": result[1]} if is_depthwise and result else {}
    return replace(
        node, inputs=tuple(map(cut, node.inputs)), attributes={**node.attributes, **groups}
    )
