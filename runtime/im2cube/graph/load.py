"""Loading and checking a model."""

import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx

from im2cube.common.arrays import Array
from im2cube.errors import InputError, ModelError
from im2cube.graph.context import NodeContext
from im2cube.graph.limits import check_size
from im2cube.graph.model import DOMAIN_VERSION, Model, Node, ValueInfo
from im2cube.graph.names import Names
from im2cube.graph.order import sort_nodes
from im2cube.graph.protos import domain_of, to_array, to_node, to_value_info
from im2cube.graph.read import read_proto
from im2cube.graph.registry import import_node, onnx_op
from im2cube.graph.rewrites import rewrite
from im2cube.graph.support import check_operators
from im2cube.graph.tensors import Tensor

_CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def load_model(source: str | os.PathLike[str] | bytes | onnx.ModelProto | Model) -> Model:
    """Read and check a model. Its Constant nodes become initializers."""
    if isinstance(source, Model):
        return source
    try:
        model = _to_model(read_proto(source))
        _check_fixed_shapes(model)
    except InputError as error:  # a size past its limit, which here is the file's fault
        raise ModelError(str(error)) from None
    return model


def _to_model(proto: onnx.ModelProto) -> Model:
    graph = proto.graph
    opsets = {domain_of(entry): entry.version for entry in proto.opset_import}
    check_operators(graph.node, opsets)
    if graph.sparse_initializer:
        raise ModelError("sparse initializers are not supported; save the weights dense")
    initializers = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    inputs = [to_value_info(value) for value in graph.input if value.name not in initializers]
    given = {*initializers, *(value.name for value in inputs)}
    nodes = []
    for node in sort_nodes(_to_nodes(graph, opsets), given):
        if (value := _constant_value(node)) is None:
            nodes.append(node)
        else:
            initializers[node.outputs[0]] = value
    outputs = tuple(to_value_info(value) for value in graph.output)
    _check_outputs(outputs, given.union(initializers, *(node.writes for node in nodes)))
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    static_inputs = _static_inputs(inputs, nodes)
    return Model(tuple(inputs), outputs, tuple(nodes), initializers, metadata, static_inputs)


def _to_nodes(graph: onnx.GraphProto, opsets: Mapping[str, int]) -> list[Node]:
    """A node with no name is like Conv_3, by its place."""
    node_names = Names(proto.name for proto in graph.node)
    tensor_names = Names(name for proto in graph.node for name in (*proto.input, *proto.output))
    nodes = []
    for index, proto in enumerate(graph.node):
        name = (
            node_names.claim(proto.name)
            if proto.name
            else node_names.new(f"{proto.op_type}_{index}")
        )
        node = to_node(proto, name, opsets.get(domain_of(proto), DOMAIN_VERSION))
        nodes += rewrite(node, node_names, tensor_names)
    return nodes


def _constant_value(node: Node) -> Array | None:
    if node.op_type == "Constant" and node.outputs:
        for name, dtype in _CONSTANT_TYPES.items():
            if name in node.attributes:
                value = np.asarray(node.attributes[name], dtype)
                value.flags.writeable = False
                return value
    return None


def _check_outputs(outputs: Sequence[ValueInfo], defined: set[str]) -> None:
    if not outputs:
        raise ModelError("the model has no outputs")
    for output in outputs:
        if output.name not in defined:
            raise ModelError(f"no node writes the model's output {output.name!r}")


def _static_inputs(inputs: Sequence[ValueInfo], nodes: Iterable[Node]) -> tuple[str, ...]:
    """Inputs that are only ever read as weights or settings, by nodes that work on other data."""
    ranks = {value.name: len(value.shape) for value in inputs}
    varying = set(ranks)
    parameters: set[str] = set()
    data: set[str] = set()
    for node in nodes:
        reads = node.reads
        if varying.isdisjoint(reads):
            continue
        op = onnx_op(node)
        parametric = op is not None and op.is_parametric and reads[0] in varying
        if node.op_type == "MatMul":
            parametric = parametric and ranks.get(reads[-1]) == 2
        data.update(reads[:1] if parametric else reads)
        parameters.update(reads[1:])
        varying.update(node.writes)
    return tuple(name for name in ranks if name in parameters and name not in data)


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
