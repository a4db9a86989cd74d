"""Depthwise conv on the Vector cores."""

from im2cube.a2.activations import activation_fields
from im2cube.a2.builder import Builder
from im2cube.a2.depthwise import best_depthwise_tiles, depthwise_problem, pack_depthwise
from im2cube.a2.passes.schedule import VectorConv
from im2cube.a2.passes.splits import input_split
from im2cube.a2.stages import TYPE_CODES
from im2cube.a2.target.layouts import Layout
from im2cube.a2.tiling.windows import describe_window
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.steps import Step


def lower(conv: VectorConv, step: Step, builder: Builder) -> Lowered:
    dtype, buffers = step.types.output, builder.options.buffers
    source = builder.read(step.inputs[0], Layout.BLOCKED, dtype)
    result = builder.write(step.outputs[0], Layout.BLOCKED, dtype)
    problem = depthwise_problem(conv, conv.before, source.form, result.form)
    found = best_depthwise_tiles(problem, builder.chip, buffers, conv.split)
    assert found, "the schedule offers only what fits"
    tiles = found[0]
    items = tiles.items(problem)
    each_pair = int(items.for_each_group(conv.split, problem.batch, builder.chip))
    cores = 2 * ceil_div(problem.batch * items.bands * items.blocks, each_pair)
    builder.launch(
        "depthwise",
        cores,
        {source.buffer: input_split(conv, conv.split), result.buffer: conv.split},
        input=source,
        weights=builder.constant(pack_depthwise(conv, problem)),
        output=result,
        type=TYPE_CODES[dtype],
        batch=problem.batch,
        planes=problem.planes,
        y=problem.y.fields(tiles.rows),
        x=problem.x.fields(tiles.columns),
        before=activation_fields(conv.before),
        after=activation_fields(conv.activation),
        tilePlanes=tiles.planes,
        planesOuter=conv.split is None or conv.split.by == "planes",
        pairTiles=each_pair,
        buffers=buffers,
        **tiles.sizes(problem),
    )
    band = f"{tiles.rows}×{tiles.columns}"
    return Lowered(
        f"Depthwise {describe_window(conv.window)}",
        f"{counted(tiles.planes, 'plane')}, band {band}, {counted(cores, 'core')}",
        {"UB": int(tiles.ub_bytes(problem, buffers))},
    )


LOWERINGS = (Lowering(VectorConv, lower),)
