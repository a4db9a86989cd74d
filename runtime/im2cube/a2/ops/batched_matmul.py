"""MatMul of two activations, on the Cube, and attention's scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext
from im2cube.a2.ops import formula
from im2cube.a2.stages import Stored, Within, element_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import FRACTAL_ROWS
from im2cube.a2.tiling.splits import Split, buffer_splits, row_splits
from im2cube.a2.tiling.streaming import even_tile
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.graph import Graph, Operator, Step
from im2cube.graph.ops.matmul import BatchedMatMul, Products
from im2cube.graph.ops.strided import Scores, StridedMatMul
from im2cube.graph.strides import Strided
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.model import Unhandled

_TILE = constant("MATMUL_TILE")
_MAX_AXES = constant("STACK_AXES")
_TILE_OVERHEAD = 4096  # elements that move in the time of a tile's latencies
_ELEMENTS_A_CYCLE = 32  # about, to and from one core


@dataclass(frozen=True)
class _Share:
    """One core's part of the rows of all matrices, and of their columns."""

    rows: int
    columns: int

    def tile(self, op: StridedMatMul) -> tuple[int, int]:
        rows = min(self.rows, op.result.shape[-2])
        return even_tile(rows, _TILE, FRACTAL_ROWS), even_tile(self.columns, _TILE, FRACTAL_ROWS)

    def cycles(self, op: StridedMatMul) -> float:
        rows, tile = op.result.shape[-2], self.tile(op)
        whole, rest = divmod(self.rows, rows)
        straddles = bool(rest and rows % self.rows and op.stack)
        down = whole * ceil_div(rows, tile[0]) + ceil_div(rest, tile[0]) + straddles
        moved = sum(tile) * op.depth + math.prod(tile) + _TILE_OVERHEAD
        return down * ceil_div(self.columns, tile[1]) * moved / _ELEMENTS_A_CYCLE


def _all_rows(op: StridedMatMul) -> int:
    return math.prod(op.result.shape[:-1])


def _share(op: StridedMatMul, split: Split | None, chip: Chip) -> _Share:
    *_, rows, columns = op.result.shape
    if split:
        return _Share(split.of_rows(_all_rows(op)).size, columns)
    shares = (
        _Share(
            round_up(ceil_div(_all_rows(op), chip.cube_cores // across), unit),
            round_up(ceil_div(columns, across), FRACTAL_ROWS),
        )
        for across in range(1, chip.cube_cores + 1)
        for unit in (1, FRACTAL_ROWS, *(rows // n for n in (1, 2, 4) if rows % n == 0))
    )
    return min(shares, key=lambda share: share.cycles(op))


def check_strides(op: StridedMatMul) -> StridedMatMul:
    """The product, if the kernel can follow its strides. Otherwise it raises `Unhandled`."""
    views = op.left, _stored_right(op), op.result
    has_rows = all(view.stride(-1) <= 1 and _pitch(view) >= view.shape[-1] for view in views)
    if not has_rows or len(op.stack) > _MAX_AXES:
        raise Unhandled("the matrices do not lie in rows")
    return op


def _is_transposed(view: Strided) -> bool:
    return view.stride(-1) > 1


def _stored_right(op: StridedMatMul) -> Strided:
    """The right matrices, with the axis along which they are contiguous last."""
    *stack, rows, columns = range(len(op.right.axes))
    return op.right.transposed((*stack, columns, rows)) if _is_transposed(op.right) else op.right


def _pitch(view: Strided) -> int:
    return view.stride(-2) or view.shape[-1]


def _strided(step: Step, graph: Graph) -> StridedMatMul:
    if isinstance(step.op, StridedMatMul):
        return step.op
    return StridedMatMul.dense(*(graph.tensors[name].shape for name in step.inputs))


def _divided(
    op: StridedMatMul, step: Step, graph: Graph, split: Split | None
) -> list[Split | None]:
    """The split of each operand and of the result: None where groups would share its rows."""
    items, *stack = op.result.shape[:-1]

    def follows(view: Strided, name: str) -> bool:
        tensor = graph.tensors[name]
        if split and stack and split.rows == items:
            return view.shape[0] == items and view.stride(0) * items == tensor.size
        is_in_order = view.factors == Strided.dense(tensor.shape).factors
        return view is not op.right and view.shape[:-1] == (items, *stack) and is_in_order

    names = *step.inputs, *step.outputs
    return [split if each else None for each in map(follows, (op.left, op.right, op.result), names)]


def accepts(_: BatchedMatMul, step: Step, graph: Graph) -> Verdict:
    stack = Products.of(step, graph).stack
    return len(stack) <= _MAX_AXES or Refusal(f"more than {_MAX_AXES} batch axes")


def offer_products(context: OfferContext) -> Iterator[Offer]:
    """Each product shared freely, and by the rows that a Softmax beside it can share too."""
    graph, chip = context.graph, context.chip
    for index, step, given in context.steps_of(BatchedMatMul, StridedMatMul, Scores):
        product, *rest = step.parts or (step,)
        op = _strided(product, graph)
        for split in (None, *(row_splits(op.result.shape, chip) if context.options.fuse else ())):
            left, right, writes = _divided(op, product, graph, split)
            own = Assignment(step, partial(lower, given, step, split=split))
            cycles = _share(op, split, chip).cycles(op)
            for after in rest:
                cycles += formula.estimate(after, context, writes)
                cycles += 0 if writes else context.barrier_cycles
            reads = {step.inputs[0]: left, step.inputs[1]: right}
            yield Offer(index, (own,), cycles, reads, writes)


def lower(op: Operator, step: Step, builder: Builder, split: Split | None = None) -> Lowered:
    product, *rest = step.parts or (step,)
    tiling = _launch(product, builder, split)
    for after in rest:
        tiling += f"; then {formula.lower(after.op, after, builder, split).tiling}"
        builder.keep_inside(product.outputs[0])
    return Lowered(op.title, tiling)


def _launch(step: Step, builder: Builder, split: Split | None) -> str:
    """Adds a product's stage, and returns its tiling in words."""
    op = _strided(step, builder.graph)
    left, right = (builder.read(name, Layout.PLAIN, step.types.input) for name in step.inputs)
    output = builder.write(step.outputs[0], Layout.PLAIN, step.types.output)
    share = _share(op, split, builder.chip)
    rows, columns = tile = share.tile(op)
    room = constant("MATMUL_OPERAND_BYTES") // left.desc.dtype.itemsize // max(tile)
    depth = even_tile(op.depth, room, FRACTAL_ROWS)
    across = ceil_div(op.result.shape[-1], share.columns)
    cores = across * ceil_div(_all_rows(op), share.rows)
    splits = zip((left, right, output), _divided(op, step, builder.graph, split), strict=True)

    def corner(tensor: Stored, view: Strided) -> Within:
        return Within(tensor, view.offset * tensor.desc.dtype.itemsize)

    builder.launch(
        "batched_matmul",
        cores,
        buffer_splits(*splits),
        left=corner(left, op.left),
        right=corner(right, op.right),
        output=output,
        type=element_type(left, right),
        isRightTransposed=_is_transposed(op.right),
        storesFloats=output.desc.dtype != left.desc.dtype,
        rows=op.result.shape[-2],
        depth=op.depth,
        columns=op.result.shape[-1],
        leftPitch=_pitch(op.left),
        rightPitch=_pitch(_stored_right(op)),
        outputPitch=_pitch(op.result),
        tileRows=rows,
        tileDepth=depth,
        tileColumns=columns,
        allRows=_all_rows(op),
        coreRows=share.rows,
        coreColumns=share.columns,
        coresAcross=across,
        buffers=builder.options.buffers,
        rank=len(op.stack),
        stack=[
            {"size": size, "leftStride": a, "rightStride": b, "outputStride": c}
            for size, (a, b, c) in reversed(op.stack)
        ],
    )
    return f"{rows}×{depth}×{columns} a tile, {counted(cores, 'core')}"


OFFERS = (offer_products,)
LOWERINGS = (Lowering(BatchedMatMul, lower, accepts),)
