"""A Quantize of planes in fp16, with any Mul before it by a gate or a factor for each channel.

The same kernel multiplies planes of int8 by a gate in int8.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext
from im2cube.a2.ops import formula as formulas
from im2cube.a2.stages import Buffer, StageList
from im2cube.a2.target.layouts import Layout, TensorDesc, as_int8, as_stored, c0_of
from im2cube.a2.tiling.splits import Split, buffer_splits
from im2cube.a2.tiling.streaming import even_tile, largest_tile, stream_tile
from im2cube.common.arrays import FLOAT16, INT8, Array, Shape
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.graph import Graph, Step
from im2cube.graph.editor import Editor, joined
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.pool import GlobalAverage, Pool
from im2cube.graph.ops.quantize import Quantize
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.passes.fuse_formulas import GATES, as_formula
from im2cube.graph.terms import Apply, Constant, Input, Number, Term
from im2cube.lowering import Lowered
from im2cube.model import Types
from im2cube.model.indexing import along_axis

_LANES = c0_of(FLOAT16)
_FEWEST_CHANNELS = 5  # a conv reads fewer in another layout
_MOST_CHANNELS = 4096  # so that their factors leave room in UB
_FACTORS = (2.0**-8, 2.0**15)  # fp16 holds these, and whatever has overflowed it saturates int8
GAINS = (2.0**-30, 2.0**7)  # fp32 holds these, and fp16 holds 255 steps of a gate times them
_ELEMENT_CYCLES = 1 / 24


@dataclass(frozen=True, eq=False)
class Gating:
    """Steps that give round(image × gate × factors) + zero_point, in int8."""

    steps: tuple[Step, ...]  # a Quantize, perhaps after a product
    image: str
    gate: str  # a value from 0 to 1 for each image and channel, or ""
    factors: Array  # [C]
    zero_point: int
    # If the image and the gate are 8-bit too, their zero points. All factors are then equal.
    input_zero_points: tuple[int, ...] = ()

    def packed_factors(self, stages: StageList) -> Buffer:
        padded = np.pad(self.factors, (0, -len(self.factors) % _LANES))
        return stages.constant(padded.astype(FLOAT16))


def gating_from(editor: Editor, step: Step) -> Gating | None:
    """The `Gating` that starts with this step, if the kernels can run one."""
    last = step if isinstance(step.op, Quantize) else next(editor.run_from(step), step)
    if not isinstance(last.op, Quantize) or {step.types.input, last.types.input} != {FLOAT16}:
        return None
    result = editor.tensors[last.outputs[0]]
    if len(result.shape) < 3 or not _FEWEST_CHANNELS <= result.shape[1] <= _MOST_CHANNELS:
        return None
    names, gains = list(step.inputs), np.ones(result.shape[1], np.float64)
    if step is not last:
        if not isinstance(step.op, Binary | Formula):
            return None
        formula, inputs = as_formula(step, editor.tensors, editor.constants)
        names = []
        for term in _factors(formula.result):
            if isinstance(term, Input):
                names.append(inputs[term.index])
            elif (values := _for_each_channel(term, result.shape)) is not None:
                gains *= values
            else:
                return None
    image, *gates = sorted(names, key=lambda name: -editor.tensors[name].size)
    kind = as_stored(last.op.quantization, result.dtype, INT8)
    factors = gains / kind.scale
    is_fit = ((_FACTORS[0] <= abs(factors)) & (abs(factors) <= _FACTORS[1])).all()
    if not is_fit or editor.tensors[image].shape != result.shape or len(gates) > 1:
        return None
    if not all(_is_gate(editor, name, image) for name in gates):
        return None
    steps = (step,) if step is last else (step, last)
    return Gating(steps, image, "".join(gates), factors, kind.zero_point)


def _integer_gating(step: Step, graph: Graph) -> Gating | None:
    """The `Gating` for a quantized Mul of an image by a value for each of its planes."""
    if not step.is_quantized or step.op != Binary("mul") or graph.constants.keys() & step.inputs:
        return None
    image, gate = sorted(step.inputs, key=lambda name: -graph.tensors[name].size)
    shape = graph.tensors[image].shape
    if graph.tensors[gate].shape != (*shape[:2], *[1] * len(shape[2:])) or len(shape) < 3:
        return None
    left, right, result = (as_int8(graph.tensors[n]) for n in (image, gate, *step.outputs))
    gain = left.scale * right.scale / result.scale
    if not (GAINS[0] <= gain <= GAINS[1] and _FEWEST_CHANNELS <= shape[1] <= _MOST_CHANNELS):
        return None
    zeros = left.zero_point, right.zero_point
    return Gating((step,), image, gate, np.array([gain]), result.zero_point, zeros)


def _factors(term: Term) -> Iterator[Term]:
    if isinstance(term, Apply) and term.kind == "mul":
        for operand in term.operands:
            yield from _factors(operand)
    else:
        yield term


def _for_each_channel(term: Term, shape: Shape) -> Array | None:
    return (
        along_axis(np.asarray(term.value), shape, 1)
        if isinstance(term, Number | Constant)
        else None
    )


def _is_gate(editor: Editor, name: str, image: str) -> bool:
    """Whether a tensor has a value for each plane of the image, which cannot overflow a factor."""
    shape, writer = editor.tensors[image].shape, editor.writer(name)
    if editor.tensors[name].shape != (*shape[:2], *[1] * len(shape[2:])):
        return False
    while writer and writer.op.permutes:
        writer = editor.writer(writer.inputs[0])
    curve = writer.op.activation if writer and isinstance(writer.op, Weighted) else None
    return curve is not None and curve.kind in GATES


def float_split(split: Split) -> Split:
    """The split of a tensor in fp16 that is the same as this one of it in int8."""
    return replace(split, size=2 * split.size) if split.by == "planes" else split


def offer_gatings(context: OfferContext) -> Iterator[Offer]:
    """Each `Gating` of an image that is already in planes of fp16, under each split."""
    graph = context.graph
    if not context.options.fuse or not any(context.steps_of(Quantize)):
        return
    editor = Editor(graph)
    for index, step, _ in context.steps_of(Quantize, Binary, Formula):
        if not (gating := gating_from(editor, step)) or not _is_planar(editor, gating.image):
            continue
        desc = TensorDesc(Layout.PLANAR, INT8, graph.tensors[gating.image].nchw)
        whole = _as_step(gating)
        for split in context.splits(desc):
            own = Assignment(whole, partial(lower, gating, split))
            reads = dict(
                zip((gating.image, gating.gate), _input_splits(gating, split), strict=True)
            )
            cycles = _cycles(context, desc, split)
            yield Offer(index, (own,), cycles, reads, split, len(gating.steps))


def offer_integer_gatings(context: OfferContext) -> Iterator[Offer]:
    """Each quantized Mul of a conv's result by a gate. A curve that has joined it runs first."""
    graph = context.graph
    if not context.options.fuse or not any(step.is_quantized for step in graph.steps):
        return
    editor = Editor(graph)
    for index, step, _ in context.steps_of(Binary, Formula):
        *curves, product = step.parts or (step,)
        gating = _integer_gating(product, graph)
        if not gating or any(curve.outputs != (gating.gate,) for curve in curves):
            continue
        writer = editor.writer(gating.image)
        if writer and isinstance(writer.op, Activation | Formula):  # these keep the layout
            writer = editor.writer(writer.inputs[0])
        if not (writer and isinstance(writer.op, Conv)):
            continue
        desc = TensorDesc(Layout.PLANAR, INT8, graph.tensors[gating.image].nchw)
        for split in context.splits(desc):
            _, of_gate = _input_splits(gating, split)
            first = [Assignment(s, partial(formulas.lower, s.op, s, split=of_gate)) for s in curves]
            own = Assignment(product, partial(lower, gating, split))
            # A curve's stage takes about as long again to start.
            curve = 2 * context.small_step_cycles + (0 if of_gate else context.barrier_cycles)
            cycles = context.small_step_cycles + len(curves) * curve + _cycles(context, desc, split)
            reads = dict.fromkeys(step.inputs, of_gate) | {gating.image: split}
            yield Offer(index, (*first, own), cycles, reads, split)


def _cycles(context: OfferContext, result: TensorDesc, split: Split | None) -> float:
    share = 1 / context.chip.cube_cores
    if split:
        sizes = {"images": result.nchw[0], "planes": result.c1, "pixels": result.pixels}
        share = split.size / sizes[split.by]
    return _ELEMENT_CYCLES * result.size * share / 2


def _is_planar(editor: Editor, name: str) -> bool:
    """Whether a tensor is sure to be stored in planes of fp16."""
    writer = editor.writer(name)
    if not writer or writer.types.output != FLOAT16:
        return False
    if isinstance(writer.op, Binary | Formula):  # these keep the layout of their largest input
        alike = (n for n in writer.inputs if editor.tensors[n].shape == editor.tensors[name].shape)
        return _is_planar(editor, next(alike, ""))
    return isinstance(writer.op, Conv | Pool | GlobalAverage)


def _as_step(gating: Gating) -> Step:
    first, last = gating.steps[0], gating.steps[-1]
    types = replace(Types.of(FLOAT16), output=last.types.output)
    return last if first is last else replace(joined(gating.steps, last.op), assigned_types=types)


def _input_splits(gating: Gating, split: Split | None) -> tuple[Split | None, Split | None]:
    """The splits of the image and of the gate, given that of the result."""
    image = split if gating.input_zero_points else split and float_split(split)
    return image, None if split and split.by == "pixels" else image


def lower(gating: Gating, split: Split | None, builder: Builder) -> Lowered:
    zeros = gating.input_zero_points
    dtype = INT8 if zeros else FLOAT16
    source = builder.read(gating.image, Layout.PLANAR, dtype)
    gates = builder.read(gating.gate, Layout.PLANAR, dtype) if gating.gate else None
    result = builder.write(gating.steps[-1].outputs[0], Layout.PLANAR, INT8)
    desc, by = result.desc, split and split.by
    planes, pixels = _tile(builder, desc, split)
    panels, bands = ceil_div(desc.c1, planes), ceil_div(desc.pixels, pixels)
    each = {"images": (1, panels * bands), "planes": (planes, bands), "pixels": (pixels, panels)}
    splits = buffer_splits(
        *zip((source, gates), _input_splits(gating, split), strict=True), (result, split)
    )
    cores = builder.launch_tiles(
        "gate",
        tiles := desc.nchw[0] * panels * bands,
        splits if split else None,
        input=source,
        gates=gates or 0,
        factors=0 if zeros else gating.packed_factors(builder),
        gain=gating.factors.item() if zeros else 0,
        **dict(zip(("inputZeroPoint", "gateZeroPoint"), zeros or (0, 0), strict=True)),
        output=result,
        planes=source.desc.c1,
        pixels=desc.pixels,
        tilePlanes=dtype.itemsize * planes,
        tilePixels=pixels,
        imageTiles=panels * bands,
        innerTiles=panels if by == "pixels" else bands,
        tiles=tiles,
        groupTiles=split.size // each[split.by][0] * each[split.by][1] if split else 0,
        hasGates=gates is not None,
        planesFirst=by == "pixels",
        zeroPoint=gating.zero_point,
    )
    tiling = f"{counted(planes, 'plane')} × {counted(pixels, 'pixel')}, {counted(cores, 'core')}"
    title = "Mul" if zeros else "Mul, Quantize" if gating.steps[1:] else "Quantize"
    return Lowered(title, tiling)


def _tile(stages: StageList, desc: TensorDesc, split: Split | None) -> tuple[int, int]:
    """A tile's planes and pixels in the result. Whole tiles make up each group's part."""
    # Bytes for each element: the input and the result are queued, and the scratch is not.
    room = largest_tile(stages, 3, 2) // desc.c0 - 2 * desc.c1  # less the gates and the factors
    most = min(room, ceil_div(stream_tile(stages, desc.size, 3, 2), desc.c0))
    limits = {"planes": desc.c1, "pixels": desc.pixels}
    if split and split.by != "images":
        part = desc.c1 * desc.pixels // limits[split.by] * split.size
        most = min(room, ceil_div(part, 2))

    def cut(axis: str, limit: int) -> int:
        if split and split.by == axis:
            return max(n for n in range(1, min(limit, split.size) + 1) if split.size % n == 0)
        return even_tile(limits[axis], limit)

    pixels = cut("pixels", most)
    return cut("planes", most // pixels), pixels


OFFERS = (offer_gatings, offer_integer_gatings)
