"""Computing one node."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, Values
from im2cube.graph.context import NodeContext, Unhandled, blame
from im2cube.graph.model import Node
from im2cube.graph.tensors import Tensor
from im2cube.reference import arithmetic, control, movement, sliding

Function: TypeAlias = Callable[[NodeContext], Array | list[Array]]

_ARITHMETIC: dict[str, Function] = {**arithmetic.FUNCTIONS, **sliding.FUNCTIONS}
FUNCTIONS: dict[str, Function] = {**_ARITHMETIC, **movement.FUNCTIONS}


def evaluate_node(node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    """`inputs` are the values of `node.inputs`, then of `node.captures`.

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
    function = FUNCTIONS.get(node.op_type)
    if function is None or not all(isinstance(value, np.ndarray) for value in values.values()):
        raise Unhandled
    dtype = values[node.inputs[0]].dtype
    computes = node.op_type in _ARITHMETIC
    if computes:  # 16-bit floats are rounded once, at the end
        values = {
            name: value.astype(FLOAT32) if value.dtype in (FLOAT16, BFLOAT16) else value
            for name, value in values.items()
        }
    tensors = {name: Tensor(value.shape, value.dtype) for name, value in values.items()}
    result = function(NodeContext(node, tensors, values))
    results = result if isinstance(result, list) else [result]
    return [np.asarray(each, dtype if computes else None, order="C") for each in results]
