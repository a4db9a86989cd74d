"""Quantize and Dequantize, which change the layout on the way to what the next step reads."""

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import convert
from im2cube.a2.ops.conv.problem import input_layout
from im2cube.a2.target.layouts import Layout, TensorDesc, as_stored
from im2cube.common.arrays import INT8, DType
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.pool import GlobalAverage, Pool
from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.lowering import Lowered, Lowering


def lower(op: Quantize | Dequantize, step: Step, builder: Builder) -> Lowered:
    (name,), (output,) = step.inputs, step.outputs
    stored, tensors = builder.desc_of(name), builder.graph.tensors
    source = builder.read(name, stored.layout, stored.dtype)
    quantizes = isinstance(op, Quantize)
    dtype = INT8 if quantizes and output not in builder.graph.outputs else step.types.output
    desc = TensorDesc(
        wanted_layout(output, dtype, builder) or stored.layout, dtype, tensors[output].nchw
    )
    integers, held_as = (output, dtype) if quantizes else (name, stored.dtype)
    quantization = as_stored(op.quantization, tensors[integers].dtype, held_as)
    result = builder.bind(output, convert(builder, source, desc, quantization))
    return Lowered(op.title, f"to {result.desc.layout.value}")


def wanted_layout(name: str, dtype: DType, builder: Builder) -> Layout | None:
    """The layout that a tensor will be needed in, if that is plain to see from its readers."""
    graph = builder.graph
    for reader in (step for step in graph.steps if name in step.inputs):
        if isinstance(reader.op, Conv) and reader.inputs[0] == name:
            return input_layout(reader.op, graph.tensors[name].nchw, dtype)
        if isinstance(reader.op, Quantize) and dtype.itemsize == 2:
            return wanted_layout(reader.outputs[0], INT8, builder)
        if isinstance(reader.op, Conv | Pool | GlobalAverage):
            return Layout.PLANAR
    return Layout.PLAIN if name in graph.outputs else None


LOWERINGS = (Lowering(Quantize, lower), Lowering(Dequantize, lower))
