"""Turns a graph into a program, step by step."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from im2cube.cpu.plan.bands import interleave_stages
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import CpuBuffer, CpuProgram
from im2cube.cpu.plan.scales import fuse_scales
from im2cube.cpu.plan.tensors import Descriptor, Tensors
from im2cube.cpu.target import MACS_PER_ELEMENT, Target
from im2cube.execution.device import Observer, PlanStep, least_bytes, unobserved
from im2cube.graph import Graph, Step
from im2cube.lowering import Lowered, Lowerings
from im2cube.lowering.blocks import find_blocks
from im2cube.lowering.channel_gaps import align_channels

REGISTRY = Lowerings[Tensors]("im2cube.cpu.ops")


@dataclass(frozen=True)
class Compiled:
    """A program, and where the tensors of its graph lie in its buffers."""

    program: CpuProgram
    steps: Sequence[PlanStep]
    descriptors: Sequence[Mapping[str, Descriptor]]  # of each step's inputs and outputs
    inputs: Mapping[str, CpuBuffer]
    outputs: Mapping[str, CpuBuffer]
    graph: Graph  # as it was lowered: with blocks, and with gaps in its channels


def compile_graph(
    graph: Graph, target: Target, *, fuse: bool = True, observer: Observer = unobserved
) -> Compiled:
    names = graph.tensors.keys()
    if fuse:
        graph = align_channels(graph, target.instruction_set.lanes, MACS_PER_ELEMENT)
        observer("align_channels", graph)
        graph = fuse_scales(graph)
        observer("fuse_scales", graph)
        graph = find_blocks(graph, REGISTRY.supports)
        observer("find_blocks", graph)
    weight_bytes = sum(step.op.weight_bytes(step) for step in graph.steps)
    tensors = Tensors(CpuBuilder(target, weight_bytes), graph, in_place=fuse)
    steps, descriptors = [], []
    outputs: dict[str, CpuBuffer] = {}
    for step in graph.steps:
        tensors.touched = {}
        steps.append(_describe(graph, step, REGISTRY.lower(step, graph, tensors), names))
        for name in step.outputs:
            if name in graph.outputs:
                outputs[name] = _own_buffer(tensors, name, outputs.values())
        tensors.builder.program.end_step()
        descriptors.append(tensors.touched)
    observer("lower", graph)
    if fuse:
        interleave_stages(tensors.builder, {*tensors.inputs.values(), *outputs.values()})
        observer("interleave_bands", graph)
    tensors.builder.rowwise.clear()  # a cycle through the builder would keep the weights alive
    return Compiled(tensors.builder.program, steps, descriptors, tensors.inputs, outputs, graph)


def _own_buffer(tensors: Tensors, name: str, taken: Collection[CpuBuffer]) -> CpuBuffer:
    """An output in ONNX's layout and type, copied if a Reshape left it sharing memory."""
    tensor = tensors[name]
    buffer = tensors.plain(name, tensor.dtype).buffer
    if buffer.data is None and buffer not in taken and buffer not in tensors.inputs.values():
        return buffer
    copy = tensors.new_plain(name, tensor.dtype).buffer
    tensors.builder.copy((buffer.size,), (buffer, (1,)), (copy, (1,)), size=1)
    return copy


def _describe(graph: Graph, step: Step, lowered: Lowered, names: Collection[str]) -> PlanStep:
    """A step's row in reports.

    `names` are the tensors of the graph as it was given: a pass may have added constants.
    """
    inputs = tuple(name for name in dict.fromkeys(step.inputs) if name in names)
    read, written = (
        sum(graph.tensors[n].without_gaps.size * graph.tensors[n].dtype.itemsize for n in side)
        for side in (inputs, step.outputs)
    )
    return PlanStep.of(
        step,
        graph,
        lowered,
        "cpu",
        inputs=inputs,
        outputs=step.outputs,
        precision=step.types.precision,
        moved_bytes=least_bytes(step, read, written),
    )
