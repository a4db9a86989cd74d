from im2cube.common.arrays import FLOAT32
from im2cube.cpu.builder import dense_strides
from im2cube.cpu.ops.accepts import any_type
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.steps import Step


def _lower(op: Transpose, step: Step, tensors: Tensors) -> Lowered:
    (name,), (output,) = step.inputs, step.outputs
    shape = tensors[name].shape
    if tensors.has_image(name) and tensors[name].dtype == FLOAT32 and len(shape) > 1:
        image = tensors.image(name)
        source, target, size = image.buffer, tensors.new_plain(output).buffer, FLOAT32.itemsize
        batch, *plane, channel = dense_strides((shape[0], *shape[2:], image.pitch))
        strides = (batch, channel, *plane)
    else:
        source, target, size = tensors.raw_arrays(step)
        strides = dense_strides(shape)
    shape = tensors[output].shape
    moved = [strides[axis] for axis in op.perm]
    tensors.builder.copy(shape, (source, moved), (target, dense_strides(shape)), size)
    return Lowered("Transpose", exact=True)


LOWERINGS = (Lowering(Transpose, _lower, any_type),)
