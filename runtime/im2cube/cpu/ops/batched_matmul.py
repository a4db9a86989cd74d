"""MatMul of two activations. It multiplies in fp32 at every precision."""

from im2cube.common.arrays import FLOAT32
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.plan.builder import chunks
from im2cube.cpu.plan.program import Buffer, Image
from im2cube.cpu.plan.rowwise import Access, Rowwise
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.matmul import BatchedMatMul, Products
from im2cube.lowering import Lowered, Lowering

_STRIP_VECTORS = 6  # two panels of the micro-kernel
_LEAST_ROWS = 64  # that share one packing of the right matrix


def _lower(op: BatchedMatMul, step: Step, tensors: Tensors) -> Lowered:
    builder, work = tensors.builder, Products.of(step, tensors.graph)
    left, right = (tensors.plain(name).buffer for name in step.inputs)
    target, rows = tensors.new_plain(step.outputs[0]).buffer, work.count * work.rows
    # The micro-kernel stores whole vectors.
    is_ragged = work.columns % builder.lanes
    out = (
        builder.image(rows, work.columns)
        if is_ragged
        else Image(target, work.columns, rows, work.columns)
    )
    strip = min(_STRIP_VECTORS * builder.lanes, out.channels)
    sizes, left_strides, right_strides = zip(*work.stack or [(1, 0, 0)], strict=True)
    layer = builder.layer(
        "BatchedMatmul",
        stack={"rank": len(sizes), "shape": sizes},
        left={"buffer": left, "step": 1, "strides": left_strides},
        right={"buffer": right, "step": 1, "strides": right_strides},
        target=out,
        panels=Buffer(work.depth * strip * FLOAT32.itemsize, per_thread=True),
        rows=work.rows,
        depth=work.depth,
        columns=work.columns,
    )
    in_order = left.size == rows * work.depth * FLOAT32.itemsize and left is not right
    rowwise = Rowwise(
        rows,
        lambda part, _: [(layer, part, columns) for columns in chunks(0, work.columns, strip)],
        Access.pixels(out),
        [Access(left, work.depth * FLOAT32.itemsize)] if in_order else [],
        least=_LEAST_ROWS,
    )
    cost = 1 + work.depth // 8
    builder.spread(layer, rows, work.columns, cost=cost, strip=strip, rowwise=rowwise)
    if is_ragged:
        builder.copy(
            (rows, work.columns), (out.buffer, (out.pitch, 1)), (target, (work.columns, 1))
        )
    return Lowered("BatchedMatMul")


LOWERINGS = (Lowering(BatchedMatMul, _lower, floats),)
