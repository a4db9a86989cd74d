"""Gives each step its types. Nothing else turns `precision` and `keep_fp32` into types.

Before: any steps. After: every step, and every part of one, has `types`.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeAlias

from im2cube.common.arrays import FLOAT32, PRECISIONS, DType
from im2cube.graph.steps import Graph, Operator, Other, Step
from im2cube.graph.tensors import Types

# How a device computes an operator in a working type.
TypePolicy: TypeAlias = Callable[[Operator, DType], Types]


def uniform(op: Operator, working: DType) -> Types:
    """The policy of a device that stores tensors and weights in the working type."""
    return Types.of(working)


def assign_types(
    graph: Graph, precision: str, keep_fp32: Collection[str] = (), policy: TypePolicy = uniform
) -> Graph:
    kept = set(keep_fp32)

    def typed(step: Step) -> Step:
        if isinstance(step.op, Other):  # the host keeps the model's own types
            return step
        requested = PRECISIONS[precision] if kept.isdisjoint(step.nodes) else FLOAT32
        working = step.op.working_type(requested, graph.tensors[step.inputs[0]])
        parts = tuple(map(typed, step.parts))
        return replace(step, parts=parts, assigned_types=policy(step.op, working))

    return replace(graph, steps=tuple(map(typed, graph.steps)))
