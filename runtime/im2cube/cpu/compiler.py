"""Turns a graph into a program, step by step."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from im2cube.common.arrays import PRECISIONS
from im2cube.cpu.builder import Builder, Target
from im2cube.cpu.layers import MAX_RANK, Buffer
from im2cube.cpu.ops import conv, elementwise, images, movers
from im2cube.cpu.ops.chains import Chain
from im2cube.cpu.ops.convolution import is_depthwise
from im2cube.cpu.program import Program
from im2cube.cpu.tensors import Form, Tensors
from im2cube.execution.device import PlanStep
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.ops.edge import Edge
from im2cube.graph.ops.gather import GatherChannels
from im2cube.graph.ops.im2col import Im2col
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.pad import Pad
from im2cube.graph.ops.pool import GlobalAverage, Pool
from im2cube.graph.ops.prelu import PRelu
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.resize import Resize
from im2cube.graph.ops.roll import Roll
from im2cube.graph.ops.softmax import Softmax
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.passes.find_blocks import find_blocks
from im2cube.graph.steps import Graph, Operator, Other, Step
from im2cube.graph.windows import Window

MOVERS = (Im2col, Reshape, Roll, Transpose)


@dataclass(frozen=True)
class Compiled:
    program: Program
    steps: Sequence[PlanStep]
    forms: Sequence[Mapping[str, Form]]  # where each step's inputs and outputs are after it
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]


def supports(step: Step, graph: Graph) -> bool:
    used = [graph.tensors[name] for name in (*step.inputs, *step.outputs)]
    if isinstance(step.op, Other) or any(len(t.shape) > MAX_RANK for t in used):
        return False
    if isinstance(step.op, MOVERS):
        return all(t.dtype.itemsize in (1, 2, 4, 8) and not t.dtype.hasobject for t in used)
    return all(t.dtype in PRECISIONS.values() for t in used)


def compile_graph(graph: Graph, target: Target, *, fuse: bool = True) -> Compiled:
    tensors = Tensors(Builder(target), graph)
    steps, forms = [], []
    outputs: dict[str, Buffer] = {}
    for step in (find_blocks(graph) if fuse else graph).steps:
        chain = step.parts if isinstance(step.op, Block) else (step,)
        tensors.touched = {}
        precisions = [part.types.precision for part in chain]
        if len(chain) > 1:
            tiling = Chain(tensors, chain, precisions).add_stages()
        else:
            tiling = _lower(tensors, chain[0], precisions[0])
        for name in chain[-1].outputs:
            if name in graph.outputs:
                outputs[name] = _own_buffer(tensors, name, outputs.values())
        tensors.builder.program.end_step()
        steps.append(_describe(graph, chain, precisions, tiling))
        forms.append(tensors.touched)
    return Compiled(tensors.builder.program, steps, forms, tensors.inputs, outputs)


def _lower(tensors: Tensors, step: Step, precision: str) -> str:
    match op := step.op:
        case Conv():
            return conv.lower_conv(tensors, step, op, precision)
        case ConvTranspose():
            return conv.lower_conv_transpose(tensors, step, op, precision)
        case MatMul():
            return conv.lower_matmul(tensors, step, op, precision)
        case Affine():
            conv.lower_affine(tensors, step, op)
        case Activation():
            elementwise.lower_activation(tensors, step, op)
        case Binary():
            elementwise.lower_binary(tensors, step, op)
        case PRelu():
            elementwise.lower_prelu(tensors, step, op)
        case Softmax():
            elementwise.lower_softmax(tensors, step, op)
        case Edge():
            elementwise.lower_edge(tensors, step)
        case Pool():
            images.lower_pool(tensors, step, op)
        case GlobalAverage():
            images.lower_global_average(tensors, step)
        case Resize():
            images.lower_resize(tensors, step, op)
        case Pad():
            images.lower_pad(tensors, step, op)
        case GatherChannels():
            images.lower_pick_channels(tensors, step, op)
        case Reshape():
            movers.lower_reshape(tensors, step)
        case Transpose():
            movers.lower_transpose(tensors, step, op)
        case Roll():
            movers.lower_roll(tensors, step, op)
        case Im2col():
            movers.lower_im2col(tensors, step, op)
    return ""


def _own_buffer(tensors: Tensors, name: str, taken: Collection[Buffer]) -> Buffer:
    """An output in ONNX's layout and type. A Reshape may have left it in another's memory."""
    tensor = tensors[name]
    buffer = tensors.plain(name, tensor.dtype).buffer
    if buffer.data is None and buffer not in taken and buffer not in tensors.inputs.values():
        return buffer
    copy = tensors.new_plain(name, tensor.dtype).buffer
    tensors.builder.copy((buffer.size,), (buffer, (1,)), (copy, (1,)), element_size=1)
    return copy


def _describe(
    graph: Graph, chain: Sequence[Step], precisions: Sequence[str], tiling: str
) -> PlanStep:
    inner = {step.outputs[0] for step in chain[:-1]}
    inputs = tuple(dict.fromkeys(n for step in chain for n in step.inputs if n not in inner))
    edges = [graph.tensors[name] for name in (*inputs, *chain[-1].outputs)]
    weights = sum(
        step.op.weight.size * PRECISIONS[precision].itemsize
        for step, precision in zip(chain, precisions, strict=True)
        if isinstance(step.op, Conv | ConvTranspose | MatMul)
    )
    precision = "bf16" if "bf16" in precisions else "fp32"
    return PlanStep(
        nodes=tuple(node for step in chain for node in step.nodes),
        operator=", ".join(_title(step.op, first=step is chain[0]) for step in chain),
        unit="cpu",
        inputs=inputs,
        outputs=chain[-1].outputs,
        precision="exact" if isinstance(chain[0].op, MOVERS) else precision,
        macs=sum(map(graph.macs, chain)),
        bytes=weights + sum(tensor.size * tensor.dtype.itemsize for tensor in edges),
        tiling=tiling,
        winograd="Winograd" in tiling,
    )


def _title(op: Operator, first: bool) -> str:
    """A chain reads like "Conv 1×1, dw 3×3/2, 1×1"."""
    match op:
        case Conv(window=Window((height, width), strides)):
            names = ("Depthwise ", "dw ") if is_depthwise(op) else ("Conv ", "")
            stride = f"/{max(strides)}" if max(strides) > 1 else ""
            return f"{names[0 if first else 1]}{height}×{width}{stride}"
        case Activation(kind=kind) | Binary(kind=kind):
            return kind.title().replace("_", "")
        case Pool(kind=kind):
            return f"{kind.title()}Pool"
    return type(op).__name__
