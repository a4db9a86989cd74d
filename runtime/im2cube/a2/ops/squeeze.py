"""Squeeze-and-excite, or a pool and the classifier: found in the graph, and run as two stages.

The kernel `squeeze` sums the image and starts the first product, and `excite` does the rest.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext
from im2cube.a2.ops.conv.cube import extended
from im2cube.a2.ops.gate import Gating, float_split, gating_from
from im2cube.a2.ops.quantized_squeeze import QuantizedSqueeze
from im2cube.a2.stages import Buffer, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import KIB, UB_BYTES
from im2cube.a2.tiling.epilogue import activation_fields, float_passes, scratch_tiles
from im2cube.a2.tiling.splits import Split, buffer_splits
from im2cube.common.arrays import FLOAT16, FLOAT32, INT8, DType
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.graph import Graph, Step
from im2cube.graph.editor import Editor, joined
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.ops.reshape import Reshape
from im2cube.lowering import Lowered
from im2cube.model import Types

_LANES = constant("PLANE_LANES")
_REPEAT = constant("REPEAT_FLOATS")
_MOST_ROWS = constant("MAX_REPEATS") * _REPEAT // _LANES  # that one instruction sums
_ROOM = UB_BYTES - 2 * KIB  # the rest is for the means, the gates and rounding
_ROUNDING_PASSES = 8  # about, for each quantizer


@dataclass(frozen=True)
class Squeeze(Block):
    """A global average and the small products after it, which are the step's `parts`.

    After the average comes a classifier or its first layer, or the rest of a squeeze-and-excite:
    two products, and a Mul of the average's input, and perhaps a Quantize. Reshapes may lie
    between, and in 8 bits, so may the activations of the products.
    """

    is_fp32_inside = True


@dataclass(frozen=True)
class CoreShare:
    """The largest part of the image that a Vector core has under a split."""

    desc: TensorDesc
    split: Split
    in_pairs: bool = False  # of planes, which make one of int8

    @property
    def group_planes(self) -> int:
        return self.split.size if self.split.by == "planes" else self.desc.c1

    @property
    def group_pixels(self) -> int:
        return self.split.size if self.split.by == "pixels" else self.desc.pixels

    @property
    def halves_pixels(self) -> bool:
        return self.in_pairs and ceil_div(self.group_planes, 2) % 2 == 1 < self.group_pixels

    @property
    def planes(self) -> int:
        whole = round_up(self.group_planes, 1 + self.in_pairs)
        return whole if self.halves_pixels else round_up(ceil_div(whole, 2), 1 + self.in_pairs)

    @property
    def pixels(self) -> int:
        return ceil_div(self.group_pixels, 1 + self.halves_pixels)

    @property
    def size(self) -> int:
        return self.planes * self.pixels * _LANES

    @property
    def cores(self) -> int:
        panels = ceil_div(self.desc.c1, self.group_planes)
        return 2 * panels * ceil_div(self.desc.pixels, self.group_pixels)

    @property
    def has_whole_planes(self) -> bool:
        return self.pixels >= self.desc.pixels

    def fields(self) -> dict[str, int]:
        """The fields of the kernels' `ImageShares`."""
        return {
            "planes": self.desc.c1,
            "groupPlanes": self.group_planes,
            "pixels": self.desc.pixels,
            "groupPixels": self.group_pixels,
            "corePlanes": self.planes,
            "corePixels": self.pixels,
            "cores": self.cores,
        }


@dataclass(frozen=True)
class SqueezeProblem:
    """A `Squeeze` as its kernels see it: the image, and the one or two products."""

    desc: TensorDesc
    first: Conv | MatMul
    second: Conv | MatMul | None  # none after a classifier
    before: Activation | None = None  # what the conv that made the image has left to do
    gating: Gating | None = None  # if the result is quantized
    integers: QuantizedSqueeze | None = None  # if all is

    @property
    def dtype(self) -> DType:
        """The type that the image is stored in. The kernels hold it as `desc` says."""
        return INT8 if self.integers else FLOAT16

    @property
    def quantizes(self) -> bool:
        return bool(self.gating or self.integers)

    @property
    def activations(self) -> tuple[Activation | None, Activation | None]:
        """Those of the two products."""
        if self.integers:
            return self.integers.hidden.activation, self.integers.gate.activation
        return self.first.activation, self.second.activation if self.second else None

    def only_sums(self, reads: CoreShare) -> bool:
        """Whether the first product is left to `excite`, since no core has a mean to round."""
        return self.integers is not None and not reads.has_whole_planes

    def row_width(self, reads: CoreShare) -> int:
        """The floats that each core of `squeeze` writes."""
        return self.desc.c1 * _LANES if self.only_sums(reads) else self.width

    def stored_split(self, share: CoreShare) -> Split:
        """A share's split of the image as it is stored."""
        split = share.split
        is_halved = self.integers and split.by == "planes"
        return replace(split, size=split.size // 2) if is_halved else split

    def _widening_bytes(self, share: CoreShare) -> int:
        """What an image in int8 takes on its way to fp16. A share may cut a plane at each end."""
        planes = share.planes + (0 if share.in_pairs else 1) + share.planes % 2
        return 3 * planes * share.pixels * _LANES if self.integers else 0

    @property
    def float_tiles(self) -> int:
        return 1 + scratch_tiles(self.before)

    @classmethod
    def of(cls, step: Step, gating: Gating | None, graph: Graph) -> "SqueezeProblem | None":
        """The problem of a `Squeeze` step, or None if the kernels do not take its types."""
        first, *rest = (part.op for part in step.parts if isinstance(part.op, Conv | MatMul))
        desc = TensorDesc(Layout.PLANAR, FLOAT16, graph.tensors[step.inputs[0]].nchw)
        if step.is_quantized:
            integers = QuantizedSqueeze.of(step.parts, graph) if rest and not gating else None
            return cls(desc, first, rest[0], integers=integers) if integers else None
        floats = step.parts[:-1] if gating else step.parts
        if any(part.types != Types.of(FLOAT16) for part in floats):
            return None
        result = step.outputs[0]
        if not rest and result in graph.outputs and graph.tensors[result].dtype != FLOAT32:
            return None
        return cls(desc, first, rest[0] if rest else None, gating=gating)

    @property
    def hidden(self) -> int:
        return len(self.first.weight)

    @property
    def width(self) -> int:
        return round_up(self.hidden, _LANES)

    @property
    def scratch_tiles(self) -> int:
        return max(1, *map(scratch_tiles, self.activations))

    def squeeze_chunk(self, reads: CoreShare) -> int:
        """The planes of the first product that fit UB at once, or 0 if none does."""
        others = (2 + 4 * self.float_tiles) * reads.size + self._widening_bytes(reads)
        others += 4 * (self.row_width(reads) + reads.planes * (_REPEAT + _LANES))
        chunk = _chunk(self.width // _LANES, reads.planes * _LANES, others)
        return chunk if reads.pixels <= _MOST_ROWS else 0

    def excite_chunk(self, reads: CoreShare, writes: CoreShare) -> int:
        """The planes of the second product that fit UB at once, or 0 if none does."""
        tiles = self.scratch_tiles + (self.integers is not None)  # with the multipliers
        rows = max(reads.cores * self.row_width(reads), self.scratch_tiles * self.width)
        others = 4 * (rows + (1 + tiles - self.scratch_tiles) * self.width)
        others += writes.planes * _LANES * (8 + 4 * tiles)
        others += (4 if self.quantizes else 2) * writes.size + self._widening_bytes(writes)
        if self.only_sums(reads):  # the first product, which is in fp32 whole, and the means
            planes, channels = self.width // _LANES, self.desc.c1 * _LANES
            if _chunk(planes, channels, others) < planes:
                return 0
            others += _held(planes, channels) + 4 * channels * (self.width + 1)
        chunk = _chunk(writes.planes, self.hidden, others)
        return chunk if writes.pixels <= 2 * _MOST_ROWS else 0

    def cycles(
        self, context: OfferContext, reads: CoreShare, writes: CoreShare | None
    ) -> float | None:
        """The estimated cycles of both stages without barriers, or None if they do not fit."""
        chip, model, lead = context.chip, context.chip.model, context.small_step_cycles

        def load(size: float, cores: int, miss: float = 0) -> float:
            shared = size * cores / (chip.hbm_rate if miss else chip.l2_rate)
            return float(model.latency(miss) + max(size / model.vector_read_rate, shared))

        def product(planes: int, rows: int) -> float:
            """A cast, a Mul and an Add for each repeat, unless their issue takes longer."""
            work = max(5 * planes * rows * _LANES / _REPEAT, model.estimated(20 * planes))
            return float(work + 6 * model.vector_latency)

        if not self.squeeze_chunk(reads):
            return None
        channels = reads.planes * _LANES
        if self.only_sums(reads):
            channels = self.desc.nchw[1]
        # The weights load during the conv before, if that leaves its Vector cores free.
        cycles = max(load(2 * channels * self.width, reads.cores, 1) - lead, 0)
        cycles += load(self.dtype.itemsize * reads.size, reads.cores)
        cycles += 3 * reads.size / _REPEAT + product(self.width // _LANES, channels)
        if self.before:
            cycles += (float_passes(self.before) + 2) * (
                reads.size / _REPEAT + model.vector_latency
            )
        cycles += model.estimated(500) + 2 * model.latency()
        cycles += (7 + float_passes(self.activations[0])) * model.vector_latency
        if writes is None or self.second is None:
            fits = self.hidden <= chip.vector_cores * _REPEAT
            return float(cycles + load(4 * reads.cores * _REPEAT, 1)) if fits else None
        if not self.excite_chunk(reads, writes):
            return None
        partials = reads.cores * self.row_width(reads)
        cycles += load(4 * partials * model.shared_read_factor, writes.cores) + partials / 32
        cycles += product(writes.planes, self.hidden) + writes.size / 64
        cycles += (3 + float_passes(self.activations[1])) * model.vector_latency
        if self.integers:
            cycles += (reads.size + 2 * writes.size) / _REPEAT
            cycles += 4 * _ROUNDING_PASSES * model.vector_latency
        return float(cycles + self.dtype.itemsize * writes.size / model.vector_write_rate)


def _chunk(planes: int, rows: int, other_bytes: int) -> int:
    """How many planes of a `Product` fit UB in fp32 at once, beside so much else. Perhaps none."""
    if rows > _MOST_ROWS or planes > constant("MAX_REPEATS"):
        return 0
    return max(min((_ROOM - other_bytes - _held(planes, rows)) // (4 * rows * _LANES), planes), 0)


def _held(planes: int, rows: int) -> int:
    """The bytes of a `Product` without its chunk."""
    return planes * (2 * rows * _LANES + 4 * _REPEAT) + 4 * round_up(rows, 8) * _LANES


def _possible_squeezes(graph: Graph) -> Iterator[tuple[int, Step, Gating | None]]:
    """Every `Squeeze` that could be made of one image's steps.

    Each comes with the index of its first step, and with its last steps if they quantize.
    """
    editor, readers = Editor(graph), graph.reader_counts()
    for index, pool in enumerate(graph.steps):
        if not isinstance(pool.op, GlobalAverage) or graph.tensors[pool.inputs[0]].nchw[0] != 1:
            continue
        parts, products = [pool], 0
        for step in editor.run_from(pool):
            if products == 2 and _gates(step, pool.inputs[0], parts[-1].outputs[0], graph):
                yield index, _squeeze([*parts, step]), None
            gating = gating_from(editor, step) if products == 2 else None
            if gating and (gating.image, gating.gate) == (pool.inputs[0], parts[-1].outputs[0]):
                yield index, _squeeze([*parts, *gating.steps]), gating
            if _is_product(step, graph):
                products += 1
            elif not (isinstance(step.op, Reshape) or (step.is_quantized and not step.inputs[1:])):
                break
            parts.append(step)
            is_first_layer = _is_product(step, graph) and readers[pool.inputs[0]] == 1
            if products == 1 and (is_first_layer or step.outputs[0] in graph.outputs):
                yield index, _squeeze(parts), None


def _is_product(step: Step, graph: Graph) -> bool:
    """Whether a step multiplies its whole input, as one vector, by a matrix."""
    op = step.op
    if not (isinstance(op, MatMul) or (isinstance(op, Conv) and op.is_pointwise)):
        return False
    return len(step.inputs) == 1 and op.weight.shape[1] == graph.tensors[step.inputs[0]].size


def _gates(step: Step, image: str, gate: str, graph: Graph) -> bool:
    shape = graph.tensors[image].shape
    if step.is_quantized and len(step.parts) == 2 and step.parts[0].inputs == (gate,):
        step, gate = step.parts[1], step.parts[0].outputs[0]  # it includes the gate's curve
    return (
        step.op == Binary("mul")
        and {*step.inputs} == {image, gate}
        and graph.tensors[gate].shape == (*shape[:2], *[1] * (len(shape) - 2))
    )


def _squeeze(parts: Sequence[Step]) -> Step:
    types = replace(parts[0].types, output=parts[-1].types.output)
    return replace(joined(parts, Squeeze()), assigned_types=types)


def offer_squeezes(context: OfferContext) -> Iterator[Offer]:
    """Every `Squeeze`, under each pair of a split for summing the image and one for gating it."""
    if not context.options.fuse:
        return
    for index, step, gating in _possible_squeezes(context.graph):
        if not (problem := SqueezeProblem.of(step, gating, context.graph)):
            continue
        yield from _offers(context, index, problem, step, None)
        if index and (left := context.activation_for_squeeze(index - 1)):
            assert isinstance(left.op, Activation)
            yield from _offers(context, index, replace(problem, before=left.op), step, left)


def _offers(
    context: OfferContext, index: int, problem: SqueezeProblem, step: Step, left: Step | None
) -> Iterator[Offer]:
    """One problem's offers. `left` is the activation that the conv before has left to it."""
    splits = filter(None, context.splits(replace(problem.desc, dtype=problem.dtype)))
    shares = [CoreShare(problem.desc, float_split(s) if problem.integers else s) for s in splits]
    ends: dict[Split | None, CoreShare | None] = {share.split: share for share in shares}
    if not problem.second:
        ends = {None: None}
    elif problem.quantizes:
        splits = filter(None, context.splits(replace(problem.desc, dtype=INT8)))
        ends = {each: CoreShare(problem.desc, float_split(each), True) for each in splits}
    for reads, (split, writes) in itertools.product(shares, ends.items()):
        if (cycles := problem.cycles(context, reads, writes)) is None:
            continue
        partials = Buffer(reads.cores * problem.row_width(reads) * FLOAT32.itemsize)
        own = Assignment(step, partial(lower, problem, step, reads, writes, split, partials))
        first = (
            [Assignment(left, partial(_activate, problem, left, reads, partials))] if left else []
        )
        yield Offer(
            index,
            (*first, own),
            cycles + context.barrier_cycles + context.small_step_cycles,  # for its second stage
            reads={(left or step).inputs[0]: problem.stored_split(reads)},
            writes=split,
            span=len(step.parts),
            takes_activation=left is not None,
        )


def _activate(
    problem: SqueezeProblem, step: Step, reads: CoreShare, partials: Buffer, builder: Builder
) -> Lowered:
    """Lowers the activation before a `Squeeze`. Its stage is also that step's first."""
    assert problem.before
    source = builder.read(step.inputs[0], Layout.PLANAR, FLOAT16)
    result = builder.write(step.outputs[0], Layout.PLANAR, FLOAT16)
    if builder.lanes.get(source) == "last channel":
        builder.lanes[result] = "last channel"
    _launch_squeeze(builder, problem, reads, source, result, partials)
    return Lowered(problem.before.title, "with the sums of the next step")


def _launch_squeeze(
    builder: Builder,
    problem: SqueezeProblem,
    reads: CoreShare,
    source: Stored,
    activated: Stored | None,
    partials: Buffer,
) -> None:
    only_sums = problem.only_sums(reads)
    builder.launch(
        "squeeze",
        reads.cores,
        buffer_splits((source, problem.stored_split(reads)), (activated, reads.split)),
        input=source,
        activated=activated or 0,
        activation=activation_fields(problem.before),
        floatTiles=problem.float_tiles,
        onlySums=only_sums,
        integers=problem.integers and problem.integers.image_fields(problem.desc.pixels),
        weights=0 if only_sums else _packed(builder, problem.first)[0],
        partials=partials,
        shares=reads.fields(),
        scale=1 / problem.desc.pixels,
        channels=problem.desc.nchw[1],
        hiddenPlanes=problem.row_width(reads) // _LANES,
        chunk=problem.squeeze_chunk(reads),
    )


def lower(
    problem: SqueezeProblem,
    step: Step,
    reads: CoreShare,
    writes: CoreShare | None,
    split: Split | None,
    partials: Buffer,
    builder: Builder,
) -> Lowered:
    source, gating = builder.read(step.inputs[0], Layout.PLANAR, problem.dtype), problem.gating
    integers, only_sums = problem.integers, problem.only_sums(reads)
    if not problem.before:
        _launch_squeeze(builder, problem, reads, source, None, partials)
    hidden_weights, hidden_bias = _packed(builder, problem.first)
    quantizer = gating or integers
    fields: dict[str, Any] = {
        "partials": partials,
        "hiddenBias": hidden_bias,
        "hiddenWeights": hidden_weights if only_sums else 0,
        "summedChannels": problem.desc.nchw[1] if only_sums else 0,
        "hiddenRounding": integers and integers.hidden.fields(builder),
        "gateRounding": integers and integers.gate.fields(builder),
        "integers": integers and integers.image_fields(problem.desc.pixels),
        "gain": integers.gain if integers else 0,
        "hiddenActivation": activation_fields(problem.activations[0]),
        "gateActivation": activation_fields(problem.activations[1]),
        "partialRows": reads.cores,
        "hidden": problem.hidden,
        "scratchTiles": problem.scratch_tiles,
        "isClassifier": problem.second is None,
        "narrows": (narrows := step.outputs[0] not in builder.graph.outputs),
        "factors": gating.packed_factors(builder) if gating else 0,
        "quantizes": problem.quantizes,
        "zeroPoint": quantizer.zero_point if quantizer else 0,
    }
    tiling = f"summed by {reads.split.by} on {counted(reads.cores, 'core')}"
    if writes is None or problem.second is None:
        stored = (Layout.PLANAR, FLOAT16) if narrows else (Layout.PLAIN, FLOAT32)
        scores = builder.write(step.outputs[0], *stored)
        cores = ceil_div(problem.hidden, _REPEAT)
        shares = reads.fields() | {"cores": cores}
        unused = dict.fromkeys(("input", "weights", "gateBias", "chunk"), 0)
        builder.launch("excite", cores, output=scores, shares=shares, **unused, **fields)
        return Lowered("GlobalAverage, MatMul", tiling)

    result = builder.write(step.outputs[0], Layout.PLANAR, INT8 if quantizer else FLOAT16)
    if builder.lanes.get(source) == "last channel" and not quantizer:
        builder.lanes[result] = "last channel"
    weights, bias = _packed(builder, problem.second)
    builder.launch(
        "excite",
        writes.cores,
        buffer_splits((source, problem.stored_split(writes)), (result, split)),
        input=source,
        output=result,
        weights=weights,
        gateBias=bias,
        shares=writes.fields(),
        chunk=problem.excite_chunk(reads, writes),
        **fields,
    )
    gated = f"gated by {writes.split.by} on {counted(writes.cores, 'core')}"
    return Lowered("Squeeze-and-excite", f"{tiling}, {gated}")


def _packed(builder: Builder, op: Conv | MatMul) -> tuple[Buffer, Buffer]:
    """The weights as `Product` takes them, and the bias. Unused lanes repeat the last channel."""
    count = round_up(len(op.weight), _LANES)
    weights = extended(op.weight, count).reshape(count // _LANES, _LANES, -1).swapaxes(1, 2)
    bias = extended(op.bias, count)
    return builder.constant(weights.astype(FLOAT16)), builder.constant(bias.astype(FLOAT32))


OFFERS = (offer_squeezes,)
