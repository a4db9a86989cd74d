"""Chooses how each conv runs: on which unit, under which split, and who applies its activation.

The choices of neighbours interact, through barriers and handed-over activations, so the whole run
of steps is solved at once as a shortest path over estimated cycles.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from im2cube.a2.builder import Builder, PendingStep
from im2cube.a2.ops.conv.cube import epilogue_cost
from im2cube.a2.ops.conv.depthwise import best_depthwise_tiles, depthwise_problem
from im2cube.a2.ops.conv.problem import conv_problem, fits_load3d, input_layout
from im2cube.a2.ops.conv.search import best_tiles
from im2cube.a2.passes.splits import ConvChoice, Split, input_split, is_channelwise, output_splits
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.graph.steps import Step


@dataclass(frozen=True)
class _Choice:
    """One way to run a step of the graph."""

    steps: tuple[Step, ...]
    cycles: float = 0
    conv: ConvChoice | None = None  # for the first of the steps
    reads: Split | None = None
    writes: Split | None = None
    leaves_activation: bool = False  # to the step after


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
        follows = bool(last.steps) and last.steps[-1].outputs[0] == choice.steps[0].inputs[0]
        is_local = follows and choice.reads is not None and choice.reads == last.writes
        return _Path(path.cycles + choice.cycles + (0 if is_local else barrier), choice, path)

    paths = [_Path(0, _Choice(()), None)]
    for index, step in enumerate(steps):
        extended = (
            [
                extend(p, choice)
                for p in paths
                if p.last.leaves_activation == bool(choice.conv and choice.conv.before)
            ]
            for choice in _choices(builder, step, handovers.get(index - 1), index in handovers)
        )
        paths = [min(ways, key=lambda path: path.cycles) for ways in extended if ways]

    chosen: list[PendingStep] = []
    path: _Path | None = min(paths, key=lambda path: path.cycles)
    while path and path.last.steps:
        first, *rest = path.last.steps
        chosen += reversed([PendingStep(first, path.last.conv), *map(PendingStep, rest)])
        path = path.earlier
    return chosen[::-1]


def _handovers(builder: Builder) -> dict[int, Step]:
    """The fused activations that the next step could apply instead, by their conv's index."""
    graph = builder.graph
    readers = Counter(name for step in graph.steps for name in step.inputs)
    readers.update(graph.outputs)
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


def _cube_choices(builder: Builder, step: Step) -> Iterator[_Choice]:
    conv, options = step.op, builder.options
    if not isinstance(conv, Conv) or options.im2col == "explicit" or not fits_load3d(conv.window):
        return
    source, result = _descs(builder, step)
    source = replace(source, layout=input_layout(conv, source.nchw, source.dtype))
    problem = conv_problem(conv, source, result)
    epilogue = epilogue_cost(conv.activation, len(step.inputs) > 1, result.dtype)
    for split in _splits(builder, result):
        if found := best_tiles(problem, builder.chip, options.buffers, epilogue, split, 0):
            yield _Choice(
                (step,), found[1], ConvChoice("cube", split), input_split(conv, split), split
            )


def _vector_choices(builder: Builder, step: Step, activation: Step | None) -> list[_Choice]:
    """`activation` is a part taken over from the step before."""
    conv, options = step.op, builder.options
    if not isinstance(conv, Conv) or not is_channelwise(conv) or options.depthwise == "cube":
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
            ConvChoice("vector", split, before),
            input_split(conv, split),
            None if rest else split,
        )
        for split in _splits(builder, result)
        if (found := best_depthwise_tiles(problem, builder.chip, options.buffers, split))
    ]


def _descs(builder: Builder, step: Step) -> tuple[TensorDesc, TensorDesc]:
    types, tensors = step.types, builder.graph.tensors
    return (
        TensorDesc(Layout.BLOCKED, types.input, tensors[step.inputs[0]].nchw),
        TensorDesc(Layout.BLOCKED, types.output, tensors[step.outputs[0]].nchw),
    )


def _splits(builder: Builder, result: TensorDesc) -> list[Split | None]:
    return [None, *(output_splits(result, builder.chip) if builder.options.fuse else ())]
