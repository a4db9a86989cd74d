"""A block's weights and biases, in the order that its kernel reads them from L1."""

import numpy as np

from im2cube.a2.ops.block.problem import FusedConvs
from im2cube.a2.ops.block.tiles import BIAS_PITCH, BlockTiles
from im2cube.a2.ops.conv.integers import IntegerConv
from im2cube.a2.ops.conv.packing import extended
from im2cube.common.arrays import Array, DType
from im2cube.graph.ops.conv import Conv

_SCALE = np.dtype(np.uint64)


def pack_weights(block: FusedConvs, tiles: BlockTiles, dtype: DType) -> Array:
    """For each slice: the weights of each conv in turn, and the epilogue's diagonals."""
    problem = block.problem
    c0, width = problem.c0, tiles.slice_planes * problem.c0
    columns = len(range(0, problem.planes, tiles.slice_planes)) * width
    parts = []
    if block.expand:
        lanes = min(problem.input_channels, c0)
        matrix = _matrix(block.expand, columns, lanes, problem.expand_depth * c0)
        step = tiles.chunk_planes * c0
        slices = []
        for start in range(0, columns, width):
            used = min(width, problem.planes * c0 - start)
            chunks = np.split(matrix[start : start + width], [*range(step, used, step), used])
            slices.append(np.concatenate([_fractals(chunk, c0) for chunk in chunks]))
        parts.append(np.stack(slices))
    parts.append(_diagonals(block, tiles, columns).reshape(columns // width, -1))
    if block.project:
        parts.append(_fractals(_matrix(block.project, problem.columns, c0, width), c0)[None])
    epilogue = np.multiply.outer(np.array(block.scaling.epilogue.parts), np.eye(c0))
    parts.append(np.tile(epilogue.reshape(-1), (columns // width, 1)))
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        return np.hstack([part.astype(dtype) for part in parts])


def pack_bias(block: FusedConvs, tiles: BlockTiles, dtype: DType) -> Array:
    """For each slice: the biases of each conv in turn and the epilogue's, and then any scales."""
    convs, epilogue = (block.expand, block.depthwise, block.project), block.scaling.epilogue
    biases = [conv.bias if conv else np.zeros(1) for conv in convs]
    tables = [_table(block, tiles, [*biases, np.array([epilogue.bias])], dtype)]
    if block.problem.is_quantized:
        scales = [conv.scales if isinstance(conv, IntegerConv) else np.zeros(1) for conv in convs]
        tables.append(_table(block, tiles, [*scales, np.array([epilogue.scale])], _SCALE))
    return np.hstack([table.view(dtype) for table in tables])


def _table(block: FusedConvs, tiles: BlockTiles, values: list[Array], dtype: DType) -> Array:
    """[slice][column], from each channel's value in the three convs and the epilogue."""
    problem = block.problem
    slices = len(range(0, problem.planes, tiles.slice_planes))
    inner = slices * tiles.slice_planes * problem.c0
    counts = inner, inner, problem.columns, slices * tiles.epilogue_columns
    parts = [extended(each.astype(dtype), n) for each, n in zip(values, counts, strict=True)]
    parts[1] = np.pad(parts[1].reshape(-1, problem.c0), ((0, 0), (0, BIAS_PITCH - problem.c0)))
    return np.hstack([part.reshape(slices, -1) for part in parts])


def _matrix(conv: Conv, columns: int, lanes: int, depth: int) -> Array:
    """[column][depth], in Load3D's order. The conv has one tap, or else one plane of `lanes`."""
    outputs, inputs = conv.weight.shape[:2]
    taps = conv.weight.reshape(outputs, inputs, -1).swapaxes(1, 2)
    rows = np.pad(taps, ((0, 0), (0, 0), (0, -inputs % lanes))).reshape(outputs, -1)
    return extended(np.pad(rows, ((0, 0), (0, depth - rows.shape[1]))), columns)


def _fractals(matrix: Array, c0: int) -> Array:
    """[depth / C0][column][C0], flat."""
    return matrix.reshape(len(matrix), matrix.shape[1] // c0, c0).swapaxes(0, 1).reshape(-1)


def _diagonals(block: FusedConvs, tiles: BlockTiles, columns: int) -> Array:
    """[plane][tap][column][C0], with the window's rows in the order of the kernel's passes."""
    conv, c0 = block.depthwise, block.problem.c0
    weight = conv.weight[:, 0]
    if tiles.passes[1]:
        weight = np.concatenate([weight[:, 0::2], weight[:, 1::2]], axis=1)
    channel = extended(np.arange(conv.groups), columns)
    dense = np.zeros((columns, block.problem.taps, c0), weight.dtype)
    dense[np.arange(columns), :, channel % c0] = weight.reshape(conv.groups, -1)[channel]
    return dense.reshape(-1, c0, block.problem.taps, c0).swapaxes(1, 2)
