"""If, Loop, Scan and SequenceMap. Their bodies run as any other nodes do."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx

from im2cube.common.arrays import Array, Values
from im2cube.errors import ModelError
from im2cube.model import Body, Evaluate, Node
from im2cube.model.protos import to_value_info


def _call(body: Body, arguments: Sequence[Any], outer: Values, evaluate: Evaluate) -> list[Array]:
    if len(arguments) != len(body.inputs):
        raise ModelError(f"its body must have {len(arguments)} inputs; got {len(body.inputs)}")
    values = {**outer, **body.constants, **dict(zip(body.inputs, arguments, strict=True))}
    for node in body.nodes:
        inputs = [values[name] if name else None for name in node.inputs + node.captures]
        values.update(zip(node.outputs, evaluate(node, inputs), strict=False))
    return [values[name] for name in body.outputs]


def _stack(turns: Sequence[Array], declared: onnx.ValueInfoProto, axis: int = 0) -> Array:
    """A scan output, stacked from each turn's.

    With no turns, only the file says what type and shape each would have had.
    """
    if turns:
        return np.stack(turns, axis)
    info = to_value_info(declared)
    sizes = [size if isinstance(size, int) else 0 for size in info.shape]
    return np.moveaxis(np.empty((0, *sizes), info.dtype), 0, axis)


def _if(node: Node, values: Values, evaluate: Evaluate) -> list[Array]:
    branch = "then_branch" if values[node.inputs[0]].item() else "else_branch"
    return _call(node.bodies[branch], [], values, evaluate)


def _loop(node: Node, values: Values, evaluate: Evaluate) -> list[Array]:
    limit, condition, *names = node.inputs
    carried, going = [values[name] for name in names], values.get(condition, np.array(True))
    declared = node.attributes["body"].output[1 + len(names) :]
    scans: list[list[Array]] = [[] for _ in declared]
    for turn in range(values[limit].item()) if limit else count():
        if not going.item():
            break
        arguments = [np.array(turn, np.int64), going, *carried]
        going, *results = _call(node.bodies["body"], arguments, values, evaluate)
        carried = results[: len(names)]
        for scan, result in zip(scans, results[len(names) :], strict=True):
            scan.append(result)
    return [*carried, *map(_stack, scans, declared)]


def _scan(node: Node, values: Values, evaluate: Evaluate) -> list[Array]:
    if node.opset < 9:
        raise ModelError("Scan is supported from opset 9: use onnx.version_converter")

    def setting(name: str, index: int) -> int:
        return int(node.attributes[name][index]) if name in node.attributes else 0

    def in_order(items: Any, name: str, index: int) -> Any:
        return items[::-1] if setting(name, index) else items

    states = len(node.inputs) - node.attributes["num_scan_inputs"]
    inputs = [values[name] for name in node.inputs]
    carried, declared = inputs[:states], node.attributes["body"].output[states:]
    scanned = [
        in_order(np.moveaxis(x, setting("scan_input_axes", at), 0), "scan_input_directions", at)
        for at, x in enumerate(inputs[states:])
    ]
    scans: list[list[Array]] = [[] for _ in declared]
    for items in zip(*scanned, strict=True):
        results = _call(node.bodies["body"], [*carried, *map(np.array, items)], values, evaluate)
        carried = results[:states]
        for scan, result in zip(scans, results[states:], strict=True):
            scan.append(result)
    return carried + [
        _stack(in_order(scan, "scan_output_directions", at), info, setting("scan_output_axes", at))
        for at, (scan, info) in enumerate(zip(scans, declared, strict=True))
    ]


def _sequence_map(node: Node, values: Values, evaluate: Evaluate) -> list[Any]:
    inputs = [values[name] for name in node.inputs]
    turns = [
        _call(
            node.bodies["body"],
            [each if isinstance(each, np.ndarray) else each[turn] for each in inputs],
            values,
            evaluate,
        )
        for turn in range(len(inputs[0]))
    ]
    return [[results[index] for results in turns] for index in range(len(node.outputs))]


FUNCTIONS: dict[str, Callable[[Node, Values, Evaluate], list[Array]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
