"""The float model as `quantize` needs it: in float32 inside, and in an opset that is new enough."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from im2cube.errors import ModelError
from im2cube.graph.load import load_model
from im2cube.model import Model, Names
from im2cube.model.protos import domain_of, nested_nodes, subgraphs
from im2cube.model.read import OnnxSource, read_proto
from im2cube.opening import onnx_source
from im2cube.quantize.writer import OLDEST_OPSET

_QUANTIZERS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def read_float_model(source: OnnxSource) -> tuple[onnx.ModelProto, Model]:
    """The float model and its proto, converted to an opset that has all that will be written."""
    proto = read_proto(onnx_source(source))
    model = load_model(proto)
    if not _QUANTIZERS.isdisjoint(model.op_types.values()):
        raise ModelError("the model is quantized already; give the float model that it came from")
    if model.static_inputs:
        raise ModelError(
            f"input {model.static_inputs[0]!r} is a weight or a setting; make it an initializer to"
            " quantize the model"
        )
    if (wide := _in_float32(proto)) != proto:
        proto, model = wide, load_model(wide)
    opset = next((each.version for each in proto.opset_import if not domain_of(each)), 0)
    # onnxruntime's fused operators are read as standard ones, which may be newer than the file.
    standard = {node.op_type for node in model.nodes if not node.domain}
    needed = OLDEST_OPSET
    while not all(onnx.defs.has(op_type, needed) for op_type in standard):
        needed += 1
    if opset >= needed:
        return proto, model
    try:
        proto = onnx.version_converter.convert_version(proto, needed)
    except (
        RuntimeError,
        onnx.shape_inference.InferenceError,
        onnx.version_converter.ConvertError,
    ) as error:
        raise ModelError(
            f"a quantized model needs opset {needed}, and ONNX cannot convert this one from"
            f" {opset}; export it again: {str(error).strip().splitlines()[-1]}"
        ) from error
    return proto, load_model(proto)


def _in_float32(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that computes in float32. Its 16-bit inputs and outputs stay, behind Casts."""
    wide = onnx.ModelProto()
    wide.CopyFrom(proto)
    graph, nodes = wide.graph, list(nested_nodes(wide.graph.node))
    constants = {tensor.name for tensor in graph.initializer}
    names = Names({*constants, *(name for node in nodes for name in (*node.input, *node.output))})
    inputs, outputs = (
        [v for v in values if v.type.tensor_type.elem_type in _HALVES and v.name not in constants]
        for values in (graph.input, graph.output)
    )
    inner = {value.name: names.new(f"{value.name}_fp32") for value in (*inputs, *outputs)}
    _widen(graph, [value for value in (*graph.input, *graph.output) if value.name in constants])
    for node in nodes:
        node.input[:] = [inner.get(name, name) for name in node.input]
        node.output[:] = [inner.get(name, name) for name in node.output]
    for value in inputs:
        cast = helper.make_node("Cast", [value.name], [inner[value.name]], to=TensorProto.FLOAT)
        graph.node.insert(0, cast)
    for value in (each for each in outputs if each not in inputs):
        narrow = value.type.tensor_type.elem_type
        graph.node.append(helper.make_node("Cast", [inner[value.name]], [value.name], to=narrow))
    return wide


def _widen(graph: onnx.GraphProto, declared: list[onnx.ValueInfoProto]) -> None:
    """Turns a graph's 16-bit constants, Casts and `declared` values into float32 ones."""
    tensors = list(graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            tensors += [attribute.t] if attribute.HasField("t") else []
            if attribute.name in ("to", "dtype") and attribute.i in _HALVES:
                attribute.i = TensorProto.FLOAT
        for body in subgraphs(node):
            _widen(body, [*body.input, *body.output])
    for tensor in (each for each in tensors if each.data_type in _HALVES):
        values = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for value in (*declared, *graph.value_info):
        if value.type.tensor_type.elem_type in _HALVES:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
