"""The rest of the standard, through onnx.reference."""

from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_scatter_elements

from im2cube.common.arrays import Array, Values
from im2cube.errors import ModelError
from im2cube.model import Node
from im2cube.model.protos import from_node


def evaluate(node: Node, values: Values) -> list[Array]:
    try:
        results = _evaluator(node, values).run(None, dict(values))
    except MemoryError:
        raise
    except Exception:  # it raises all kinds, and their texts are about its own code
        given = ", ".join(map(_describe, values.values()))
        raise ModelError(
            f"it is invalid for these inputs, or im2cube lacks this form of it: {given}"
        ) from None
    named = dict(zip(node.writes, results, strict=True))
    return [_contiguous(named.get(name)) for name in node.outputs]


def _describe(value: object) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else "a sequence"


def _contiguous(value: Any) -> Any:
    return np.asarray(value, order="C") if isinstance(value, np.ndarray | np.generic) else value


def _value_info(name: str, value: object = None) -> onnx.ValueInfoProto:
    if not isinstance(value, np.ndarray):
        return onnx.helper.make_empty_tensor_value_info(name)
    element_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, element_type, [None] * value.ndim)


def _evaluator(node: Node, values: Values) -> ReferenceEvaluator:
    inputs = [_value_info(name, value) for name, value in values.items()]
    outputs = [_value_info(name) for name in node.writes]
    graph = onnx.helper.make_graph([from_node(node)], node.name, inputs, outputs)
    opsets = {"": onnx.defs.onnx_opset_version(), node.domain: node.opset}
    return ReferenceEvaluator(graph, opsets=opsets, new_ops=[Scatter])


class Scatter(op_scatter_elements.ScatterElements):
    """ScatterElements under its name before opset 11, which onnx.reference lacks."""

    op_domain = ""
