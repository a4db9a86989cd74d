"""The pass that gives steps their types. Nothing else reads `precision` and `keep_fp32`.

A step with a node that the user keeps, the guard has widened or `find_unsafe` names, works in fp32.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypeAlias

from im2cube.common.arrays import FLOAT32, INT8, INT32, PRECISIONS, DType, is_float
from im2cube.common.features import Feature
from im2cube.errors import InputError
from im2cube.graph import Graph, HostOperator, Operator, Step
from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.unsafe import find_unsafe
from im2cube.model import Tensor, Types, Unhandled

# How a device computes an operator in a working type.
TypePolicy: TypeAlias = Callable[[Operator, DType], Types]
# Why the device cannot run a step, or "" if it can.
WhyNot: TypeAlias = Callable[[Step, Graph], str]
_ASKED_FOR = "asked for"


def uniform(op: Operator, working: DType) -> Types:
    """The policy of a device that stores tensors and weights in the working type."""
    return Types.of(working)


def kept_nodes(pattern: str, op_types: Mapping[str, str]) -> set[str]:
    """The node of this name, or else those of this operator type or that match it as a glob."""
    if pattern in op_types:
        return {pattern}
    return {
        name for name, kind in op_types.items() if kind == pattern or fnmatchcase(name, pattern)
    }


def all_kept_nodes(patterns: Iterable[str], op_types: Mapping[str, str]) -> set[str]:
    return {node for pattern in patterns for node in kept_nodes(pattern, op_types)}


def check_patterns(option: str, patterns: Iterable[str], op_types: Mapping[str, str]) -> None:
    if unknown := [pattern for pattern in patterns if not kept_nodes(pattern, op_types)]:
        raise InputError(
            f"{option} needs names of the model's nodes, where * stands for any text, or their"
            f" operator types; got {unknown}"
        )


class TypeRules:
    """The types that each step of one graph gets, and the steps that later passes make of it."""

    def __init__(
        self,
        graph: Graph,
        precision: str,
        keep_fp32: Collection[str] = (),
        policy: TypePolicy = uniform,
        why_not: WhyNot = lambda step, graph: "",
        widened: Mapping[str, str] | None = None,
    ) -> None:
        self._narrow = PRECISIONS[precision]
        self._policy, self._why_not = policy, why_not
        self._kept = all_kept_nodes(keep_fp32, graph.op_types)
        self._unsafe = {} if self._narrow == FLOAT32 else find_unsafe(graph, self._narrow)
        self._widened = widened or {}
        self._avoids = graph.avoids
        wide = self._kept.union(self._unsafe, self._widened)
        self._wanted_wide = set(graph.outputs)  # the tensors whose reader takes them in fp32
        for step in graph.steps:
            if isinstance(step.op, HostOperator) or not wide.isdisjoint(step.nodes):
                self._wanted_wide.update(step.inputs)

    def typed(self, step: Step, tensors: Mapping[str, Tensor]) -> Step:
        """The step, and each of its parts, with types."""
        if isinstance(step.op, HostOperator):  # the host keeps the model's own types
            return step
        reason = next((self._unsafe[node] for node in step.nodes if node in self._unsafe), "")
        if step.op.is_fp32_inside and self._wanted_wide.isdisjoint(step.outputs):
            reason = ""
        reason = next((self._widened[n] for n in step.nodes if n in self._widened), reason)
        if not self._kept.isdisjoint(step.nodes):
            reason = _ASKED_FOR
        given = self._types(step, tensors, FLOAT32 if reason else self._narrow)
        widened = reason if reason and given != self._types(step, tensors, self._narrow) else ""
        parts = tuple(self.typed(part, tensors) for part in step.parts)
        return replace(step, parts=parts, assigned_types=given, widened=widened)

    def accept(self, step: Step, graph: Graph) -> Step:
        """A new step on 8-bit tensors, with types. Raises `Unhandled` if it must stay in float."""
        if not self._kept.isdisjoint(step.nodes):
            raise Unhandled(_ASKED_FOR)
        if Feature.INT8 in self._avoids:
            raise Unhandled("the card has failed at INT8")
        step = self.typed(step, graph.tensors)
        if reason := self._why_not(step, graph):
            raise Unhandled(reason)
        return step

    def _types(self, step: Step, tensors: Mapping[str, Tensor], requested: DType) -> Types:
        source, result = tensors[step.inputs[0]], tensors[step.outputs[0]]
        if step.is_quantized:
            sums = INT32 if isinstance(step.op, Weighted) else FLOAT32
            output = (
                self._policy(step.op, requested).output if is_float(result.dtype) else result.dtype
            )
            return Types(source.dtype, INT8, sums, output)
        if isinstance(step.op, Dequantize) and step.outputs[0] in self._wanted_wide:
            requested = FLOAT32
        given = self._policy(step.op, step.op.working_type(requested, source))
        if isinstance(step.op, Quantize):
            return replace(given, output=result.dtype)
        return replace(given, input=source.dtype) if isinstance(step.op, Dequantize) else given


def assign_types(graph: Graph, rules: TypeRules) -> Graph:
    return replace(graph, steps=tuple(rules.typed(step, graph.tensors) for step in graph.steps))
