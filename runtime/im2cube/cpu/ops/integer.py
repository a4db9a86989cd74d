"""Quantized steps without weights: conversions, tables, arithmetic, pools and Concat."""

import math
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import FLOAT32, PRECISION_NAMES, QUANTIZED_TYPES, UINT8, Array
from im2cube.cpu.ops import arguments, formula
from im2cube.cpu.ops.accepts import clips_only, fit
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import CpuBuffer, RowAccess
from im2cube.cpu.plan.tensors import MAX_PLANES, Tensors, flip
from im2cube.cpu.run.native import ThreadPool
from im2cube.cpu.run.runner import CpuRunner
from im2cube.cpu.target import INSTRUCTION_SETS, Target
from im2cube.graph import Graph, Operator, Step, terms
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.gather import Gather, find_runs
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.pool import GlobalAverage, Pool
from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.passes.fuse_formulas import as_formula
from im2cube.graph.terms import Constant, Input, Reduce, Term
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.lowering.formulas import MemoryPass, View
from im2cube.model import Tensor
from im2cube.model.windows import Window

_MOST_SUMMED = 2**31 // 255  # bytes, in an int32


def _accepts_conversion(_: Operator, step: Step, graph: Graph) -> Verdict:
    return fit(step, graph, lambda dtype: dtype in PRECISION_NAMES or dtype in QUANTIZED_TYPES)


def _is_read_as_image(name: str, tensors: Tensors) -> bool:
    """Whether an 8-bit tensor leads to a step that needs an image, as tokens do not."""
    pending, seen = [name], {name}
    while pending:
        for reader in tensors.readers.get(pending.pop(), ()):
            if isinstance(reader.op, Activation | Binary | Formula):
                pending += set(reader.outputs) - seen
                seen.update(reader.outputs)
            elif not isinstance(reader.op, Dequantize | MatMul | Reshape | Transpose):
                return True
    return False


def _lower_conversion(op: Quantize | Dequantize, step: Step, tensors: Tensors) -> Lowered:
    """Converts on images where the floats are an image, or will be wanted as one."""
    (source,), (target,), kernel = step.inputs, step.outputs, type(op).__name__
    quantizes, shape = isinstance(op, Quantize), tensors[source].shape
    dtype = tensors[target if quantizes else source].dtype
    # Floats are transposed faster than bytes.
    is_wide = quantizes and len(shape) > 2 and shape[1] > MAX_PLANES
    on_images = tensors.is_image(source) or (is_wide and _is_read_as_image(target, tensors))
    if on_images:
        ends = tensors.image(source), tensors.new_image(target)
    elif quantizes:
        ends = tensors.plain(source).as_row(), tensors.new_plain(target, dtype).as_row()
    else:
        ends = tensors.any_plain(source).as_row(), tensors.new_plain(target, FLOAT32).as_row()
    quantization = arguments.quantization(Tensor(shape, dtype, quantization=op.quantization))
    tensors.builder.map(
        kernel, *ends, quantization=quantization, flip=0 if on_images else flip(dtype)
    )
    return Lowered(op.title)


def _table(function: Term, source: Tensor, target: Tensor, *, on_images: bool) -> Array:
    """The table of a function's result for each byte.

    The portable kernels compute it while planning, so it is the same on every machine.
    """
    assert source.quantization and target.quantization
    bytes_ = np.arange(256, dtype=UINT8) ^ (flip(source.dtype) * on_images)
    values = source.quantization.dequantize(bytes_.view(source.dtype))
    if not isinstance(function, Input):
        builder, buffer = (
            CpuBuilder(Target(INSTRUCTION_SETS["portable"], 1)),
            CpuBuffer(values.nbytes),
        )
        x, y = (View.dense(each, FLOAT32, (256,)) for each in (builder.constant(values), buffer))
        bound = terms.rewrite(function, lambda term: x if isinstance(term, Input) else term)
        formula.launch(builder, MemoryPass(bound, y))
        runner = CpuRunner(builder.program, (buffer,), "portable", ThreadPool(1))
        runner.run_all([values := np.empty_like(values)])
    results = target.quantization.quantize(np.nan_to_num(values, nan=-math.inf), target.dtype)
    return np.asarray(results.view(UINT8) ^ (flip(target.dtype) * on_images))


def _accepts_table(op: Operator, step: Step, graph: Graph) -> Verdict:
    function, inputs = as_formula(step, graph.tensors, graph.constants)
    varies = any(isinstance(term, Constant | Reduce) for term in terms.in_order(function.result))
    if (
        varies
        or len(inputs) > 1
        or graph.tensors[inputs[0]].shape != graph.tensors[step.outputs[0]].shape
    ):
        return Refusal("not a function of one element")
    return formula.has_kernels(function)


def _lower_table(_: Operator, step: Step, tensors: Tensors) -> Lowered:
    function, (source,) = as_formula(step, tensors.graph.tensors, tensors.graph.constants)
    (target,), on_images = step.outputs, tensors.is_image(source)
    if on_images:
        ends = tensors.image(source), tensors.new_image(target)
    else:
        plain = tensors.any_plain(source), tensors.new_plain(target, tensors[target].dtype)
        ends = plain[0].as_row(), plain[1].as_row()
    table = _table(function.result, tensors[source], tensors[target], on_images=on_images)
    tensors.builder.map("Lookup", *ends, table=tensors.builder.constant(table))
    return Lowered(function.title, "table")


def _accepts_binary(op: Binary, step: Step, graph: Graph) -> Verdict:
    if any(name in graph.constants for name in step.inputs):
        return _accepts_table(op, step, graph)
    if op.kind == "div":
        return Refusal("no int8 kernel")
    result = graph.tensors[step.outputs[0]].shape
    shapes = result, (*result[:2], *[1] * len(result[2:]))
    if any(graph.tensors[name].shape not in shapes for name in step.inputs):
        return Refusal("a broadcast other than over planes")
    return clips_only(op.activation)


def _lower_binary(op: Binary, step: Step, tensors: Tensors) -> Lowered:
    if any(name in tensors.graph.constants for name in step.inputs):
        return _lower_table(op, step, tensors)
    builder, result = tensors.builder, tensors[step.outputs[0]]
    is_plain = all(
        tensors[n].shape == result.shape and not tensors.has_image(n) for n in step.inputs
    )
    if (
        in_rows := is_plain
        and len(result.shape) > 2
        and not _is_read_as_image(step.outputs[0], tensors)
    ):
        # The last axis stands for the channels, so that nothing is transposed.
        rows = result.size // result.shape[-1], result.shape[-1], 1, 1
        left, right, target = (builder.image(*rows[:2], result.dtype) for _ in range(3))
        for name, image in zip(step.inputs, (left, right), strict=True):
            tensors.to_image(name, image, rows)
    else:
        left, right = map(tensors.image, step.inputs)
        target = tensors.new_image(step.outputs[0])
    layer = builder.layer(
        "IntegerBinary",
        left=left,
        right=right,
        target=target,
        plane=math.prod(result.nchw[2:]),
        combination=arguments.combination(step, tensors.graph),
    )
    accesses = (RowAccess.pixels(x) for x in (target, left, right) if x.pixels == target.pixels)
    builder.spread_rows(layer, target.pixels, target.channels, *accesses)
    if in_rows:
        tensors.from_image(step.outputs[0], target, rows)
    return Lowered(op.title)


def _as_pool(op: Pool | GlobalAverage, source: Tensor) -> Pool:
    return op if isinstance(op, Pool) else Pool("average", Window(source.nchw[2:]), (1, 1))


def _accepts_pool(op: Pool | GlobalAverage, step: Step, graph: Graph) -> Verdict:
    window = _as_pool(op, graph.tensors[step.inputs[0]]).window
    return math.prod(window.kernel) <= _MOST_SUMMED or Refusal("sums that leave int32")


def _lower_pool(op: Pool | GlobalAverage, step: Step, tensors: Tensors) -> Lowered:
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    pool = _as_pool(op, source)
    (batch, channels), (height, width) = source.nchw[:2], pool.output_size
    slide = arguments.slide(pool.window, source, replace(target, shape=(1, 1, height, width)))
    image, result = tensors.image(step.inputs[0]), tensors.new_image(step.outputs[0])
    layer = builder.layer(
        "IntegerPool",
        source=image,
        target=result,
        slide=slide,
        reduction=arguments.reduction(pool),
        input=arguments.quantization(source),
        result=arguments.quantization(target),
    )
    rows = RowAccess.pixels(result, width), RowAccess.windows(image, slide)
    cost = width * math.prod(pool.window.kernel)
    builder.spread_rows(layer, batch * height, builder.padded(channels), *rows, cost=cost)
    return Lowered(op.title)


def _accepts_gather(op: Gather, step: Step, graph: Graph) -> Verdict:
    if not op.is_on_channels or any(name in graph.constants for name in step.inputs):
        return Refusal("scales that differ, other than along channels")
    sizes = [graph.tensors[name].nchw[1] for name in step.inputs]
    runs = [run for indices in op.indices for run in find_runs(indices, sizes)]
    # Gaps add runs, but are left only once the step has been accepted.
    has_gaps = any(graph.tensors[name].channels for name in step.inputs + step.outputs)
    are_few = has_gaps or len(runs) <= len(sizes) * len(op.indices)
    is_plain = are_few and all(run.source >= 0 for run in runs)
    return is_plain or Refusal("scales that differ, other than in a Concat or Split")


def _lower_gather(op: Gather, step: Step, tensors: Tensors) -> Lowered:
    """Lowers a Gather of channels: each run goes through a table, to the result's scale."""
    builder, images = tensors.builder, list(map(tensors.image, step.inputs))
    sizes = [tensors[name].nchw[1] for name in step.inputs]
    for name, indices in zip(step.outputs, op.indices, strict=True):
        image = tensors.new_image(name)
        for source, start, to, length in find_runs(indices, sizes):
            table = _table(Input(0), tensors[step.inputs[source]], tensors[name], on_images=True)
            ends = images[source].slice(start, length), image.slice(to, length)
            builder.map("Lookup", *ends, table=builder.constant(table))
    return Lowered(tensors.graph.onnx_name(step), "tables")


LOWERINGS = (
    Lowering(Quantize, _lower_conversion, _accepts_conversion),
    Lowering(Dequantize, _lower_conversion, _accepts_conversion),
    Lowering(Activation, _lower_table, _accepts_table, quantized=True),
    Lowering(Formula, _lower_table, _accepts_table, quantized=True),
    Lowering(Binary, _lower_binary, _accepts_binary, quantized=True),
    Lowering(Pool, _lower_pool, _accepts_pool, quantized=True),
    Lowering(GlobalAverage, _lower_pool, _accepts_pool, quantized=True),
    Lowering(Gather, _lower_gather, _accepts_gather, quantized=True),
)
