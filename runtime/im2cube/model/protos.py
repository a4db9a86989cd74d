"""Conversions between ONNX's protobuf messages and plain data."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx

from im2cube.common.arrays import Array, DType
from im2cube.errors import ModelError
from im2cube.model.limits import check_size
from im2cube.model.model import Node, ValueInfo
from im2cube.model.registry import Registry


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those in their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def to_dtype(element_type: int) -> DType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise ModelError(f"ONNX has no element type {element_type}") from None


def to_array(tensor: onnx.TensorProto) -> Array:
    check_size(f"tensor {tensor.name!r}", tensor.dims, to_dtype(tensor.data_type))
    try:
        array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise ModelError(
            f"tensor {tensor.name!r} is corrupt: its data does not fit shape {list(tensor.dims)}"
        ) from error
    array.flags.writeable = False
    return array


def to_value_info(value: onnx.ValueInfoProto) -> ValueInfo:
    if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
        raise ModelError(f"inputs and outputs must be tensors; {value.name!r} has {kind}")
    tensor = value.type.tensor_type
    # Outputs that were added to a graph by name alone have no type.
    element_type = tensor.elem_type or onnx.TensorProto.FLOAT
    dtype = to_dtype(element_type)
    type_name = onnx.TensorProto.DataType.Name(element_type).lower()
    shape = [_to_size(dim) for dim in tensor.shape.dim]
    return ValueInfo(value.name, shape, f"tensor({type_name})", dtype, tensor.HasField("shape"))


def _to_size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:  # Paddle writes -1 for a dynamic size
        return dim.dim_value
    return dim.dim_param or None


def to_node(proto: onnx.NodeProto, name: str, opset: int, registry: Registry) -> Node:
    """The message as a `Node`, without the bodies that `NodeReader` adds."""
    return Node(
        name,
        proto.op_type,
        domain_of(proto),
        tuple(proto.input),
        tuple(proto.output),
        {attribute.name: _to_value(attribute) for attribute in proto.attribute},
        opset,
        registry,
        encoded=proto.SerializeToString(),
    )


def _to_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return to_array(value) if isinstance(value, onnx.TensorProto) else value


def from_node(node: Node) -> onnx.NodeProto:
    proto: onnx.NodeProto = onnx.NodeProto.FromString(node.encoded)
    proto.name, proto.domain = node.name, node.domain
    proto.input[:], proto.output[:] = node.inputs, node.outputs
    return proto
