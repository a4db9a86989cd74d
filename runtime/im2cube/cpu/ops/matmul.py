"""Matrix products: by weights, which run as a pointwise conv, and of two activations."""

from functools import partial

from im2cube.common.arrays import FLOAT32
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats, integers
from im2cube.cpu.ops.conv import dense
from im2cube.cpu.ops.conv.integer import CpuIntegerConv
from im2cube.cpu.ops.conv.problem import CpuConv
from im2cube.cpu.plan.builder import chunks
from im2cube.cpu.plan.program import CpuBuffer, Image, RowAccess, Rowwise
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.matmul import BatchedMatMul, MatMul, Products
from im2cube.lowering import Lowered, Lowering
from im2cube.lowering.requantization import rounding_of
from im2cube.model import Tensor
from im2cube.model.windows import Window

_STRIP_VECTORS = 6  # two panels of the micro-kernel
_LEAST_ROWS = 64  # that share one packing of the right matrix


def _lower_batched(op: BatchedMatMul, step: Step, tensors: Tensors) -> Lowered:
    """Lowers a product of two activations. It multiplies in fp32 at every precision."""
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
        panels=CpuBuffer(work.depth * strip * FLOAT32.itemsize, per_thread=True),
        rows=work.rows,
        depth=work.depth,
        columns=work.columns,
    )
    in_order = left.size == rows * work.depth * FLOAT32.itemsize and left is not right
    rowwise = Rowwise(
        rows,
        lambda part, _: [(layer, part, columns) for columns in chunks(0, work.columns, strip)],
        RowAccess.pixels(out),
        [RowAccess(left, work.depth * FLOAT32.itemsize)] if in_order else [],
        least=_LEAST_ROWS,
    )
    cost = 1 + work.depth // 8
    builder.spread(layer, rows, work.columns, cost=cost, strip=strip, rowwise=rowwise)
    if is_ragged:
        builder.copy(
            (rows, work.columns), (out.buffer, (out.pitch, 1)), (target, (work.columns, 1))
        )
    return Lowered(op.title)


def multiply_rows(op: MatMul, step: Step, tensors: Tensors, left: Image, out: Image) -> str:
    """Adds the stage that multiplies each pixel of `left` by the weights. Returns its tiling."""
    pixel = Tensor((), FLOAT32)
    slide = arguments.slide(Window(), pixel, pixel)
    conv = CpuConv(tensors.builder, op.as_conv(), slide, out.pixels, step)
    if step.is_quantized:
        conv = CpuIntegerConv(**vars(conv), graph=tensors.graph)
    return dense.add_stage(conv, left, out)


def _lower(op: MatMul, step: Step, tensors: Tensors) -> Lowered:
    builder, (source,), (target,) = tensors.builder, step.inputs, step.outputs
    outputs, depth = op.weight.shape
    rows = tensors[target].size // outputs
    if len(tensors[source].shape) == 2 and tensors.has_image(source):
        left = tensors.image(source)
    elif step.is_quantized:
        left = builder.image(rows, depth, tensors[source].dtype)
        tensors.to_image(source, left, (rows, depth, 1, 1))
    else:
        left = Image(tensors.plain(source).buffer, depth, rows, depth)
    multiply = partial(multiply_rows, op, step, tensors, left)
    rounding = rounding_of(step, tensors.graph)
    if len(tensors[target].shape) == 2:
        return Lowered(op.title, multiply(tensors.new_image(target)), rounding=rounding)
    out = builder.image(rows, outputs, tensors[target].dtype)
    if outputs == out.channels and not step.is_quantized:  # then it can write ONNX's layout
        out = Image(tensors.new_plain(target).buffer, outputs, rows, outputs)
        return Lowered(op.title, multiply(out))
    tiling = multiply(out)
    tensors.from_image(target, out, (rows, outputs, 1, 1))
    return Lowered(op.title, tiling, rounding=rounding)


LOWERINGS = (
    Lowering(MatMul, _lower, floats),
    Lowering(MatMul, _lower, integers, quantized=True),
    Lowering(BatchedMatMul, _lower_batched, floats),
)
