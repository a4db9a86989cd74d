"""Which steps a device leaves in float or leaves to the host, and why."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from im2cube.common.wording import abridge
from im2cube.execution.device import Device
from im2cube.graph import Graph, Step
from im2cube.graph.passes.assign_types import assign_types
from im2cube.lowering import Refusal


def typed_for(
    device: Device, graph: Graph, keep_fp32: Collection[str] = (), *, fuse: bool = True
) -> Graph:
    """The graph with the device's types, and in 8 bits wherever it has a kernel for that."""
    why_not = partial(_why_not, device)
    return assign_types(graph, device.precision, keep_fp32, device.types, why_not, fuse=fuse)


def _why_not(device: Device, step: Step, graph: Graph) -> str:
    if verdict := device.supports(step, graph):
        return ""
    return verdict.reason if isinstance(verdict, Refusal) else "this form of it"


def host_steps(graph: Graph, device: Device) -> dict[tuple[str, str], list[str]]:
    """The names of their nodes, by ONNX operator and reason."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for step in graph.steps:
        if reason := _why_not(device, step, graph):
            kinds.setdefault((graph.onnx_name(step), reason), []).extend(step.nodes)
    return kinds


def describe_host_steps(kinds: Mapping[tuple[str, str], Sequence[str]]) -> str:
    """Such as "Conv: 3-D (conv1); Sin, Cos: no kernel (sin2, cos3)"."""
    by_reason: dict[str, tuple[list[str], list[str]]] = {}
    for (operator, reason), names in kinds.items():
        operators, nodes = by_reason.setdefault(reason, ([], []))
        operators.append(operator)
        nodes += names
    return "; ".join(
        f"{', '.join(sorted(operators))}: {reason} ({abridge(list(dict.fromkeys(nodes)), 3)})"
        for reason, (operators, nodes) in by_reason.items()
    )
