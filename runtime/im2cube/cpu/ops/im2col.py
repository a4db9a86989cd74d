import math

from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import any_type
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.im2col import Im2col
from im2cube.lowering import Lowered, Lowering
from im2cube.model import Tensor


def _lower(op: Im2col, step: Step, tensors: Tensors) -> Lowered:
    source, target, element_size = tensors.raw_arrays(step)
    tensor = tensors[step.inputs[0]]
    batch, channels, height, width = (*tensor.shape, 1)[:4]
    image = Tensor((batch, channels, height, width), tensor.dtype)
    out = Tensor((batch, channels, *op.window.output_size(height, width)), tensor.dtype)
    slide = arguments.slide(op.window, image, out)
    rows = batch * channels * math.prod(op.window.kernel)
    layer = tensors.builder.layer(
        "Im2col", source=source, target=target, slide=slide, element_size=element_size
    )
    tensors.builder.spread(layer, rows, slide.out_height * slide.out_width)
    return Lowered("Im2col", exact=True)


LOWERINGS = (Lowering(Im2col, _lower, any_type),)
