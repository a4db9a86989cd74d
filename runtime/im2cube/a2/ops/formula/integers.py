"""Quantized steps as formulas. The terms follow ONNX's order, so that ties stay ties."""

from im2cube.a2.ops.formula.launcher import Launcher
from im2cube.a2.stages import StageList, Stored
from im2cube.common.arrays import INT8
from im2cube.graph import terms
from im2cube.graph.terms import Term
from im2cube.lowering.formulas import MemoryPass, View, launch_passes
from im2cube.model import Quantization


def dequantized(integers: Term, quantization: Quantization) -> Term:
    steps = integers - quantization.zero_point if quantization.zero_point else integers
    return steps * quantization.scale


def quantized(values: Term, quantization: Quantization) -> Term:
    """The store saturates."""
    steps = terms.apply("rint", values / quantization.scale)
    return steps + quantization.zero_point if quantization.zero_point else steps


def requantize(
    stages: StageList, source: Stored, old: Quantization, new: Quantization, result: Stored
) -> Stored:
    """Between contiguous int8 tensors with one descriptor."""
    before, after = (View.dense(t, INT8, (1, 1, source.desc.size)) for t in (source, result))
    launch_passes(
        Launcher(stages, None), MemoryPass(quantized(dequantized(before, old), new), after)
    )
    return result
