"""Which steps a device leaves to the host, why, and what runs them there."""

from collections.abc import Mapping, Sequence

from im2cube.common.wording import abridge
from im2cube.errors import ModelError
from im2cube.execution.device import Device
from im2cube.graph import Graph, HostOperator, Step
from im2cube.lowering import Refusal


def why_not(device: Device, step: Step, graph: Graph) -> str:
    """The reason why the device cannot run a step, or "" if it can."""
    if verdict := device.supports(step, graph):
        return ""
    return verdict.reason if isinstance(verdict, Refusal) else "this form of it"


def kernels_for(device: Device, step: Step, graph: Graph) -> Device | None:
    """The device on the host that has kernels for a step which `device` lacks, if there is one."""
    host = None if isinstance(step.op, HostOperator) else device.host_kernels()
    return host if host and host.supports(step, graph) else None


def describe_host_means(graph: Graph, device: Device) -> str:
    """What computes the host steps, such as "in NumPy"."""
    lacking = (step for step in graph.steps if not device.supports(step, graph))
    hosts = (kernels_for(device, step, graph) for step in lacking)
    means = {f"with the {host.name} kernels" if host else "in NumPy" for host in hosts}
    return " or ".join(sorted(means, reverse=True))


def host_steps(graph: Graph, device: Device) -> dict[tuple[str, str], list[str]]:
    """The names of the nodes that the device leaves to the host, by ONNX operator and reason."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for step in graph.steps:
        if reason := why_not(device, step, graph):
            kinds.setdefault((graph.onnx_name(step), reason), []).extend(step.nodes)
    return kinds


def describe_host_steps(kinds: Mapping[tuple[str, str], Sequence[str]]) -> str:
    """Host steps for people, such as "Conv: 3-D (conv1); Sin, Cos: no kernel (sin2, cos3)"."""
    by_reason: dict[str, tuple[list[str], list[str]]] = {}
    for (operator, reason), names in kinds.items():
        operators, nodes = by_reason.setdefault(reason, ([], []))
        operators.append(operator)
        nodes += names
    return "; ".join(
        f"{', '.join(sorted(operators))}: {reason} ({abridge(list(dict.fromkeys(nodes)), 3)})"
        for reason, (operators, nodes) in by_reason.items()
    )


def refuse_host_steps(graph: Graph, device: Device) -> None:
    """Raises the error of strict mode if the device leaves any step to the host."""
    if kinds := host_steps(graph, device):
        lack = f"{device.name} cannot run {describe_host_steps(kinds)}"
        raise ModelError(f"{lack}, and strict mode allows no host step")
