"""Formulas and broadcasting arithmetic, in whichever layout the inputs have."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.ops import elementwise
from im2cube.a2.ops.formula.expand import expanded
from im2cube.a2.ops.formula.launcher import TILE_AXES, Launcher, Owners, dequantized, quantized
from im2cube.a2.ops.formula.shorten import shortened
from im2cube.a2.stages import Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Layout, TensorDesc, as_int8, c0_of
from im2cube.a2.tiling.epilogue import has_kernel
from im2cube.a2.tiling.splits import Split, row_splits
from im2cube.common.arrays import FLOAT32, INT8, Array, DType, Shape, is_float
from im2cube.common.integers import ceil_div
from im2cube.graph import Graph, Operator, Step, terms
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.passes.fuse_formulas import as_formula
from im2cube.graph.terms import Input, Term
from im2cube.lowering import Lowered, Lowering, Verdict
from im2cube.lowering.formulas import (
    FormulaViews,
    MemoryPass,
    View,
    accepts_formula,
    describe,
    launch_passes,
    merge_axes,
)
from im2cube.model import Quantization
from im2cube.model.indexing import with_rank

_MAX_AXES = constant("FORMULA_AXES")
# A reduction over planar channels cannot be cut, and this many fit UB in any formula.
_MOST_REDUCED_CHANNELS = 1536
_QUANTIZED_PASSES = 16  # about, of 64 floats a cycle
_SPLIT_CYCLES = 200  # about what a split costs in smaller tiles, or in the lack of a leaner kernel


def accepts(_: Operator, step: Step, graph: Graph) -> Verdict:
    op, inputs = as_formula(step, graph.tensors, graph.constants)
    domain = op.domain(inputs, graph.tensors)
    return accepts_formula(op, domain, lambda kind: has_kernel(Activation(kind)), _MAX_AXES)


def offer_quantized(context: OfferContext) -> Iterator[Offer]:
    """Each quantized step that treats each channel alone, under each split that suits it."""
    for index, step, op in context.steps_of(Activation, Affine, Binary, Formula, GlobalAverage):
        if not step.is_quantized or (isinstance(op, Formula) and terms.reductions(op.result)):
            continue
        tensors = [context.graph.tensors[name] for name in (*step.inputs, *step.outputs)]
        domain = TensorDesc(Layout.PLANAR, INT8, max(tensors, key=lambda t: t.size).nchw)
        # An average has its own kernel. As a formula it cuts large planes, and takes two stages.
        averages = isinstance(op, GlobalAverage)
        second = averages * (context.barrier_cycles + context.small_step_cycles)
        # A gate that multiplies its own input is as large as that, and is rounded too.
        rounds = 2 if step.parts and len(step.inputs) == 1 else 1
        for split in [None] if averages else context.splits(domain, cuts_row=True):
            own = Assignment(step, partial(lower, op, step, split=split), takes_image_pitch=True)
            work = rounds * _estimate(domain, split, context.chip)
            cycles = context.small_step_cycles + second + work
            yield Offer(index, (own,), cycles, dict.fromkeys(step.inputs, split), split)


def offer_floats(context: OfferContext) -> Iterator[Offer]:
    """Each float step shared freely, and under each split that cuts across no reduction."""
    graph = context.graph
    for index, step, op in context.steps_of(Activation, Binary, Formula):
        if step.is_quantized or not is_float(graph.tensors[step.outputs[0]].dtype):
            continue
        yield Offer(index, (Assignment(step),), estimate(step, context, None))
        for split in _float_splits(step, context):
            own = Assignment(step, partial(lower, op, step, split=split))
            cycles = estimate(step, context, split) + _SPLIT_CYCLES
            yield Offer(index, (own,), cycles, dict.fromkeys(step.inputs, split), split)


def _float_splits(step: Step, context: OfferContext) -> Iterator[Split]:
    tensors = context.graph.tensors
    op, inputs = as_formula(step, tensors, context.graph.constants)
    domain, result = op.domain(inputs, tensors), tensors[step.outputs[0]]
    if not context.options.fuse or result.shape != domain or len(domain) < 2:
        return
    reduced = {axis + len(domain) for term in terms.reductions(op.result) for axis in term.axes}
    if reduced <= {len(domain) - 1}:
        yield from row_splits(domain, context.chip)
    cut = {"images": {0}, "planes": {1}, "pixels": {*range(2, len(domain))}}
    for split in context.splits(planar_descs(step, context.graph)[1], cuts_row=True):
        if split and result.nchw[:2] == domain[:2] and not reduced & cut[split.by]:
            yield split


def estimate(step: Step, context: OfferContext, split: Split | None) -> float:
    """The cycles of a float step's busiest core, without those that every split has."""
    graph = context.graph
    op, _ = as_formula(step, graph.tensors, graph.constants)
    domain = TensorDesc(Layout.PLANAR, step.types.output, graph.tensors[step.outputs[0]].nchw)
    passes = len(terms.in_order(op.result)) + 2
    return passes / _QUANTIZED_PASSES * _estimate(domain, split, context.chip)


def _estimate(domain: TensorDesc, split: Split | None, chip: Chip) -> float:
    """The cycles of the busiest core, without those that every split has."""
    share = 1 / chip.cube_cores
    if split:
        whole = {"images": domain.nchw[0], "planes": domain.c1, "pixels": domain.pixels}
        share = split.size / whole.get(split.by, split.rows)
    return _QUANTIZED_PASSES / 64 * domain.size * share / 2


def lower(op: Operator, step: Step, builder: Builder, split: Split | None = None) -> Lowered:
    tensors = builder.graph.tensors
    if (
        isinstance(op, Binary)
        and op.kind == "add"
        and not (step.is_quantized or split)
        and len({tensors[n].shape for n in step.inputs}) == 1
    ):
        return elementwise.lower(op, step, builder)
    formula, inputs = as_formula(step, tensors, builder.graph.constants)
    if step.is_quantized:
        formula = _on_integers(formula, [as_int8(tensors[n]) for n in (*inputs, *step.outputs)])
    views = _Views(builder, step, formula, inputs)
    work = MemoryPass(expanded(views.result()), views.target())
    channels = owners = None
    if views.c0:
        planes = -len(work.shape) + 1
        images = (planes - 1,) if split and split.by == "images" else ()
        work, moved = merge_axes(work, TILE_AXES, (*images, planes, -1))
        channels = moved[planes], (views.domain[1] - 1) % views.c0 + 1
        if split and split.by != "rows":
            owners = _owners(split, moved[images[0] if images else planes])
    else:
        work, owners = _plain(work, split)
    tiles = launch_passes(Launcher(builder, channels, owners), work)
    return Lowered(formula.name, describe(tiles), exact=work.target.dtype.itemsize == 8)


def _on_integers(formula: Formula, kinds: list[Quantization]) -> Formula:
    """A formula from its inputs' integers to its result's. `kinds` has those of each in turn."""
    reals = [dequantized(Input(index), kind) for index, kind in enumerate(kinds[:-1])]
    result = terms.rewrite(formula.result, lambda t: reals[t.index] if isinstance(t, Input) else t)
    return replace(formula, result=shortened(quantized(result, kinds[-1])))


def _plain(work: MemoryPass, split: Split | None) -> tuple[MemoryPass, Owners | None]:
    """A plain pass on few axes. It follows a split by rows if those can be one axis."""
    if split and split.by == "rows":
        rows, _ = merge_axes(work, TILE_AXES, (-1,))
        count = rows.shape[-2]
        if count == math.prod(work.shape[:-1]) > 1 and -2 not in rows.reduced:
            return rows, Owners(split.of_rows(count), -2)
    return merge_axes(work, TILE_AXES)[0], None


def _owners(split: Split, axis: int) -> Owners | None:
    """The axis of a formula's passes that a split divides, if it has one.

    `axis` is that of the images for a split by them, and otherwise that of the planes.
    """
    if split.by != "pixels":
        return Owners(split, axis)
    # A single pixel has no axis, so the unused first one stands for it. Rows and columns are two
    # axes if an operand is the same along one of them.
    pixels = {-3: -2, -2: -3}.get(axis)
    return Owners(split, pixels) if pixels else None


class _Views(FormulaViews):
    """A step's tensors as views: with ONNX's axes, or planar, as [N, C1, *pixels, C0]."""

    def __init__(self, builder: Builder, step: Step, op: Formula, inputs: tuple[str, ...]) -> None:
        super().__init__(op, inputs, step, builder.graph)
        self._builder = builder
        result = builder.graph.tensors[self._output].dtype
        self._is_quantized = step.is_quantized
        self._dtype = (
            step.types.output if is_float(result) else INT8 if step.is_quantized else result
        )
        self.c0 = self._planar_c0(op)

    def _input(self, index: int) -> Term:
        name = self._inputs[index]
        tensor = self._builder.graph.tensors[name]
        shape = with_rank(tensor.shape, self._rank)
        stored = self._builder.read(name, self._layout(shape), self._stored_type(name))
        return self._view(stored, shape)

    def _reduced_axes(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        if not self.c0:
            return axes
        lanes = (-1,) if 1 - self._rank in axes else ()
        return (*(axis - 1 for axis in axes), *lanes)

    def target(self) -> View:
        stored = self._builder.write(self._output, self._layout(self._shape), self._dtype)
        return self._view(stored, self._shape)

    def _planar_c0(self, op: Formula) -> int:
        """The channels in a plane if the formula runs in the planar layout, or else 0.

        It does if the largest input is planar and nothing stands against that layout.
        """
        tensors, rank = self._builder.graph.tensors, len(self.domain)
        largest = max(tensors[name].size for name in self._inputs)
        layout = self._builder.cheapest_layout(
            *(n for n in self._inputs if tensors[n].size == largest)
        )
        if layout is not Layout.PLANAR or not 2 <= rank < _MAX_AXES or self.domain[1] == 1:
            return 0
        if any(len(tensors[name].shape) != rank for name in self._inputs):
            return 0
        dtypes = {self._stored_type(name) for name in self._inputs if tensors[name].shape[1] > 1}
        if self._shape[1] > 1:
            dtypes.add(self._dtype)
            if tensors[self._output].nchw[:2] != self._shape[:2]:
                return 0
        reduced = {axis + rank for term in terms.reductions(op.result) for axis in term.axes}
        if 1 in reduced and (len(reduced) > 1 or self.domain[1] > _MOST_REDUCED_CHANNELS):
            return 0
        return c0_of(dtypes.pop()) if len(dtypes) == 1 else 0

    def _stored_type(self, name: str) -> DType:
        return INT8 if self._is_quantized else self._builder.desc_of(name).dtype

    def _layout(self, shape: Shape) -> Layout:
        return Layout.PLANAR if self.c0 and shape[1] > 1 else Layout.PLAIN

    def _view(self, stored: Stored, shape: Shape) -> View:
        if self.c0:
            lanes = self.c0 if shape[1] > 1 else 1
            shape = (shape[0], ceil_div(shape[1], lanes), *shape[2:], lanes)
        view = View.dense(stored, stored.desc.dtype, shape)
        if stored.whole_planes:
            pitch = stored.image_pitch // view.dtype.itemsize
            return replace(view, strides=(pitch, *view.strides[1:]))
        return view

    def _constant(self, value: Array) -> View:
        shape = value.shape
        if self._layout(shape) is Layout.PLANAR:
            padded = np.pad(
                value.reshape(*shape[:2], -1), [(0, 0), (0, -shape[1] % self.c0), (0, 0)]
            )
            value = padded.reshape(shape[0], -1, self.c0, padded.shape[2]).swapaxes(2, 3)
        desc = TensorDesc(Layout.PLAIN, FLOAT32, (1, 1, 1, value.size))
        return self._view(self._builder.pack(value, desc), shape)


OFFERS = (offer_quantized, offer_floats)
LOWERINGS = (
    *(Lowering(op, lower, accepts) for op in (Formula, Binary)),
    *(
        Lowering(op, lower, accepts, quantized=True)
        for op in (Formula, Binary, Activation, Affine, GlobalAverage)
    ),
)
