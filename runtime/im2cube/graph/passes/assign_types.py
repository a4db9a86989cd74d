"""Gives each step its types. Nothing else turns `precision` and `keep_fp32` into types.

Before: any steps. After: every step, and every part of one, has `types`. A step with a node that
the user keeps, or that `find_unsafe` names, works in fp32. Given a device to ask, a step
between quantizers works in 8 bits wherever that device can.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypeAlias

from im2cube.common.arrays import FLOAT32, INT8, INT32, PRECISIONS, DType
from im2cube.errors import InputError
from im2cube.graph import Graph, Operator, Other, Step
from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.passes.find_unsafe import find_unsafe
from im2cube.graph.passes.fold_quantizers import WhyNot, fold_quantizers
from im2cube.model import Types

# How a device computes an operator in a working type.
TypePolicy: TypeAlias = Callable[[Operator, DType], Types]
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


def assign_types(
    graph: Graph,
    precision: str,
    keep_fp32: Collection[str] = (),
    policy: TypePolicy = uniform,
    why_not: WhyNot | None = None,
    *,
    fuse: bool = True,
) -> Graph:
    narrow = PRECISIONS[precision]
    kept = all_kept_nodes(keep_fp32, graph.op_types)
    unsafe = {} if narrow == FLOAT32 else find_unsafe(graph, narrow)
    wide = kept | unsafe.keys()
    wanted_wide = set(graph.outputs).union(
        *(s.inputs for s in graph.steps if isinstance(s.op, Other) or not wide.isdisjoint(s.nodes))
    )

    def types(step: Step, graph: Graph, requested: DType) -> Types:
        source, result = graph.tensors[step.inputs[0]], graph.tensors[step.outputs[0]]
        if step.is_quantized:
            sums = INT32 if isinstance(step.op, Weighted) else FLOAT32
            return Types(source.dtype, INT8, sums, result.dtype)
        if isinstance(step.op, Dequantize) and step.outputs[0] in wanted_wide:
            requested = FLOAT32
        given = policy(step.op, step.op.working_type(requested, source))
        if isinstance(step.op, Quantize):
            return replace(given, output=result.dtype)
        return replace(given, input=source.dtype) if isinstance(step.op, Dequantize) else given

    def typed(step: Step, graph: Graph) -> Step:
        if isinstance(step.op, Other):  # the host keeps the model's own types
            return step
        reason = next((unsafe[node] for node in step.nodes if node in unsafe), "")
        if step.op.is_fp32_inside and wanted_wide.isdisjoint(step.outputs):
            reason = ""
        if not kept.isdisjoint(step.nodes):
            reason = _ASKED_FOR
        given = types(step, graph, FLOAT32 if reason else narrow)
        widened = reason if given != types(step, graph, narrow) else ""
        parts = tuple(typed(part, graph) for part in step.parts)
        return replace(step, parts=parts, assigned_types=given, widened=widened)

    graph = replace(graph, steps=tuple(typed(step, graph) for step in graph.steps))
    if why_not is None:
        return graph

    def why_not_quantized(step: Step, graph: Graph) -> str:
        return why_not(step, graph) if kept.isdisjoint(step.nodes) else _ASKED_FOR

    return fold_quantizers(graph, typed, why_not_quantized, fuse=fuse)
