"""Gives each step its types. Nothing else turns `precision` and `keep_fp32` into types.

Before: any steps. After: every step, and every part of one, has `types`. A step with a node that
the user keeps, or that `find_unsafe` names, works in fp32.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypeAlias

from im2cube.common.arrays import FLOAT32, PRECISIONS, DType
from im2cube.graph.passes.find_unsafe import find_unsafe
from im2cube.graph.steps import Graph, Operator, Other, Step
from im2cube.graph.tensors import Types

# How a device computes an operator in a working type.
TypePolicy: TypeAlias = Callable[[Operator, DType], Types]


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


def assign_types(
    graph: Graph, precision: str, keep_fp32: Collection[str] = (), policy: TypePolicy = uniform
) -> Graph:
    narrow = PRECISIONS[precision]
    kept = {node for pattern in keep_fp32 for node in kept_nodes(pattern, graph.op_types)}
    unsafe = {} if narrow == FLOAT32 else find_unsafe(graph, narrow)
    wide = kept | unsafe.keys()
    wanted_wide = set(graph.outputs).union(
        *(s.inputs for s in graph.steps if isinstance(s.op, Other) or not wide.isdisjoint(s.nodes))
    )

    def types(step: Step, requested: DType) -> Types:
        return policy(step.op, step.op.working_type(requested, graph.tensors[step.inputs[0]]))

    def typed(step: Step) -> Step:
        if isinstance(step.op, Other):  # the host keeps the model's own types
            return step
        reason = next((unsafe[node] for node in step.nodes if node in unsafe), "")
        if step.op.is_fp32_inside and wanted_wide.isdisjoint(step.outputs):
            reason = ""
        if not kept.isdisjoint(step.nodes):
            reason = "asked for"
        given = types(step, FLOAT32 if reason else narrow)
        widened = reason if given != types(step, narrow) else ""
        parts = tuple(map(typed, step.parts))
        return replace(step, parts=parts, assigned_types=given, widened=widened)

    return replace(graph, steps=tuple(map(typed, graph.steps)))
