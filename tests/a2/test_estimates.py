"""The Cube tilers' estimates, and the scalar unit's work, against the kernels' own instructions."""

import warnings
from dataclasses import astuple, replace
from itertools import groupby

import numpy as np
import pytest

from im2cube import Session, zoo
from im2cube.a2.ops import block
from im2cube.a2.ops.block import search as block_search
from im2cube.a2.ops.block.problem import block_of
from im2cube.a2.ops.block.tiles import BlockTiles
from im2cube.a2.ops.conv import cube, search
from im2cube.a2.ops.conv.problem import ConvTiles, conv_problem
from im2cube.a2.passes.link import place_in_a_row
from im2cube.a2.stages import StageList
from im2cube.a2.target.abi import kernels
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.common.arrays import FLOAT16
from im2cube.common.options import Options
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.inputs import seeded_feeds
from im2cube.lowering.blocks import find_blocks
from im2cube.model import Types
from im2cube.model.windows import Window
from im2cube.sim import SimDriver, recorder
from im2cube.sim.timing.launches import time_trace
from im2cube.sim.timing.memory import Cache
from scripts.measure.scalar_work import between_mmads
from tests.models import Net

CHIP = CHIPS["Ascend910B2"]
HALVES = Types.of(FLOAT16)
TOP = 5
# MobileNetV2's: batch, input channels, output channels, size, kernel, stride, and whether it clips.
LAYERS = [
    (1, 16, 96, 112, 1, 1, True),
    (1, 96, 96, 112, 3, 2, True),
    (1, 144, 24, 56, 1, 1, False),
    (1, 192, 192, 28, 3, 1, True),
    (1, 96, 576, 14, 1, 1, True),
    (1, 960, 160, 7, 1, 1, False),
    (8, 576, 576, 14, 3, 1, True),
    (32, 960, 320, 7, 1, 1, False),
    (32, 320, 1280, 7, 1, 1, True),
]
# And its blocks: batch, input, inner and output channels, size and stride.
BLOCKS = [(1, 16, 96, 24, 112, 2), (1, 32, 192, 32, 28, 1), (8, 64, 384, 96, 14, 1)]


def tensor(stages, *nchw):
    return stages.scratch(TensorDesc(Layout.PLANAR, FLOAT16, nchw))


def record_stage(stage):
    """Timing needs no real memory."""
    kernel = kernels()[stage.kernel]
    tiling = kernel.pack(stage.resolved(place_in_a_row(stage.buffers(), 0)[0]))
    launch = kernel.name, tiling, kernel.kind, stage.cores
    return recorder.record_counted(recorder.library(), *launch, np.zeros(1, np.uint8), CHIP)


def ranked(sets):
    """The best of all (fields, cycles), each as its whole cycles and then its fields."""
    rows = []
    for fields, cycles in sets:
        table = np.stack(np.broadcast_arrays(cycles, *fields), axis=1)
        rows += table[np.argsort(cycles, kind="stable")[: 10 * TOP]].astype(int).tolist()
    return sorted(rows, key=lambda row: row[0])[: 10 * TOP]


def distinct(rows, count=TOP):
    """Candidates with the same estimate mostly differ in a choice that changes nothing."""
    return [fields for _, ((_, *fields), *_) in groupby(rows, lambda each: each[0])][:count]


def conv_launches(batch, channels, outputs, size, kernel, stride, clips):
    """The trace of each of the tiler's top candidates, its choice first."""
    groups, stages = channels if kernel > 1 else 1, StageList(CHIP, Options())
    weight = np.zeros((outputs, channels // groups, kernel, kernel), np.float32)
    window = Window((kernel, kernel), (stride, stride), pads=(kernel // 2,) * 4)
    activation = Activation("clip", 0, 6) if clips else None
    conv = Conv(weight, np.zeros(outputs, np.float32), window, groups, activation)
    source = tensor(stages, batch, channels, size, size)
    result = tensor(stages, batch, outputs, size // stride, size // stride)
    problem = conv_problem(conv, source.desc, result.desc)
    epilogue = cube.epilogue_cost(conv, False, FLOAT16)
    top = distinct(
        ranked(
            (astuple(tiles), search.estimate_cycles(problem, tiles, CHIP, epilogue, 0))
            for tiles in search.candidates(problem, CHIP, 2, None)
        )
    )
    assert ConvTiles(*top[0]) == search.best_tiles(problem, CHIP, 2, epilogue, None, 0)[0]
    for fields in top:
        cube.launch_conv(stages, conv, HALVES, source, result, tiles=ConvTiles(*fields))
        yield record_stage(stages.stages[-1])


def block_launches(batch, channels, inner, outputs, size, stride):
    net, stages = Net(), StageList(CHIP, Options())
    y = net.Relu(net.conv(net.input((batch, channels, size, size)), channels, inner))
    y = net.Relu(net.conv(y, inner, inner, 3, inner, strides=[stride] * 2, pads=[1] * 4))
    net.conv(y, inner, outputs)
    graph = net.graph()
    typed = tuple(replace(step, assigned_types=HALVES) for step in graph.steps)
    graph = find_blocks(replace(graph, steps=typed))
    convs = block_of(graph.steps[0], graph)
    source = tensor(stages, batch, channels, size, size)
    result = tensor(stages, batch, outputs, size // stride, size // stride)
    fields = block_search.candidates(convs.problem, CHIP, 2, None)
    cycles = block_search.estimate_cycles(BlockTiles(convs.problem, 2, *fields), CHIP, 0)
    top = distinct(ranked([(fields, cycles)]), 4 * TOP)
    every = [BlockTiles(convs.problem, 2, *fields) for fields in top]
    assert every[0] == block_search.best_block_tiles(convs.problem, CHIP, 2, None, 0)[0]
    # Most come twice, with their last weights early and late.
    for tiles in [each for each in every if each.is_late == every[0].is_late][:TOP]:
        block.launch_block(stages, convs, tiles, HALVES, source, result, None)
        yield record_stage(stages.stages[-1])


def modelled_cycles(trace):
    """A trace's cycles with L2 filled and its code cached, as the layers before leave them."""
    cache = Cache(CHIP.l2_bytes)
    cache.touch(0, np.arange(1 << 17), write=False, keep=True)
    chip = replace(CHIP, model=replace(CHIP.model, first_run_operation=0))
    return time_trace(trace, chip, 2.0, cache=cache).us * CHIP.mhz


CASES = [*((conv_launches, each) for each in LAYERS), *((block_launches, each) for each in BLOCKS)]


@pytest.mark.parametrize(("launches", "shape"), CASES, ids=[str(shape) for _, shape in CASES])
def test_the_choice_is_within_a_tenth_of_the_best_of_the_top_candidates(launches, shape):
    cycles = [modelled_cycles(trace) for trace in launches(*shape)]
    assert len(cycles) == TOP and cycles[0] <= 1.1 * min(cycles)


def test_few_scalar_operations_and_no_division_lie_between_two_mmads_of_mobilenet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        session = Session(zoo.resolve("mobilenet-v2", untrained=True), "sim")
    (executable,) = session.plan(seeded_feeds(session.model)).executables
    (launch,) = executable.program.launches
    trace = SimDriver(session.options).load(executable.program).trace(launch)
    operations, divisions, *_ = np.vstack([between_mmads(trace, each) for each in trace.streams]).T
    assert len(operations) > 1000 and np.median(operations) <= 100 and not divisions.any()
