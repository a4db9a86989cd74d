"""Formulas, and the other operators that are one: on images, or in ONNX's layout."""

import numpy as np

from im2cube.common.arrays import (
    BOOL,
    FLOAT32,
    PRECISION_NAMES,
    Array,
    DType,
    Shape,
    dense_strides,
    is_float,
)
from im2cube.cpu import abi
from im2cube.cpu.ops.accepts import has_kernel
from im2cube.cpu.ops.formula.launcher import TILE_AXES, CpuLauncher
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import CpuBuffer, Image
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Graph, Operator, Step, terms
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.affine import Affine
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.passes.fuse_formulas import activated, as_formula
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.lowering.formulas import (
    FormulaViews,
    MemoryPass,
    View,
    accepts_formula,
    describe,
    launch_passes,
    merge_axes,
)
from im2cube.model.indexing import with_rank

_HELD_AS_FLOATS = (BOOL, *PRECISION_NAMES)


def add_images(
    builder: CpuBuilder, sums: Image, addend: Image, activation: Activation | None
) -> None:
    """Adds an image to `sums` in place, and applies the activation."""
    shape = sums.pixels, sums.channels
    left, right, target = (
        View(x.buffer, FLOAT32, shape, (x.pitch, 1)) for x in (sums, addend, sums)
    )
    launch(builder, MemoryPass(activated(left + right, activation), target))


def has_kernels(op: Formula, domain: Shape = ()) -> Verdict:
    """Whether the kernel can compute a formula over a domain of this shape."""
    return accepts_formula(op, domain, has_kernel, abi.constants()["kMaxRank"])


def _accepts(own: Operator, step: Step, graph: Graph) -> Verdict:
    if isinstance(own, Affine) and len(own.scale) > 1:
        return Refusal("several channels, which make a depthwise conv")
    op, inputs = as_formula(step, graph.tensors, graph.constants)
    if not (verdict := has_kernels(op, op.domain(inputs, graph.tensors))):
        return verdict
    return all(graph.tensors[name].dtype in _HELD_AS_FLOATS for name in inputs) or Refusal(
        "no floats"
    )


def _lower(_: Operator, step: Step, tensors: Tensors) -> Lowered:
    formula, inputs = as_formula(step, tensors.graph.tensors, tensors.graph.constants)
    views = _ImageViews(tensors, formula, inputs, step)
    work = MemoryPass(views.result(), views.target())
    tiles = launch(tensors.builder, work)
    return Lowered(formula.title, describe(tiles), exact=not is_float(work.target.dtype))


def launch(builder: CpuBuilder, work: MemoryPass) -> list[Shape]:
    return launch_passes(CpuLauncher(builder), merge_axes(work, TILE_AXES)[0])


class _ImageViews(FormulaViews):
    """A step's tensors as views: with ONNX's axes, or as images, with their channels last."""

    def __init__(self, tensors: Tensors, op: Formula, inputs: tuple[str, ...], step: Step) -> None:
        super().__init__(op, inputs, step, tensors.graph)
        self._tensors = tensors
        domain, rank, output = self.domain, self._rank, self._output
        self._dtype = FLOAT32 if tensors[output].dtype in _HELD_AS_FLOATS else tensors[output].dtype
        fits_image = self._dtype == FLOAT32 and tensors[output].nchw[:2] == self._shape[:2]
        largest = max(tensors[name].size for name in inputs)
        self._on_images = (
            rank >= 2
            and domain[1] > 1
            and (fits_image or self._shape[1] == 1)
            and all(len(tensors[name].shape) == rank for name in inputs)
            and any(tensors.has_image(name) and tensors[name].size == largest for name in inputs)
        )
        self._order = (0, *range(2, rank), 1) if self._on_images else tuple(range(rank))
        # Unless channels are reduced, their padding is computed too, which makes longer rows.
        self._channels = domain[1] if self._on_images else 0
        if not any(1 - rank in term.axes for term in terms.reductions(op.result)):
            self._channels = tensors.builder.padded(self._channels)

    def _reduced_axes(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(self._order.index(axis + self._rank) - self._rank for axis in axes))

    def target(self) -> View:
        if self._is_image(self._shape):
            return self._pixels(self._tensors.new_image(self._output), self._shape)
        plain = self._tensors.new_plain(self._output, self._dtype)
        return self._plain(plain.buffer, self._shape, self._dtype)

    def _is_image(self, shape: Shape) -> bool:
        return self._on_images and shape[1] > 1

    def _input(self, index: int) -> View:
        name = self._inputs[index]
        shape = with_rank(self._tensors[name].shape, self._rank)
        if self._is_image(shape):
            return self._pixels(self._tensors.image(name), shape)
        return self._plain(self._tensors.plain(name).buffer, shape)

    def _constant(self, value: Array) -> View:
        builder, shape = self._tensors.builder, value.shape
        if not self._is_image(shape):
            return self._plain(builder.constant(value), shape)
        widths = [*[(0, 0)] * (self._rank - 1), (0, self._channels - shape[1])]
        pixels = np.pad(value.transpose(self._order), widths, "edge")
        return self._pixels(Image(builder.constant(pixels), self._channels), shape)

    def _plain(self, buffer: CpuBuffer, shape: Shape, dtype: DType = FLOAT32) -> View:
        """A view of a tensor in ONNX's layout.

        Among images it has one channel, so moving that axis moves no element.
        """
        return View.dense(buffer, dtype, tuple(shape[axis] for axis in self._order))

    def _pixels(self, image: Image, shape: Shape) -> View:
        pixels = shape[0], *shape[2:]
        strides = dense_strides((*pixels, image.pitch))
        return View(image.buffer, FLOAT32, (*pixels, self._channels), strides)


LOWERINGS = tuple(
    Lowering(operator, _lower, _accepts)
    for operator in (Activation, Affine, Binary, Formula, GlobalAverage)
)
