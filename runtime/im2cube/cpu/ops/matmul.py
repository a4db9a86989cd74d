from im2cube.common.arrays import FLOAT32
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats, integers
from im2cube.cpu.ops.conv import dense
from im2cube.cpu.ops.conv.integer import IntegerProblem
from im2cube.cpu.ops.conv.problem import ConvProblem
from im2cube.cpu.plan.program import Image
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.matmul import MatMul
from im2cube.lowering import Lowered, Lowering
from im2cube.model import Tensor
from im2cube.model.windows import Window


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
    pixel = Tensor((), FLOAT32)
    slide = arguments.slide(Window(), pixel, pixel)
    conv = ConvProblem(builder, op.as_conv(), slide, rows, step)
    if step.is_quantized:
        conv = IntegerProblem(**vars(conv), graph=tensors.graph)
    if len(tensors[target].shape) == 2:
        return Lowered("MatMul", dense.add_stage(conv, left, tensors.new_image(target)))
    out = builder.image(rows, outputs, conv.dtype)
    if outputs == out.channels and not step.is_quantized:  # then it can write ONNX's layout
        out = Image(tensors.new_plain(target).buffer, outputs, rows, outputs)
        return Lowered("MatMul", dense.add_stage(conv, left, out))
    tiling = dense.add_stage(conv, left, out)
    tensors.from_image(target, out, (rows, outputs, 1, 1))
    return Lowered("MatMul", tiling)


LOWERINGS = (Lowering(MatMul, _lower, floats), Lowering(MatMul, _lower, integers, quantized=True))
