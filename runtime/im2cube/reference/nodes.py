"""Computing one node."""

from collections.abc import Mapping, Sequence

import numpy as np

from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, Values
from im2cube.model import Node, NodeContext, Registry, Tensor, Unhandled, blame
from im2cube.reference import control
from im2cube.reference.ops import ReferenceOp

_HALVES = {FLOAT16, BFLOAT16}


def reference_ops(registry: Registry) -> Mapping[str, ReferenceOp]:
    """The registry's NumPy functions, by operator type. The rest are left to `onnx.reference`."""
    return registry.by_op_type("im2cube.reference.ops", "REFERENCE_OPS")


def evaluate_node(node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    """The node's outputs, from the values of `node.inputs` and then of `node.captures`.

    Outputs that only training uses may be left off the end.
    """
    pairs = zip(node.inputs + node.captures, inputs, strict=True)
    values = {name: value for name, value in pairs if value is not None}
    with blame(node), np.errstate(all="ignore"):
        if node.op_type in control.FUNCTIONS:
            return control.FUNCTIONS[node.op_type](node, values, evaluate_node)
        try:
            return _evaluate(node, values)
        except Unhandled:
            from im2cube.reference import standard  # onnx.reference is slow to import

            return standard.evaluate(node, values)


def _evaluate(node: Node, values: Values) -> list[Array]:
    op = reference_ops(node.registry).get(node.op_type)
    if op is None or not all(isinstance(value, np.ndarray) for value in values.values()):
        raise Unhandled
    dtype = values[node.inputs[0]].dtype
    tensors = {name: Tensor(value.shape, value.dtype) for name, value in values.items()}
    if op.is_arithmetic:  # 16-bit floats are rounded once, at the end
        values = {
            name: value.astype(FLOAT32) if value.dtype in _HALVES else value
            for name, value in values.items()
        }
    result = op.function(NodeContext(node, tensors, values))
    first, *others = result if isinstance(result, list) else [result]
    first = np.asarray(first, dtype if op.is_arithmetic else None, order="C")
    return [first, *(np.asarray(each, order="C") for each in others)]
