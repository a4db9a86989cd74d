"""Chooses the kernel for each Conv, ConvTranspose, Affine and block of convs."""

from dataclasses import replace

from im2cube.cpu.ops.accepts import floats, integers
from im2cube.cpu.ops.conv import block, col2im, dense, direct, phases, transposed, volume, winograd
from im2cube.cpu.ops.conv.integer import CpuIntegerConv, is_direct
from im2cube.cpu.ops.conv.problem import CpuConv
from im2cube.cpu.plan.program import CpuBuffer, Image
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Graph, Step
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv, ConvTranspose, VolumeConv
from im2cube.graph.rounding import Rounding
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.lowering.requantization import rounding_of


def _lower_floats(op: Conv, step: Step, tensors: Tensors) -> Lowered:
    conv = CpuConv.of(op, step, tensors)
    source, target = dense.source_of(op, step, tensors), tensors.new_image(step.outputs[0])
    return _add_stage(conv, source, target)


def _lower_volume(op: VolumeConv, step: Step, tensors: Tensors) -> Lowered:
    if not volume.is_flat(op):
        return volume.lower(op, step, tensors)
    if (plane := op.at_tap(0)).is_pointwise:
        return replace(_lower_floats(plane, step, tensors), operator=op.title)
    conv = volume.conv_of(op, step, tensors, tensors[step.inputs[0]].shape[0] * op.depth.count)
    source, target = tensors.image(step.inputs[0]), tensors.new_image(step.outputs[0])
    return replace(_add_stage(conv, source, target), operator=op.title)


def _add_stage(conv: CpuConv, source: Image | CpuBuffer, target: Image) -> Lowered:
    op = conv.op
    if isinstance(source, CpuBuffer):
        return Lowered(op.brief_title, dense.add_stage(conv, source, target))
    if tile := winograd.choose_tile(conv):
        tiling = winograd.add_stage(conv, tile, source, target)
        return Lowered(op.brief_title, tiling, rounding=Rounding(winograd=tile))
    conv = conv.without_idle_taps()
    form = col2im if col2im.suits(conv) else direct
    return Lowered(op.brief_title, form.add_stage(conv, source, target))


def _lower_integers(op: Conv, step: Step, tensors: Tensors) -> Lowered:
    conv = CpuIntegerConv.of(op, step, tensors)
    source, target = dense.source_of(op, step, tensors), tensors.new_image(step.outputs[0])
    if isinstance(source, Image) and is_direct(op):
        return Lowered(op.brief_title, direct.add_depthwise_stage(conv, source, target))
    tiling = dense.add_stage(conv, source, target)
    return Lowered(op.brief_title, tiling, rounding=rounding_of(step, tensors.graph))


def _accepts_integers(op: Conv, step: Step, graph: Graph) -> Verdict:
    if op.dequantizes and op.is_depthwise:
        return Refusal("a depthwise conv whose sums become floats")
    return integers(op, step, graph)


def _accepts_affine(op: Affine, step: Step, graph: Graph) -> Verdict:
    """Whether an Affine runs as a depthwise conv. With one channel, it is a formula instead."""
    return floats(op, step, graph) and len(op.scale) > 1


def _lower_affine(op: Affine, step: Step, tensors: Tensors) -> Lowered:
    _lower_floats(Conv.of_affine(op), step, tensors)
    return Lowered(op.title)


LOWERINGS = (
    Lowering(Affine, _lower_affine, _accepts_affine),
    Lowering(Conv, _lower_floats, floats),
    Lowering(VolumeConv, _lower_volume, volume.accepts),
    Lowering(ConvTranspose, transposed.lower, floats),
    Lowering(Block, block.lower, block.accepts),
    Lowering(Conv, _lower_integers, _accepts_integers, quantized=True),
    Lowering(ConvTranspose, phases.lower, phases.accepts, quantized=True),
    Lowering(Block, block.lower, block.accepts, quantized=True),
)
