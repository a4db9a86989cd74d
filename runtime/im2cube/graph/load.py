"""Loading and checking a model."""

import os
from collections.abc import Mapping, Sequence

import onnx

from im2cube.common.arrays import Array
from im2cube.errors import InputError, ModelError
from im2cube.graph.ops.quantize import check_width
from im2cube.graph.registry import import_node
from im2cube.graph.support import check_operators
from im2cube.model import Model, Node, NodeContext, Tensor, ValueInfo, blame
from im2cube.model.feeds import static_inputs
from im2cube.model.limits import check_size
from im2cube.model.node_reader import NodeReader
from im2cube.model.protos import domain_of, to_value_info
from im2cube.model.read import read_proto


def load_model(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto | Model, *, check_shapes: bool = True
) -> Model:
    """Read and check a model. Its Constant nodes become initializers."""
    if isinstance(source, Model):
        return source
    try:
        model = _to_model(read_proto(source))
        if check_shapes:
            _check_fixed_shapes(model)
    except InputError as error:  # a size past its limit, which here is the file's fault
        raise ModelError(str(error)) from None
    return model


def _to_model(proto: onnx.ModelProto) -> Model:
    graph = proto.graph
    opsets = {domain_of(entry): entry.version for entry in proto.opset_import}
    check_operators(graph.node, opsets)
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [to_value_info(value) for value in graph.input if value.name not in weights]
    given = {value.name for value in inputs}
    nodes, initializers = NodeReader(graph, opsets).read(graph, given)
    outputs = tuple(to_value_info(value) for value in graph.output)
    _check_outputs(outputs, given.union(initializers, *(node.writes for node in nodes)))
    _check_widths(nodes, {**initializers, **{value.name: value for value in inputs}})
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    static = static_inputs({value.name: len(value.shape) for value in inputs}, nodes)
    return Model(tuple(inputs), outputs, nodes, initializers, metadata, static)


def _check_outputs(outputs: Sequence[ValueInfo], defined: set[str]) -> None:
    if not outputs:
        raise ModelError("the model has no outputs")
    for output in outputs:
        if output.name not in defined:
            raise ModelError(f"no node writes the model's output {output.name!r}")


def _check_widths(nodes: Sequence[Node], typed: Mapping[str, Array | ValueInfo]) -> None:
    """Refuses on opening what a quantizer's importer would refuse only once shapes are known."""
    for node in nodes:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            integers = node.inputs[2:] if node.op_type == "QuantizeLinear" else node.inputs[::2]
            with blame(node):
                for name in typed.keys() & integers:
                    check_width(typed[name].dtype)


def _check_fixed_shapes(model: Model) -> None:
    """Imports the nodes whose shapes are fixed, so that their faults show on opening."""
    tensors = {name: Tensor(array.shape, array.dtype) for name, array in model.initializers.items()}
    for value in model.inputs:
        sizes = tuple(size for size in value.shape if isinstance(size, int))
        if value.ranked and len(sizes) == len(value.shape):
            check_size(f"input {value.name!r}", sizes, value.dtype)
            tensors[value.name] = Tensor(sizes, value.dtype)
    for node in model.nodes:
        if all(name in tensors for name in node.reads):
            context = NodeContext(node, tensors, model.initializers)
            if imported := import_node(context):
                tensors.update(imported.tensors(context))
