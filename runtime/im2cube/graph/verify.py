"""Checks of a graph: what holds between any two passes, and what a pass may require or ensure.

Each check yields a sentence for each fault that it finds. Ordinary planning runs none of them.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from im2cube.common.arrays import QUANTIZED_TYPES
from im2cube.graph import Graph, HostOperator, Step
from im2cube.graph.editor import Editor
from im2cube.graph.node_flow import has_weights
from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.weighted import dequantizes
from im2cube.model.inference import UNKNOWN

Check: TypeAlias = Callable[[Graph], Iterator[str]]


class BrokenGraph(AssertionError):
    """A graph that fails a check. That is the fault of a pass, and never of the user's model."""


def verify(graph: Graph, *checks: Check, where: str = "") -> None:
    """Raises `BrokenGraph` unless the graph is well formed, and passes these further checks."""
    for check in (known_names, written_in_order, whole_parts, quantized_on_integers, *checks):
        if faults := list(check(graph)):
            raise BrokenGraph(f"{check.__name__} fails {where}".strip() + f": {'; '.join(faults)}")


def known_names(graph: Graph) -> Iterator[str]:
    """Every tensor and node that the graph mentions is in its tables."""
    names, nodes = {*graph.inputs, *graph.outputs}, set[str]()
    for step in _with_parts(graph):
        names.update(step.inputs + step.outputs)
        nodes.update(step.nodes)
        if not step.outputs or not step.nodes:
            yield f"{_name(step)} has no outputs or no nodes"
    yield from (f"no node is named {name!r}" for name in nodes.difference(graph.op_types))
    yield from (f"no tensor is named {name!r}" for name in names.difference(graph.tensors))


def written_in_order(graph: Graph) -> Iterator[str]:
    """Every tensor has one source, which comes before its readers, and outputs have one too."""
    known = {*graph.inputs, *graph.constants}
    for step in graph.steps:
        for name in step.inputs:
            if name not in known:
                yield f"{_name(step)} reads {name!r} before it is written"
        for name in step.outputs:
            if name in known:
                yield f"{_name(step)} writes {name!r} a second time"
            known.add(name)
    yield from (f"nothing writes the output {name!r}" for name in {*graph.outputs} - known)


def whole_parts(graph: Graph) -> Iterator[str]:
    """The parts of a fused step can run in its place: they read and write what it does."""
    for step in _with_parts(graph):
        read = {name for part in step.parts for name in part.inputs}
        inner = {name for part in step.parts[:-1] for name in part.outputs}
        if step.parts and (read - inner, step.parts[-1].outputs) != ({*step.inputs}, step.outputs):
            yield f"the parts of {_name(step)} read or write other tensors than it does"


def quantized_on_integers(graph: Graph) -> Iterator[str]:
    """A quantized step reads and writes 8-bit tensors whose scales are known.

    One that dequantizes may have a residual and a result in floats.
    """
    for step in _with_parts(graph):
        names = step.inputs + step.outputs if step.is_quantized else ()
        for name in names[:1] if dequantizes(step) else names:
            tensor = graph.tensors[name]
            has_scale = tensor.dtype in QUANTIZED_TYPES and tensor.quantization
            if not has_scale and name not in graph.constants:
                yield f"{_name(step)} is quantized, but {name!r} is not"


def one_node_each(graph: Graph) -> Iterator[str]:
    """No step has been merged with another."""
    return (f"{_name(step)} is several nodes" for step in graph.steps if len(step.nodes) > 1)


def weights_meet_shapes(graph: Graph) -> Iterator[str]:
    """No node with weights reads a tensor of unknown shape, unless a feed is no tensor at all."""
    if any(graph.tensors[name] is UNKNOWN for name in graph.inputs):
        return
    nodes = {node.name: node for node in graph.nodes}
    for step in graph.steps:
        is_unknown = any(graph.tensors[name] is UNKNOWN for name in step.inputs)
        if is_unknown and has_weights(nodes[step.nodes[0]]):
            yield f"{_name(step)} has weights, and an input of unknown shape"


def decomposed_for_devices(graph: Graph) -> Iterator[str]:
    """No part of a decomposed node is an operator that only the host has."""
    for step in graph.steps:
        if isinstance(step.op, HostOperator) and step.nodes[0] in graph.decomposed:
            yield f"{_name(step)} is part of a decomposed node"


def scales_agree(graph: Graph) -> Iterator[str]:
    """The tensor of a Quantize or a Dequantize has that step's scale, or none if two disagree."""
    for step in graph.steps:
        if isinstance(step.op, Quantize | Dequantize):
            name = step.outputs[0] if isinstance(step.op, Quantize) else step.inputs[0]
            if graph.tensors[name].quantization not in (None, step.op.quantization):
                yield f"{name!r} has another scale than {_name(step)}"


def onnx_layout(graph: Graph) -> Iterator[str]:
    """Every tensor has its axes in ONNX's order, so that a node's attributes still apply."""
    return (f"{name!r} is transposed" for name, tensor in graph.tensors.items() if tensor.axes)


def no_double_reshapes(graph: Graph) -> Iterator[str]:
    """No Reshape follows another that it could be merged with."""
    editor = Editor(graph)
    for step in graph.steps:
        source = editor.source(step.inputs[0]) if isinstance(step.op, Reshape) else None
        if source and isinstance(source.op, Reshape):
            yield f"{_name(step)} follows {_name(source)}"


def no_epilogues(graph: Graph) -> Iterator[str]:
    """No step has taken in a residual add or an activation, which a scale cannot pass through."""
    return (f"{_name(step)} has an epilogue" for step in graph.steps if step.parts)


def no_quantized_steps(graph: Graph) -> Iterator[str]:
    """Every step still computes in float, between its quantizers."""
    return (f"{_name(step)} is quantized" for step in graph.steps if step.is_quantized)


def typed(graph: Graph) -> Iterator[str]:
    """Every step and part has types, but for those that only the host has."""
    for step in _with_parts(graph):
        if not step.assigned_types and not isinstance(step.op, HostOperator):
            yield f"{_name(step)} has no types"


def no_host_steps(graph: Graph) -> Iterator[str]:
    """No step is an operator that only the host has."""
    return (
        f"{_name(step)} is for the host"
        for step in graph.steps
        if isinstance(step.op, HostOperator)
    )


def no_gaps(graph: Graph) -> Iterator[str]:
    """No tensor has gaps in its channels."""
    return (f"{name!r} has gaps" for name, tensor in graph.tensors.items() if tensor.channels)


def no_gaps_at_edges(graph: Graph) -> Iterator[str]:
    """The graph's inputs and outputs have no gaps in their channels."""
    edges = graph.inputs + graph.outputs
    return (f"{name!r} has gaps" for name in edges if graph.tensors[name].channels)


def _with_parts(graph: Graph) -> Iterator[Step]:
    steps = list(graph.steps)
    for step in steps:
        steps += step.parts
        yield step


def _name(step: Step) -> str:
    return f"{type(step.op).__name__} ({', '.join(step.nodes)})"
