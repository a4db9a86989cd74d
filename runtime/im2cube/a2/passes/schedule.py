"""Chooses how each conv runs: on which unit, under which split, and who applies its activation.

The choices of neighbours interact, through barriers and handed-over activations, so the whole run
of steps is solved at once as a shortest path over estimated cycles.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from im2cube.a2.builder import Builder
from im2cube.a2.conv.launch import vector_finish
from im2cube.a2.conv.problem import conv_problem, fits_load3d, suits_four_channels
from im2cube.a2.conv.search import best_tiles
from im2cube.a2.depthwise import best_depthwise_tiles, depthwise_problem
from im2cube.a2.passes.splits import Split, input_split, output_splits
from im2cube.a2.target.layouts import Form, Layout
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.graph.steps import Step


@dataclass(frozen=True, eq=False)
class CubeConv(Conv):
    split: Split | None = None
    four_channels: bool = False


@dataclass(frozen=True, eq=False)
class VectorConv(Conv):
    split: Split | None = None
    before: Activation | None = None


@dataclass(frozen=True)
class _Choice:
    """One way to run a step of the graph."""

    steps: tuple[Step, ...]
    cycles: float = 0
    reads: Split | None = None
    writes: Split | None = None
    takes_activation: bool = False  # from the step before
    leaves_activation: bool = False


@dataclass(frozen=True)
class _Path:
    cycles: float
    last: _Choice
    earlier: "_Path | None"


def schedule(builder: Builder) -> list[Step]:
    """The graph's steps, with each conv that has a fused kernel made a CubeConv or a VectorConv."""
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
                if p.last.leaves_activation == choice.takes_activation
            ]
            for choice in _choices(builder, step, handovers.get(index - 1), index in handovers)
        )
        paths = [min(ways, key=lambda path: path.cycles) for ways in extended if ways]

    chosen: list[Step] = []
    path: _Path | None = min(paths, key=lambda path: path.cycles)
    while path:
        chosen += reversed(path.last.steps)
        path = path.earlier
    return chosen[::-1]


def _handovers(builder: Builder) -> dict[int, Step]:
    """By index, the steps whose activation the next step could apply as it loads: that part."""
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
        and step.types.output == following.types.output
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
    source, result = _forms(builder, step)
    is_stem = suits_four_channels(conv, source.nchw, source.dtype)
    problem = conv_problem(conv, replace(source, layout=Layout.C04) if is_stem else source, result)
    finish = vector_finish(conv.activation, len(step.inputs) > 1, result.dtype)
    for split in _splits(builder, result):
        if found := best_tiles(problem, builder.chip, options.buffers, finish, split):
            placed = replace(step, op=CubeConv(**vars(conv), split=split, four_channels=is_stem))
            yield _Choice((placed,), found[1], input_split(conv, split), split)


def _vector_choices(builder: Builder, step: Step, activation: Step | None) -> list[_Choice]:
    """`activation` is a part taken over from the step before."""
    conv, options = step.op, builder.options
    is_depthwise = isinstance(conv, Conv) and conv.weight.shape[:2] == (conv.groups, 1)
    if not isinstance(conv, Conv) or not is_depthwise or options.depthwise == "cube":
        return []
    rest: tuple[Step, ...] = ()
    if len(step.inputs) > 1:  # the kernel adds no residual
        step, *later = step.parts
        rest, conv = tuple(later), replace(conv, activation=None)
    before = None
    if activation and isinstance(activation.op, Activation):
        before = activation.op
        step = replace(step, inputs=activation.inputs, nodes=activation.nodes + step.nodes)
    source, result = _forms(builder, step)
    problem = depthwise_problem(conv, before, source, result)
    return [
        _Choice(
            (replace(step, op=VectorConv(**vars(conv), split=split, before=before)), *rest),
            found[1] + len(rest) * options.barrier_us * builder.chip.mhz,
            input_split(conv, split),
            None if rest else split,
            takes_activation=before is not None,
        )
        for split in _splits(builder, result)
        if (found := best_depthwise_tiles(problem, builder.chip, options.buffers, split))
    ]


def _forms(builder: Builder, step: Step) -> tuple[Form, Form]:
    dtype, tensors = step.types.output, builder.graph.tensors
    return (
        Form(Layout.BLOCKED, dtype, tensors[step.inputs[0]].nchw),
        Form(Layout.BLOCKED, dtype, tensors[step.outputs[0]].nchw),
    )


def _splits(builder: Builder, result: Form) -> list[Split | None]:
    return [None, *(output_splits(result, builder.chip) if builder.options.fuse else ())]
