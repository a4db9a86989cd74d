"""Chooses how each conv runs: alone or in a block, on which unit, and under which split.

The choices of neighbours interact, through barriers and handed-over activations, so the whole run
of steps is solved at once as a shortest path over estimated cycles.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from im2cube.a2.builder import Builder, PendingStep
from im2cube.a2.ops.block.problem import block_of
from im2cube.a2.ops.block.search import best_block_tiles
from im2cube.a2.ops.conv.cube import epilogue_cost
from im2cube.a2.ops.conv.depthwise import best_depthwise_tiles, depthwise_problem
from im2cube.a2.ops.conv.integers import on_cube
from im2cube.a2.ops.conv.problem import conv_problem, fits_load3d, input_layout
from im2cube.a2.ops.conv.search import best_tiles
from im2cube.a2.ops.formula.integers import estimate
from im2cube.a2.ops.global_average import average_split
from im2cube.a2.ops.squeeze import Problem, Share
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.splits import (
    Assignment,
    Split,
    input_split,
    is_channelwise,
    is_vector,
    output_splits,
    prefetch_cycles,
)
from im2cube.common.arrays import INT8
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.ops.quantize import Dequantize
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.passes.find_squeezes import possible_squeezes
from im2cube.lowering.blocks import possible_blocks

_SMALL_STEP_US = 1.0


@dataclass(frozen=True)
class _Choice:
    """One way to run a step of the graph, or a block of them."""

    steps: tuple[Step, ...]
    cycles: float = 0
    assignment: Assignment | None = None  # for the first of the steps
    reads: Split | None = None
    writes: Split | None = None
    leaves_activation: bool = False  # to the step after
    prefetch: float = 0  # those of its cycles that a barrier among all cores would hide
    span: int = 1  # the steps of the graph that it stands for


@dataclass(frozen=True)
class _Path:
    cycles: float
    last: _Choice
    earlier: "_Path | None"


def schedule(builder: Builder) -> list[PendingStep]:
    """The steps to lower, in order, each conv with the way to run it."""
    steps = builder.graph.steps
    handovers = _handovers(builder)
    barrier = builder.options.barrier_us * builder.chip.mhz

    def extend(path: _Path, choice: _Choice) -> _Path:
        last = path.last
        step = choice.steps[0]
        sources = step.inputs if isinstance(step.op, Binary) else step.inputs[:1]
        follows = bool(last.steps) and last.steps[-1].outputs[0] in sources
        is_local = follows and choice.reads is not None and choice.reads == last.writes
        waiting = (
            0 if is_local or isinstance(step.op, Reshape) else max(barrier - choice.prefetch, 0)
        )
        return _Path(path.cycles + choice.cycles + waiting, choice, path)

    # The best path that ends in each choice, by the number of the graph's steps that it covers.
    paths: defaultdict[int, list[_Path]] = defaultdict(list, {0: [_Path(0, _Choice(()), None)]})
    blocks, squeezes = _block_choices(builder), _squeeze_choices(builder)
    for index, step in enumerate(steps):
        alone = _choices(builder, step, handovers.get(index - 1), index in handovers)
        for choice in (*alone, *blocks[index], *squeezes[index]):
            takes_activation = bool(choice.assignment and choice.assignment.before)
            ways = [p for p in paths[index] if p.last.leaves_activation == takes_activation]
            if ways:
                best = min((extend(p, choice) for p in ways), key=lambda path: path.cycles)
                paths[index + choice.span].append(best)

    chosen: list[PendingStep] = []
    path: _Path | None = min(paths[len(steps)], key=lambda path: path.cycles)
    while path and path.last.steps:
        first, *rest = path.last.steps
        chosen += reversed([PendingStep(first, path.last.assignment), *map(PendingStep, rest)])
        path = path.earlier
    return chosen[::-1]


def _handovers(builder: Builder) -> dict[int, Step]:
    """The fused activations that the next step could apply instead, by their conv's index."""
    graph = builder.graph
    readers = graph.reader_counts()
    return {
        index: step.parts[-1]
        for index, (step, following) in enumerate(zip(graph.steps, graph.steps[1:], strict=False))
        if isinstance(step.op, Conv)
        and len(step.parts) == 2
        and isinstance(step.parts[-1].op, Activation)
        and readers[step.outputs[0]] == 1
        and following.inputs == step.outputs
        and step.types.output == following.types.input  # so an fp32 activation stays fp32
        and _vector_choices(builder, following, step.parts[-1])
    }


def _choices(builder: Builder, step: Step, offered: Step | None, may_leave: bool) -> list[_Choice]:
    if step.is_quantized and isinstance(step.op, Activation | Binary | GlobalAverage):
        return list(_formula_choices(builder, step))
    if isinstance(step.op, GlobalAverage):
        reads = average_split(_descs(builder, step)[0], builder.chip)
        return [_Choice((step,), _SMALL_STEP_US * builder.chip.mhz, reads=reads)]
    vector = _vector_choices(builder, step, None)
    if offered:
        vector += _vector_choices(builder, step, offered)
    if vector and builder.options.depthwise == "vector":
        return vector
    cube = list(_cube_choices(builder, step))
    if may_leave:
        bare = _cube_choices(builder, step.parts[0])
        cube += (replace(choice, leaves_activation=True) for choice in bare)
    return vector + (cube or [_Choice((step,))])


def _formula_choices(builder: Builder, step: Step) -> Iterator[_Choice]:
    """For a quantized step that treats each channel alone."""
    tensors = [builder.graph.tensors[name] for name in (*step.inputs, *step.outputs)]
    domain = TensorDesc(Layout.PLANAR, INT8, max(tensors, key=lambda t: t.size).nchw)
    has_same_pixels = len({tensor.shape for tensor in tensors}) == 1
    for split in _splits(builder, domain):
        if has_same_pixels or not split or split.by != "pixels":
            cycles = estimate(domain, split, builder.chip)
            yield _Choice((step,), cycles, Assignment("vector", split), split, split)


def _cube_choices(builder: Builder, step: Step) -> Iterator[_Choice]:
    conv, options = step.op, builder.options
    if isinstance(conv, MatMul) and builder.graph.tensors[step.inputs[0]].shape[:-1] == (1,):
        conv = conv.as_conv()
    if not isinstance(conv, Conv) or options.im2col == "explicit" or not fits_load3d(conv.window):
        return
    conv = on_cube(conv, step, builder.graph)
    source, result = _descs(builder, step)
    source = replace(source, layout=input_layout(conv, source.nchw, source.dtype))
    problem = conv_problem(conv, source, result)
    epilogue = epilogue_cost(conv, len(step.inputs) > 1, result.dtype)
    for split in _splits(builder, result):
        wait = prefetch_cycles(input_split(conv, split), builder.chip, options)
        if found := best_tiles(problem, builder.chip, options.buffers, epilogue, split, wait):
            tiles, cycles = found
            first = tiles.panel_bytes(problem) / builder.chip.model.cube_read_rate
            if is_vector(result) and _ends_model(step, builder.graph):
                # A last stage converts the scores, by planes.
                is_local = split is not None and split.by == "planes"
                last_us = _SMALL_STEP_US + (0 if is_local else options.barrier_us)
                cycles += round(last_us * builder.chip.mhz)
            way, reads = Assignment("cube", split), input_split(conv, split)
            yield _Choice((step,), cycles, way, reads, split, prefetch=0 if wait else first)


def _ends_model(step: Step, graph: Graph) -> bool:
    readers = [each for each in graph.steps if step.outputs[0] in each.inputs]
    return all(isinstance(r.op, Reshape | Dequantize) and _ends_model(r, graph) for r in readers)


def _vector_choices(builder: Builder, step: Step, activation: Step | None) -> list[_Choice]:
    """`activation` is a part taken over from the step before."""
    conv, options = step.op, builder.options
    if not isinstance(conv, Conv) or not is_channelwise(conv) or options.depthwise == "cube":
        return []
    if step.is_quantized:  # the Vector cores have no 8-bit arithmetic
        return []
    rest: tuple[Step, ...] = ()
    if len(step.inputs) > 1:  # the kernel adds no residual
        step, *later = step.parts
        rest, conv = tuple(later), replace(conv, activation=None)
    before = None
    if activation and isinstance(activation.op, Activation):
        before = activation.op
        step = replace(step, inputs=activation.inputs, nodes=activation.nodes + step.nodes)
    source, result = _descs(builder, step)
    problem = depthwise_problem(conv, before, source, result)
    return [
        _Choice(
            (replace(step, op=conv), *rest),
            found[1] + len(rest) * options.barrier_us * builder.chip.mhz,
            Assignment("vector", split, before),
            input_split(conv, split),
            None if rest else split,
        )
        for split in _splits(builder, result)
        if (found := best_depthwise_tiles(problem, builder.chip, options.buffers, split))
    ]


def _block_choices(builder: Builder) -> defaultdict[int, list[_Choice]]:
    """By the index of each block's first step."""
    options, choices = builder.options, defaultdict[int, list[_Choice]](list)
    if not options.fuse or options.depthwise == "vector" or options.im2col == "explicit":
        return choices
    for index, step in possible_blocks(builder.graph):
        if not (block := block_of(step, builder.graph)):
            continue
        for split in _splits(builder, _descs(builder, step)[1]):
            if split and split.by != "images":
                continue
            wait = prefetch_cycles(split, builder.chip, options)
            if found := best_block_tiles(block.problem, builder.chip, options.buffers, split, wait):
                way = Assignment("cube", split)
                choices[index].append(
                    _Choice((step,), found[1], way, split, split, span=len(step.parts))
                )
    return choices


def _squeeze_choices(builder: Builder) -> defaultdict[int, list[_Choice]]:
    """By the index of each one's first step."""
    chip, choices = builder.chip, defaultdict[int, list[_Choice]](list)
    for index, step in possible_squeezes(builder.graph) if builder.options.fuse else ():
        if not (problem := Problem.of(step, builder.graph)):
            continue
        shares = [Share(problem.desc, split) for split in output_splits(problem.desc, chip)]
        for reads, writes in product(shares, shares if problem.second else [None]):
            if (cycles := problem.cycles(chip, reads, writes)) is not None:
                cycles += builder.options.barrier_us * chip.mhz
                way = Assignment("vector", writes.split if writes else None, reads=reads.split)
                choices[index].append(
                    _Choice((step,), cycles, way, way.reads, way.split, span=len(step.parts))
                )
    return choices


def _descs(builder: Builder, step: Step) -> tuple[TensorDesc, TensorDesc]:
    types, tensors = step.types, builder.graph.tensors
    return (
        TensorDesc(Layout.PLANAR, types.input, tensors[step.inputs[0]].nchw),
        TensorDesc(Layout.PLANAR, types.output, tensors[step.outputs[0]].nchw),
    )


def _splits(builder: Builder, result: TensorDesc) -> list[Split | None]:
    return [None, *(output_splits(result, builder.chip) if builder.options.fuse else ())]
