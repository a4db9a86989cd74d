"""The rest of the standard, through onnx.reference."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_loop, op_scatter_elements

from im2cube.common.arrays import Array, Values
from im2cube.errors import Error, ModelError
from im2cube.graph.model import DOMAIN, DOMAIN_VERSION, Evaluate, Node
from im2cube.graph.protos import from_node, subgraphs, to_node
from im2cube.graph.registry import onnx_ops


def evaluate(node: Node, values: Values, own: Mapping[str, Evaluate]) -> list[Array]:
    """`own` has our operators, which replace ONNX's inside an If, a Loop or a Scan."""
    try:
        results = _evaluator(node, values, own).run(None, dict(values))
    except (Error, MemoryError):
        raise
    except Exception as error:  # it raises all kinds, for bad inputs and for what it lacks
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"onnx.reference cannot compute it: {cause}") from error
    named = dict(zip(node.writes, results, strict=True))
    return [_contiguous(named.get(name)) for name in node.outputs]


def _contiguous(value: Any) -> Any:
    return np.asarray(value, order="C") if isinstance(value, np.ndarray | np.generic) else value


def _value_info(name: str, value: object = None) -> onnx.ValueInfoProto:
    if not isinstance(value, np.ndarray):
        return onnx.helper.make_empty_tensor_value_info(name)
    element_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, element_type, [None] * value.ndim)


def _evaluator(node: Node, values: Values, own: Mapping[str, Evaluate]) -> ReferenceEvaluator:
    proto = from_node(node)
    inputs = [_value_info(name, value) for name, value in values.items()]
    outputs = [_value_info(name) for name in node.writes]
    graph = onnx.helper.make_graph([proto], node.name, inputs, outputs)
    opsets = {"": onnx.defs.onnx_opset_version(), DOMAIN: DOMAIN_VERSION, node.domain: node.opset}
    patches = [_patch(*each, node.opset) for each in own.items()] if subgraphs(proto) else []
    return ReferenceEvaluator(graph, opsets=opsets, new_ops=[Loop, Scatter, *patches])


class Loop(op_loop.Loop):
    """onnx.reference joins scan outputs along their first axis, where they should gain one."""

    op_domain = ""

    def _run(self, *inputs: Any, **keywords: Any) -> tuple[Any, ...]:
        run_body, turns = self._run_body, []

        def record(*arguments: Any, **named: Any) -> Any:
            turns.append(run_body(*arguments, **named))
            return turns[-1]

        self._run_body: Callable[..., Any] = record
        try:
            carried = super()._run(*inputs, **keywords)[: self.N]  # type: ignore[no-untyped-call]
        finally:
            self._run_body = run_body
        return *carried, *(np.stack(scan) for scan in list(zip(*turns, strict=True))[1 + self.N :])


class Scatter(op_scatter_elements.ScatterElements):
    """Its name before opset 11, which onnx.reference lacks."""

    op_domain = ""


def _patch(op_type: str, evaluate_node: Evaluate, opset: int) -> type[OpRun]:
    def run(self: OpRun, *inputs: Array | None, **_: Any) -> tuple[Array, ...]:
        return tuple(evaluate_node(to_node(self.onnx_node, self.onnx_node.name, opset), inputs))

    members: dict[str, str | Callable[..., Any] | None] = {
        "op_domain": op.domain if (op := onnx_ops().get(op_type)) else "",
        "op_schema": None,
        "_run": run,
    }
    return type(op_type, (OpRun,), members)
