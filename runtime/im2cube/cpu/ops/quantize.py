"""Quantize and Dequantize: on images where the floats are one, or will be wanted as one."""

from im2cube.common.arrays import FLOAT32, PRECISION_NAMES, QUANTIZED_TYPES
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import fit
from im2cube.cpu.plan.tensors import MAX_PLANES, Tensors, flip
from im2cube.graph import Graph, Operator, Step
from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.lowering import Lowered, Lowering, Verdict
from im2cube.model import Tensor


def _accepts(_: Operator, step: Step, graph: Graph) -> Verdict:
    return fit(step, graph, lambda dtype: dtype in PRECISION_NAMES or dtype in QUANTIZED_TYPES)


def _lower(op: Quantize | Dequantize, step: Step, tensors: Tensors) -> Lowered:
    (source,), (target,), kernel = step.inputs, step.outputs, type(op).__name__
    quantizes, shape = isinstance(op, Quantize), tensors[source].shape
    dtype = tensors[target if quantizes else source].dtype
    # Floats are transposed faster than bytes.
    is_wide = quantizes and len(shape) > 2 and shape[1] > MAX_PLANES
    on_images = tensors.is_image(source) or (is_wide and target not in tensors.graph.outputs)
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
    return Lowered(kernel)


LOWERINGS = (Lowering(Quantize, _lower, _accepts), Lowering(Dequantize, _lower, _accepts))
