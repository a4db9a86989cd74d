"""Softmax."""

from im2cube.a2.builder import Builder
from im2cube.a2.ops.relayout import convert
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.streaming import even_tile, largest_tile
from im2cube.common.arrays import FLOAT32
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.softmax import Softmax
from im2cube.graph.steps import Step

_MAX_REPEATS = constant("MAX_REPEATS")
_REPEAT_FLOATS = constant("REPEAT_FLOATS")


def lower(op: Softmax, step: Step, builder: Builder) -> Lowered:
    assert step.types.input == step.types.output == FLOAT32, "the kernel has no other type"
    source = builder.read(step.inputs[0], Layout.PLAIN, step.types.input)
    plain, outer, inner = source.desc, op.outer, op.inner
    if inner == 1 and outer > 1:
        # Treating the rows as channels of a blocked tensor puts their elements side by side.
        rows = TensorDesc(Layout.BLOCKED, plain.dtype, (1, outer, 1, op.length))
        source, outer, inner = convert(builder, source, rows), rows.c1, rows.c0
    result = builder.scratch(source.desc)
    length = even_tile(op.length, min(largest_tile(builder, 8) // _REPEAT_FLOATS, _MAX_REPEATS))
    cores = builder.launch_tiles(
        "softmax",
        outer * ceil_div(inner, _REPEAT_FLOATS),
        input=source,
        output=result,
        outer=outer,
        length=op.length,
        inner=inner,
        tileLength=length,
    )
    builder.bind(step.outputs[0], convert(builder, result, plain))
    return Lowered("Softmax", f"{length} a tile, {counted(cores, 'core')}")


LOWERINGS = (Lowering(Softmax, lower),)
