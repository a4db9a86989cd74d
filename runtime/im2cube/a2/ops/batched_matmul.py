"""MatMul of two activations, on the Cube."""

import math

from im2cube.a2.builder import Builder
from im2cube.a2.stages import element_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import FRACTAL_ROWS
from im2cube.a2.tiling.streaming import even_tile
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.graph import Graph, Step
from im2cube.graph.ops.matmul import BatchedMatMul, Products
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict

_TILE = constant("MATMUL_TILE")
_MAX_AXES = constant("STACK_AXES")
_TILE_OVERHEAD = 4096  # elements that move in the time of a tile's latencies


def accepts(_: BatchedMatMul, step: Step, graph: Graph) -> Verdict:
    stack = Products.of(step, graph).stack
    return len(stack) <= _MAX_AXES or Refusal(f"more than {_MAX_AXES} batch axes")


def lower(_: BatchedMatMul, step: Step, builder: Builder) -> Lowered:
    left, right = (builder.read(name, Layout.PLAIN, step.types.input) for name in step.inputs)
    output = builder.write(step.outputs[0], Layout.PLAIN, step.types.output)
    work, cube_cores = Products.of(step, builder.graph), builder.chip.cube_cores

    def counts(tile: tuple[int, int]) -> tuple[int, int, int]:
        return work.count, ceil_div(work.rows, tile[0]), ceil_div(work.columns, tile[1])

    def time(tile: tuple[int, int]) -> int:
        moved = sum(tile) * work.depth + math.prod(tile) + _TILE_OVERHEAD
        return ceil_div(math.prod(counts(tile)), cube_cores) * moved

    limits = range(FRACTAL_ROWS, _TILE + 1, FRACTAL_ROWS)
    heights, widths = (
        [even_tile(size, limit, FRACTAL_ROWS) for limit in limits]
        for size in (work.rows, work.columns)
    )
    rows, columns = tile = min(((m, n) for m in heights for n in widths), key=time)
    room = constant("MATMUL_OPERAND_BYTES") // left.desc.dtype.itemsize // max(tile)
    depth = even_tile(work.depth, room, FRACTAL_ROWS)
    cores = min(math.prod(counts(tile)), cube_cores)
    builder.launch(
        "batched_matmul",
        cores,
        left=left,
        right=right,
        output=output,
        type=element_type(left, right, output),
        rows=work.rows,
        depth=work.depth,
        columns=work.columns,
        tileRows=rows,
        tileDepth=depth,
        tileColumns=columns,
        rowTiles=counts(tile)[1],
        columnTiles=counts(tile)[2],
        tiles=math.prod(counts(tile)),
        cores=cores,
        buffers=builder.options.buffers,
        rank=len(work.stack),
        stack=[
            {"size": size, "leftStride": left_stride, "rightStride": right_stride}
            for size, left_stride, right_stride in reversed(work.stack)
        ],
    )
    return Lowered("BatchedMatMul", f"{rows}×{depth}×{columns} a tile, {counted(cores, 'core')}")


LOWERINGS = (Lowering(BatchedMatMul, lower, accepts),)
