from im2cube.cpu import abi
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.plan.rowwise import Access
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.resize import Resize
from im2cube.lowering import Lowered, Lowering
from im2cube.model.windows import Window


def resample(op: Resize, step: Step, tensors: Tensors, fill: float = 0.0) -> Lowered:
    """An output whose tap is negative gets the value `fill`."""
    builder, source, target = tensors.builder, tensors[step.inputs[0]], tensors[step.outputs[0]]
    batch, channels, height, width = target.nchw
    rows, columns = (builder.constant(abi.table("Tap", **vars(t))) for t in (op.rows, op.columns))
    slide, images = arguments.slide(Window(), source, target), tensors.images(step)
    layer = builder.layer("Resize", **images, slide=slide, rows=rows, columns=columns, fill=fill)
    write = Access.pixels(images["target"], width)
    builder.spread_rows(layer, batch * height, builder.padded(channels), write, cost=width)
    return Lowered("Resize")


LOWERINGS = (Lowering(Resize, resample, floats),)
