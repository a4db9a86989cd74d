"""ONNX's own checks and shape inference, for nodes that no importer covers."""

import numpy as np
import onnx

from im2cube.errors import ModelError
from im2cube.model import NodeContext, Tensor, blame
from im2cube.model.limits import check_size
from im2cube.model.protos import from_node, to_dtype

# Stands for a value that only the host ever holds: a sequence, or a tensor shaped by its data.
UNKNOWN = Tensor((0,), np.dtype(object))
_LONGEST_SETTING = 64  # elements; longer constants are weights, which decide no shape
# ONNX would infer their shapes from what the file declares, which another batch size outdates.
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")


class Inference:
    """Infers the outputs of one graph's nodes, which it is given in running order."""

    def __init__(self) -> None:
        self._partial: dict[str, onnx.TypeProto] = {}  # what is known of UNKNOWN tensors

    def outputs(self, context: NodeContext) -> dict[str, Tensor]:
        with blame(context.node):
            types = self._infer(context)
            tensors = {name: _to_tensor(types.get(name)) for name in context.node.writes}
        self._partial |= {name: types[name] for name in types if tensors.get(name) is UNKNOWN}
        return tensors

    def _infer(self, context: NodeContext) -> dict[str, onnx.TypeProto]:
        node = context.node
        types = {name: self._type(name, context.tensors[name]) for name in node.reads}
        typed = all(each.WhichOneof("value") for each in types.values())
        if (
            not typed
            or node.op_type in _CONTROL_FLOW
            or not onnx.defs.has(node.op_type, node.opset, node.domain)
        ):
            return {}
        settings = {
            name: onnx.numpy_helper.from_array(value)
            for name in node.reads
            if (value := context.constants.get(name)) is not None and value.size <= _LONGEST_SETTING
        }
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, node.opset, node.domain),
                from_node(node),
                types,
                settings,
                opset_imports=[onnx.helper.make_opsetid(node.domain, node.opset)],
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(str(error).strip().partition("\n")[0]) from error
        if node.op_type == "GroupNormalization":  # onnx 1.19 checks it, but infers nothing
            inferred[node.outputs[0]] = types[node.inputs[0]]
        return inferred

    def _type(self, name: str, tensor: Tensor) -> onnx.TypeProto:
        if tensor is UNKNOWN:
            return self._partial.get(name, onnx.TypeProto())
        element_type = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return onnx.helper.make_tensor_type_proto(element_type, tensor.shape)


def _to_tensor(proto: onnx.TypeProto | None) -> Tensor:
    if proto is None or not proto.tensor_type.HasField("shape") or not proto.tensor_type.elem_type:
        return UNKNOWN
    dims = proto.tensor_type.shape.dim
    if not all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return UNKNOWN
    tensor = Tensor(tuple(dim.dim_value for dim in dims), to_dtype(proto.tensor_type.elem_type))
    check_size("the output", tensor.shape, tensor.dtype)
    return tensor
