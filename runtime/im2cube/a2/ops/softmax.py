"""Softmax, always in fp32."""

from im2cube.a2.builder import Builder
from im2cube.a2.relayout import convert
from im2cube.a2.target.layouts import Form, Layout
from im2cube.a2.tiling.streaming import even_tile, largest_tile
from im2cube.common.arrays import FLOAT32
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.softmax import Softmax
from im2cube.graph.steps import Step

_REPEAT_FLOATS = 64
_MAX_REPEATS = 255


def lower(op: Softmax, step: Step, builder: Builder) -> Lowered:
    source = builder.read(step.inputs[0], Layout.PLAIN, FLOAT32)
    plain, outer, inner = source.form, op.outer, op.inner
    if inner == 1 and outer > 1:
        # Taken for channels and blocked, neighbouring softmaxes come to lie side by side.
        rows = Form(Layout.BLOCKED, FLOAT32, (1, outer, 1, op.length))
        source, outer, inner = convert(builder, source, rows), rows.c1, rows.c0
    result = builder.scratch(source.form)
    length = even_tile(op.length, min(largest_tile(builder, 8) // _REPEAT_FLOATS, _MAX_REPEATS))
    cores = min(outer * ceil_div(inner, _REPEAT_FLOATS), builder.chip.vector_cores)
    builder.launch(
        "softmax",
        cores,
        input=source,
        output=result,
        outer=outer,
        length=op.length,
        inner=inner,
        tileLength=length,
        cores=cores,
        buffers=builder.options.buffers,
    )
    builder.bind(step.outputs[0], convert(builder, result, plain))
    return Lowered("Softmax", f"{length} a tile, {counted(cores, 'core')}")


LOWERINGS = (Lowering(Softmax, lower),)
