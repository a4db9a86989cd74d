"""Computing one node."""

from collections.abc import Sequence

import numpy as np

from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, Values
from im2cube.model import Node, NodeContext, Tensor, Unhandled, blame
from im2cube.reference import (
    control,
    elementwise,
    movement,
    quantized,
    recurrent,
    reductions,
    resampling,
    selection,
    sliding,
)

_MODULES = (elementwise, movement, quantized, recurrent, reductions, resampling, selection, sliding)


def _table(name: str) -> dict[str, elementwise.Function]:
    return {key: each for module in _MODULES for key, each in getattr(module, name, {}).items()}


# ARITHMETIC computes 16-bit floats in float32, and its first result takes the first input's type.
_ARITHMETIC = _table("ARITHMETIC")
FUNCTIONS = {**_ARITHMETIC, **_table("EXACT")}

_HALVES = {FLOAT16, BFLOAT16}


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
    tensors = {name: Tensor(value.shape, value.dtype) for name, value in values.items()}
    if computes:  # 16-bit floats are rounded once, at the end
        values = {
            name: value.astype(FLOAT32) if value.dtype in _HALVES else value
            for name, value in values.items()
        }
    result = function(NodeContext(node, tensors, values))
    first, *others = result if isinstance(result, list) else [result]
    first = np.asarray(first, dtype if computes else None, order="C")
    return [first, *(np.asarray(each, order="C") for each in others)]
